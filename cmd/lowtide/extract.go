package main

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/lowtide/lowtide/internal/offline"
)

var extractCommand = command{
	use: "extract PATH [--snapshots DIR] -o STATE", flags: "snapshots output key-file", run: (*app).extract,
	short: "Write out the newest snapshot's state",
	long: `Write out the state in the newest snapshot, as the program wrote it: decrypted, and not
compressed. The entries after that snapshot are not in it. PATH is a node's log, running
or not, or a backup, which needs no --snapshots.

It gives the whole state, or fails and leaves no file. It replaces no file. With "-o -"
the state goes to standard output, with no report, and only the exit status says that it
is whole.`,
}

type extractReport struct {
	Path     string           `json:"path"`
	File     string           `json:"file"`
	Bytes    int64            `json:"bytes"`
	Snapshot offline.Snapshot `json:"snapshot"`
}

const extractText = `
{{name .File}} has the state up to index {{.Snapshot.Index}}, from snapshot {{name .Snapshot.ID}} ({{size .Bytes}}).`

func (a *app) extract(ctx context.Context) error {
	to := a.files.StateFile(a.output)
	if a.output == pipe {
		to = once(os.Stdout)
	}
	s, err := a.files.Extract(ctx, a.keys, to)
	if err != nil || a.output == pipe {
		return err
	}
	return a.report(extractText, extractReport{a.files.Path, a.output, s.Size, offline.Snapshot{SnapshotMeta: s}})
}

// once is the destination for a stream, which cannot start over.
func once(out io.Writer) offline.Destination {
	used := false
	return func(write func(io.Writer) error) error {
		if used {
			return errors.New("the first snapshot was given up for another, and a stream cannot start over: give -o a file")
		}
		used = true
		return write(out)
	}
}
