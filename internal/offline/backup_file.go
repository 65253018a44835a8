package offline

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

const (
	flushBackup     vfs.Flush = "backup"
	flushBackupName vfs.Flush = "name of a backup"
)

// Backup returns a backup of the node, which may be running in another process.
func (f Files) Backup() (*Backup, error) {
	open := func() (*Source, error) { return f.open(context.Background(), loadAny) }
	if err := f.checkIsStore(); err != nil && !f.isOldStore(f.Path) {
		return nil, err
	}
	snapshots, err := (&Source{Files: f}).ownSnapshots()
	if err != nil {
		return nil, err
	}
	f.Snapshots = snapshots.Dir
	return &Backup{open: open, snapshots: snapshotsIn(f.FS, snapshots.Dir), files: f}, nil
}

// WriteBackup writes b to a file, which goes to the owner of the store, and has its name only once
// it is complete and durable.
func (f Files) WriteBackup(ctx context.Context, b *Backup, file string) error {
	if dir := filepath.Dir(file); f.contains(dir) || (Files{FS: f.FS, Path: f.Stable}).contains(dir) {
		return fmt.Errorf("%s is inside the store's directory, and would be lost with it: give -o a file elsewhere", file)
	}
	fsys, path := storedir.Like(f.FS, f.Path), storedir.Resolve(f.FS, file)
	if err := checkReplaceable(fsys, path); err != nil {
		return err
	}
	partial := filepath.Join(filepath.Dir(path), ".lowtide-"+rand.Text()[:8]+".partial")
	return writeThrough(fsys, partial, path, func(out io.Writer) error { return b.Write(ctx, out) })
}

// writeThrough makes a file under the name partial, and renames it to path once it is durable.
func writeThrough(fsys vfs.FS, partial, path string, write func(io.Writer) error) error {
	file, err := vfs.CreateStream(fsys, partial)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("no file can be made in %s: %w", filepath.Dir(path), failure.Err)
	} else if err != nil {
		return err
	}
	err = write(file)
	if err == nil {
		err = file.Finish(flushBackup)
	}
	err = errors.Join(err, file.Close())
	if err == nil {
		err = fsys.Rename(partial, path)
	}
	if err != nil {
		return errors.Join(err, vfs.Discard(fsys, partial))
	}
	return fsys.SyncDir(filepath.Dir(path), flushBackupName)
}

// checkReplaceable keeps a slip in -o from costing a file that is no backup.
func checkReplaceable(fsys vfs.FS, path string) error {
	info, err := fsys.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Dir:
		return fmt.Errorf("%s is a directory: give -o the name of a file", path)
	case info.Special:
		return fmt.Errorf(`%s is not a regular file: use "-o -", and send standard output there`, path)
	case info.Size > 0 && !(Files{FS: fsys, Path: path}).IsBackup():
		return fmt.Errorf("%s exists and is not a backup, so it is not replaced", path)
	}
	return nil
}
