package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/vfs"
)

var backupCommand = command{
	use: "backup PATH --snapshots DIR -o FILE", flags: "snapshots stable output key-file", run: (*app).backup,
	short: "Back up a node, running or not",
	long: `Back up a node, running or not: its newest snapshot, the log after it, and the
application's stable keys, with the names that restore is to give them. What is
encrypted stays so, and no key is needed. If a node that has a key still has plain
state, --key-file encrypts that on the way, and without it the backup is refused.

It gives a whole backup, or fails and leaves no file. An earlier backup at FILE is
replaced. With "-o -" the backup goes to standard output and the report to standard
error.`,
}

type backupReport struct {
	Path  string `json:"path"`
	File  string `json:"file"`
	Bytes int64  `json:"bytes"`
	backupContents
	RejectedSnapshots []offline.Rejected `json:"rejected_snapshots,omitempty"`
}

const backupText = sharedText + `
Backed up {{name .Path}} to index {{.LastIndex}}: {{template "contents" .}} ({{size .Bytes}}).`

// backupContents is what a backup holds.
type backupContents struct {
	Taken     string           `json:"taken"`
	Snapshot  offline.Snapshot `json:"snapshot"`
	Entries   *offline.Range   `json:"entries"`
	LastIndex uint64           `json:"last_index"`
	// Encrypted is true only if all is.
	Encrypted bool `json:"encrypted"`
	offline.Encryption
	Layout layout `json:"layout"`
	// NeedsSnapstore is true if the snapshot is encrypted, which raft's own store cannot read.
	NeedsSnapstore bool `json:"needs_snapstore,omitempty"`
}

// layout is where a restore puts each part, within its DIR.
type layout struct {
	Log       name `json:"log"`
	Stable    name `json:"stable,omitempty"`
	Snapshots name `json:"snapshots"`
}

func contentsOf(m offline.Manifest) backupContents {
	l := m.Layout.Spelled()
	c := backupContents{
		Taken: timeText(m.Taken), LastIndex: m.Last(), Encryption: m.Encryption(), Encrypted: m.Encryption().Complete(),
		Layout: layout{name(l.Log), name(l.Stable), name(l.Snapshots)}, NeedsSnapstore: m.Envelope != nil,
	}
	if m.Snapshot != nil {
		c.Snapshot.SnapshotMeta = m.Snapshot.SnapshotMeta
	}
	if m.Entries > 0 {
		c.Entries = &offline.Range{First: m.First, Last: m.Last()}
	}
	return c
}

func (a *app) backup(ctx context.Context) error {
	collectEarly()
	stream, err := openStream(a.output)
	if err != nil {
		return err
	}
	b, err := a.files.Backup()
	if err != nil {
		return err
	}
	b.Keys = a.keys
	// Neither a warning nor the report may get into the stream.
	mayWarn := !vfs.IsSame(stream, os.Stderr)
	if stream == os.Stdout && mayWarn {
		a.out.Reset(os.Stderr)
	} else if stream == os.Stdout {
		a.out.Reset(io.Discard)
	}
	if stream == nil {
		err = a.files.WriteBackup(ctx, b, a.output)
	} else {
		err = errors.Join(b.Write(ctx, stream), endStream(stream))
	}
	if errors.Is(err, errs.ErrCannotStart) {
		return fmt.Errorf("%w: run \"%s\"", err, a.commandLine("verify"))
	}
	if err != nil {
		return err
	}
	if mayWarn {
		a.warnOfBackup(b)
	}
	return a.report(backupText, backupReport{a.files.Path, a.output, b.Written, contentsOf(b.Manifest), b.Rejected})
}

func (a *app) warnOfBackup(b *offline.Backup) {
	if a.files.IsWAL() {
		a.warn("this backup of a raft-wal restores as a lowtide store, which raft-wal does not open: " +
			"see \"Back to raft-wal\" in docs/migrating.md")
	}
	if a.files.IsBolt() {
		a.warn("this backup of a raft-boltdb file restores as a lowtide store, which raft-boltdb does not open: " +
			"run \"lowtide export\" on the restored store to get a bolt file")
	}
	for _, s := range b.Rejected {
		a.warn("the backup does without snapshot %s, so take a new one: %s", name(s.ID), s.Problem)
	}
	if b.EncryptedSnapshot {
		a.warn("the node's snapshot is plain, and the backup's is encrypted: " +
			"a node that is restored from it needs snapstore, with the same key")
	}
}
