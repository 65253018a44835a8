package offline

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Destination calls write with the place for a state. If write fails, it may be called again.
type Destination func(write func(io.Writer) error) error

// Extract gives to the state of the newest snapshot, as the program wrote it, and says which that
// is. It does not read a node's log, so that may be in use, damaged or of any format.
func (f Files) Extract(ctx context.Context, keys seal.Wrapper, to Destination) (about raft.SnapshotMeta, err error) {
	extract := func(file snapdir.File) error {
		about = file.SnapshotMeta
		return to(func(out io.Writer) (err error) {
			about.Size, err = file.Watched(ctx, f.stage("extracting")).Extract(out, keys)
			return err
		})
	}
	if f.IsBackup() {
		err = f.useSnapshotOfBackup(ctx, extract)
	} else {
		err = UntilSteady(func() error { return f.useNewestSnapshot(extract) })
	}
	return about, err
}

func (f Files) useNewestSnapshot(use func(snapdir.File) error) error {
	if _, err := f.FS.Stat(f.Path); err != nil {
		return err
	}
	if f.Snapshots == "" {
		return fmt.Errorf("%s is not a backup, so give the node's snapshots with --snapshots DIR", f.Path)
	}
	snapshots, err := (&Source{Files: f}).ownSnapshots()
	if err != nil {
		return err
	}
	if len(snapshots.All) == 0 {
		return fmt.Errorf("%s has no snapshot: have the node take one", snapshots.Dir)
	}
	newest := snapshots.All[0]
	file, err := newest.OpenFile()
	if errors.Is(err, fs.ErrNotExist) { // a running node has removed it
		return errs.ErrChanged
	} else if err == nil {
		defer file.Close()
		err = use(file)
	}
	if errors.Is(err, errs.ErrCorrupt) && len(snapshots.All) > 1 {
		return fmt.Errorf("%w. To extract an older snapshot, move %s away", err, newest.Path)
	}
	return err
}

func (f Files) useSnapshotOfBackup(ctx context.Context, use func(snapdir.File) error) error {
	if err := f.CheckBackupIsAlone(); err != nil {
		return err
	}
	file, err := vfs.OpenRegular(f.FS, f.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	m, err := readBackup(ctx, io.NewSectionReader(file, 0, math.MaxInt64), func(r *archiveReader, _ Manifest) error {
		return r.Finish(use)
	})
	switch {
	case err != nil:
		return fmt.Errorf("%s: %w", f.Path, err)
	case m.Snapshot == nil:
		return fmt.Errorf(`%s has no snapshot, only a log: "lowtide dump" shows that`, f.Path)
	}
	return nil
}

// StateFile returns the Destination that makes a file, which goes to the owner of the path. The file has
// its name only once it is whole and durable, and replaces nothing.
func (f Files) StateFile(file string) Destination {
	return func(write func(io.Writer) error) error {
		fsys, path := storedir.Like(f.FS, f.Path), storedir.Resolve(f.FS, file)
		info, err := fsys.Stat(path)
		switch {
		case f.contains(filepath.Dir(path)):
			return fmt.Errorf("%s is inside the store's directory: give -o a file elsewhere", file)
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return err
		case info.Dir, info.Special:
			return fmt.Errorf(`%s is not a regular file: give -o the name of one, or "-" for standard output`, file)
		case info.Size > 0:
			return confirm(fsys, path, info.Size, write)
		}
		// The name is fixed, so that a second run removes the plain state that a killed one left.
		partial := path + ".lowtide-partial"
		if err := vfs.Unlink(fsys, partial); err != nil {
			return err
		}
		return writeThrough(fsys, partial, path, write)
	}
}

// confirm accepts a file that is there already if it has just what write gives, as after a run
// that was cut off at its end.
func confirm(fsys vfs.FS, path string, size int64, write func(io.Writer) error) error {
	file, err := fsys.Open(path, vfs.Read)
	if err != nil {
		return err
	}
	defer file.Close()
	has, wanted := sha256.New(), sha256.New()
	if err := write(wanted); err != nil {
		return err
	}
	if _, err := io.Copy(has, io.NewSectionReader(file, 0, size)); err != nil {
		return err
	}
	if !bytes.Equal(has.Sum(nil), wanted.Sum(nil)) {
		return fmt.Errorf("%s exists and is not this state, so it is not replaced: remove it, or give -o another name", path)
	}
	return fsys.SyncDir(filepath.Dir(path), flushBackupName)
}
