package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/offline"
)

// pipe as a FILE is standard input or output.
const pipe = "-"

// backupContents is what a backup holds.
type backupContents struct {
	Taken     string           `json:"taken"`
	Snapshot  *checkedSnapshot `json:"snapshot"`
	Entries   *entries         `json:"entries"`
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
	c := backupContents{Taken: m.Taken.UTC().Format(time.RFC3339), LastIndex: m.Last(), Encryption: m.Encryption()}
	c.Encrypted, c.NeedsSnapstore = c.Complete(), m.Envelope != nil
	l := m.Layout.Spelled()
	c.Layout = layout{Log: name(l.Log), Stable: name(l.Stable), Snapshots: name(l.Snapshots)}
	if s := m.Snapshot; s != nil {
		c.Snapshot = &checkedSnapshot{ID: s.ID, Index: s.Index, Term: s.Term}
	}
	if m.Entries > 0 {
		c.Entries = entriesOf(&offline.Range{First: m.First, Last: m.Last()})
	}
	return c
}

func (c backupContents) String() string {
	snapshot := "no snapshot"
	if c.Snapshot != nil {
		snapshot = fmt.Sprintf("a snapshot up to index %d", c.Snapshot.Index)
	}
	if c.Encrypted {
		return fmt.Sprintf("%s and %s, encrypted", snapshot, c.Entries)
	}
	if c.Plain != nil {
		return fmt.Sprintf("%s and %s, with a key but not all under it (plain: %s)", snapshot, c.Entries, c.Plain)
	}
	return fmt.Sprintf("%s and %s", snapshot, c.Entries)
}

type backupReport struct {
	Path  string `json:"path"`
	File  string `json:"file"`
	Bytes int64  `json:"bytes"`
	backupContents
	RejectedSnapshots []offline.Rejected `json:"rejected_snapshots,omitempty"`

	encryptedSnapshot bool // it is plain in the node
}

func (a *app) backup() *cobra.Command {
	var snapshots, file string
	var key keyFile
	cmd := a.command("backup PATH --snapshots DIR -o FILE", "Back up a node, running or not",
		`Back up a node, running or not: its newest snapshot, the log after it, and the
application's stable keys, with the names that restore is to give them. What is
encrypted stays so, and no key is needed. If a node that has a key still has plain
state, --key-file encrypts that on the way, and without it the backup is refused.

It gives a whole backup, or fails and leaves no file. An earlier backup at FILE is
replaced. With "-o -" the backup goes to standard output and the report to standard
error.`,
		func(ctx context.Context, args []string) error {
			collectEarly()
			keys, err := key.read()
			if err != nil {
				return err
			}
			stream, err := openStream(file)
			if err != nil {
				return err
			}
			mayWarn := a.reportBeside(stream)
			files := a.files(args[0], snapshots)
			r, err := a.runBackup(ctx, files, file, stream, keys)
			if err != nil {
				return key.explain(err)
			}
			if mayWarn && files.IsWAL() {
				a.warn("this backup of a raft-wal restores as a lowtide store, which raft-wal does not open: " +
					"see \"Back to raft-wal\" in docs/migrating.md")
			}
			if mayWarn && files.IsBolt() {
				a.warn("this backup of a raft-boltdb file restores as a lowtide store, which raft-boltdb does not open: " +
					"run \"lowtide export\" on the restored store to get a bolt file")
			}
			for _, s := range r.RejectedSnapshots {
				if mayWarn {
					a.warn("the backup does without snapshot %s, so take a new one: %s", name(s.ID), s.Problem)
				}
			}
			if mayWarn && r.encryptedSnapshot {
				a.warn("the node's snapshot is plain, and the backup's is encrypted: " +
					"a node that is restored from it needs snapstore, with the same key")
			}
			return a.report(r, func() {
				a.printf("Backed up %s to index %d: %s (%s).\n",
					name(r.Path), r.LastIndex, r.backupContents, byteSize(r.Bytes))
			})
		})
	snapshotsFlag(cmd, &snapshots)
	a.stableFlag(cmd)
	key.addFlag(cmd)
	requireFlag(cmd, &file, "output", "o", "the `FILE` to write, or - for standard output")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if meansStdout(file) && isatty.IsTerminal(os.Stdout.Fd()) {
			return errors.New("a backup is not for a terminal: send standard output to a file or a pipe")
		}
		return nil
	}
	return cmd
}

// collectEarly keeps the heap close to what is in use. That is cheap for a command that
// passes its data through the same few buffers.
func collectEarly() { debug.SetGCPercent(25) }

func (a *app) runBackup(ctx context.Context, files offline.Files, file string, stream *os.File,
	keys lowtide.KeyWrapper,
) (backupReport, error) {
	b, err := files.Backup()
	if err != nil {
		return backupReport{}, err
	}
	b.Keys = keys
	if stream != nil {
		err = b.Write(ctx, stream)
		err = errors.Join(err, endStream(stream))
	} else {
		err = files.WriteBackup(ctx, b, file)
	}
	if errors.Is(err, errs.ErrCannotStart) {
		err = fmt.Errorf("%w: run \"%s\"", err, a.verifyCommand(files.Path, files.Snapshots))
	}
	return backupReport{
		Path: files.Path, File: file, Bytes: b.Written, backupContents: contentsOf(b.Manifest),
		encryptedSnapshot: b.EncryptedSnapshot,
		RejectedSnapshots: b.Rejected,
	}, err
}

// readBackup calls read with the backup in file, and adds the file's name to what is wrong
// with it.
func (a *app) readBackup(ctx context.Context, file, stage string, read func(io.Reader) error) error {
	in, label := os.Stdin, "standard input"
	if file != pipe {
		var err error
		if in, err = os.Open(file); err != nil {
			return err
		}
		defer in.Close()
		label = file
	}
	info, err := in.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%s is a directory, %w", label, offline.ErrNotBackup)
	case isatty.IsTerminal(in.Fd()):
		return fmt.Errorf("%s is a terminal: give a backup's file, or pipe one in", label)
	case info.Mode().IsRegular():
		err = read(&counted{in: in, total: info.Size(), progress: a.bar.stage(stage)})
	default:
		err = read(interruptible(ctx, in))
	}
	// The reader of a stream knows no file's name.
	if damage, ok := errors.AsType[*lowtide.CorruptError](err); ok && damage.File == "" ||
		errors.Is(err, offline.ErrNotBackup) {
		return fmt.Errorf("%s: %w", label, err)
	}
	return err
}

type counted struct {
	in          io.Reader
	done, total int64
	progress    offline.Progress
}

func (c *counted) Read(p []byte) (int, error) {
	n, err := c.in.Read(p)
	c.done += int64(n)
	c.progress(c.done, c.total)
	return n, err
}

// interruptible returns a reader that gives up when ctx ends, even if in is a pipe that has
// stalled. The command can then clear up before it exits.
func interruptible(ctx context.Context, in io.Reader) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.CopyBuffer(w, struct{ io.Reader }{in}, make([]byte, 1<<20))
		w.CloseWithError(err)
	}()
	return r
}
