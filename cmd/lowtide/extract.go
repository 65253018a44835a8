package main

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide/internal/offline"
)

type extractReport struct {
	Path     string          `json:"path"`
	File     string          `json:"file"`
	Bytes    int64           `json:"bytes"`
	Snapshot checkedSnapshot `json:"snapshot"`
}

func (a *app) extract() *cobra.Command {
	var snapshots, file string
	var key keyFile
	cmd := a.command("extract PATH --snapshots DIR -o STATE", "Write out the newest snapshot's state",
		`Write out the state in the newest snapshot, as the program wrote it: decrypted, and not
compressed. The entries after that snapshot are not in it. PATH is a node's log, running
or not, or a backup, which needs no --snapshots.

It gives the whole state, or fails and leaves no file. It replaces no file. With "-o -"
the state goes to standard output, with no report, and only the exit status says that it
is whole.`,
		func(ctx context.Context, args []string) error {
			keys, err := key.read()
			if err != nil {
				return err
			}
			files := a.files(args[0], snapshots)
			to := files.StateFile(file)
			if file == pipe {
				to = once(os.Stdout)
			}
			about, err := files.Extract(ctx, keys, to)
			if err != nil || file == pipe {
				return key.explain(err)
			}
			r := extractReport{args[0], file, about.Size, checkedSnapshot{ID: about.ID, Index: about.Index, Term: about.Term}}
			return a.report(r, func() {
				a.printf("%s has the state up to index %d, from snapshot %s (%s).\n",
					name(file), about.Index, name(about.ID), byteSize(r.Bytes))
			})
		})
	cmd.Flags().Var(pathFlag(&snapshots), "snapshots", snapshotsUsage)
	requireFlag(cmd, &file, "output", "o", "the `STATE` file to write, or - for standard output")
	key.addFlag(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if file == pipe && isatty.IsTerminal(os.Stdout.Fd()) {
			return errors.New("a state is not for a terminal: send standard output to a file or a pipe")
		}
		return nil
	}
	return cmd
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
