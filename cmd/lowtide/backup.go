package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/vfs"
)

// pipe as a FILE is standard input or output.
const pipe = "-"

// backupContents is what a backup holds.
type backupContents struct {
	Taken     string           `json:"taken"`
	Snapshot  *checkedSnapshot `json:"snapshot"`
	Entries   *entries         `json:"entries"`
	LastIndex uint64           `json:"last_index"`
	Encrypted bool             `json:"encrypted"`
}

func contentsOf(m offline.Manifest) backupContents {
	c := backupContents{Taken: m.Taken.UTC().Format(time.RFC3339), LastIndex: m.Last(), Encrypted: m.Sealed()}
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
	return fmt.Sprintf("%s and %s", snapshot, c.Entries)
}

type backupReport struct {
	Path  string `json:"path"`
	File  string `json:"file"`
	Bytes int64  `json:"bytes"`
	backupContents
	RejectedSnapshots []offline.Rejected `json:"rejected_snapshots,omitempty"`
}

func (a *app) backup() *cobra.Command {
	var snapshots, file string
	cmd := a.command("backup PATH --snapshots DIR -o FILE", "Back up a node, running or not",
		`Back up a node, running or not: its newest snapshot, the log after it, and the
application's stable keys. What is encrypted stays so, and no key is needed.

It gives a whole backup, or fails and leaves no file. An earlier backup at FILE is
replaced. With "-o -" the backup goes to standard output and the report to standard
error.`,
		func(ctx context.Context, args []string) error {
			collectEarly()
			r, err := a.runBackup(ctx, args[0], snapshots, file)
			if err != nil {
				return err
			}
			for _, s := range r.RejectedSnapshots {
				a.warn("the backup does without snapshot %s, so take a new one: %s", name(s.ID), s.Problem)
			}
			if file == pipe {
				a.out.Reset(os.Stderr)
			}
			return a.report(r, func() {
				a.printf("Backed up %s to index %d: %s (%s).\n", name(r.Path), r.LastIndex, r.backupContents, byteSize(r.Bytes))
			})
		})
	snapshotsFlag(cmd, &snapshots)
	cmd.Flags().StringVarP(&file, "output", "o", "", "the `FILE` to write, or - for standard output")
	alsoCheck(cmd, func() error {
		if file == "" {
			return errors.New("backup needs -o FILE")
		} else if file == pipe && isatty.IsTerminal(os.Stdout.Fd()) {
			return errors.New("a backup is not for a terminal: send standard output to a file or a pipe")
		}
		return nil
	})
	return cmd
}

// collectEarly keeps the heap close to what is in use. That is cheap for a command that
// passes its data through the same few buffers.
func collectEarly() { debug.SetGCPercent(25) }

// alsoCheck adds to the checks of a command line.
func alsoCheck(cmd *cobra.Command, check func() error) {
	before := cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if before == nil {
			return check()
		}
		return cmp.Or(before(cmd, args), check())
	}
}

func (a *app) runBackup(ctx context.Context, path, given, file string) (backupReport, error) {
	if err := checkPath(path); err != nil {
		return backupReport{}, err
	}
	if file != pipe && isWithin(filepath.Dir(file), path) {
		return backupReport{}, fmt.Errorf("%s is inside the store's directory, and would be lost with it: give -o a file elsewhere", file)
	}
	snapshots, err := ownSnapshots(path, given)
	if err != nil {
		return backupReport{}, err
	}
	b := offline.Backup{Snapshots: offline.SnapshotsIn(disk, snapshots.Dir), Progress: a.bar.stage("backing up")}
	b.Open = func() (*private.Store, func(), error) {
		// It reads in large pieces, and what is mapped would only count as its memory.
		store, err := private.Open(path, lowtide.Options{ReadOnly: true, MaxMappedBytes: 1}, private.Env{Keyless: true})
		return store, func() { _ = store.Close() }, err // it was only read
	}
	write := func(out io.Writer) error { return b.Write(ctx, out) }
	if file == pipe {
		err = write(os.Stdout)
	} else {
		err = writeWhole(vfs.Like(disk, path), file, write)
	}
	if errors.Is(err, errs.ErrCannotStart) {
		err = fmt.Errorf("%w: run \"%s\"", err, verifyCommand(path, given))
	}
	return backupReport{Path: path, File: file, Bytes: b.Written, backupContents: contentsOf(b.Manifest), RejectedSnapshots: b.Rejected}, err
}

const (
	flushBackup     vfs.Flush = "backup"
	flushBackupName vfs.Flush = "name of a backup"
)

// writeWhole gives a backup the name path only once it is complete and durable.
func writeWhole(fsys vfs.FS, path string, write func(io.Writer) error) error {
	path = vfs.Resolve(fsys, path)
	if err := checkReplaceable(fsys, path); err != nil {
		return err
	}
	partial := filepath.Join(filepath.Dir(path), ".lowtide-"+rand.Text()[:8]+".partial")
	file, err := fsys.Open(partial, vfs.Create|vfs.Eager)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("no file can be made in %s: %w", filepath.Dir(path), failure.Err)
	} else if err != nil {
		return err
	}
	if err = write(io.NewOffsetWriter(file, 0)); err == nil {
		err = file.Sync(flushBackup)
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = fsys.Rename(partial, path)
	}
	if err != nil {
		return errors.Join(err, vfs.Discard(fsys, partial))
	}
	return fsys.SyncDir(filepath.Dir(path), flushBackupName)
}

// checkReplaceable keeps a slip in -o from costing a file that is no backup.
func checkReplaceable(fsys vfs.FS, path string) error {
	switch info, err := fsys.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Dir:
		return fmt.Errorf("%s is a directory: give -o the name of a file", path)
	case info.Special:
		return fmt.Errorf(`%s is not a regular file: use "-o -", and send standard output there`, path)
	case info.Size > 0 && !isBackup(fsys, path):
		return fmt.Errorf("%s exists and is not a backup, so it is not replaced", path)
	}
	return nil
}

// isBackup reports whether path is a file that starts as a backup does, damaged or not.
func isBackup(fsys vfs.FS, path string) bool {
	file, err := vfs.OpenRegular(fsys, path)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = offline.NewArchiveReader(io.NewSectionReader(file, 0, 4096))
	return !errors.Is(err, offline.ErrNotBackup)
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
	if damage, ok := errors.AsType[*lowtide.CorruptError](err); ok && damage.File == "" || errors.Is(err, offline.ErrNotBackup) {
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
