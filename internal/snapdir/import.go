package snapdir

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/lowtide/lowtide/internal/vfs"
)

// Import adds a snapshot to dir in the form in which it was stored elsewhere, and so
// needs no key. No Store may have the directory open. After an error, call Remove.
func Import(fsys vfs.FS, dir string, from File) error {
	path := filepath.Join(dir, from.ID)
	temporary := path + TempSuffix
	file, err := create(fsys, temporary, from.Meta, from.Envelope)
	if err != nil {
		return err
	}
	defer file.Close()
	about, err := from.Copy(file)
	if err != nil {
		return err
	}
	if err := complete(fsys, temporary, file, about); err != nil {
		return err
	}
	if err := fsys.Rename(temporary, path); err != nil {
		return err
	}
	return fsys.SyncDir(dir, flushPublished)
}

// Remove durably takes back all or part of an Import. It goes file by file, so the
// caller keeps a node from starting meanwhile.
func Remove(fsys vfs.FS, dir, id string) error {
	path := filepath.Join(dir, id)
	if err := errors.Join(vfs.RemoveAll(fsys, path), vfs.RemoveAll(fsys, path+TempSuffix)); err != nil {
		return err
	}
	if err := fsys.SyncDir(dir, flushRetired); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
