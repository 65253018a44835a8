package vfs

import (
	"errors"
	"io/fs"
)

// zeros is small because Linux sizes the cache's pages by the write that makes
// them, and every later write to a large page, and its flush, costs more.
var zeros [64 << 10]byte

// Zero writes zeros over the bytes from from up to to.
func Zero(f File, from, to int64) error {
	for from < to {
		n, err := f.WriteAt(zeros[:min(to-from, int64(len(zeros)))], from)
		if err != nil {
			return err
		}
		from += int64(n)
	}
	return nil
}

// Discard removes name if it exists.
func Discard(fsys FS, name string) error {
	if err := fsys.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Recreate creates name afresh. An older file of that name is removed, not
// truncated, so another process that has it mapped is not disturbed.
func Recreate(fsys FS, name string) (File, error) {
	if err := Discard(fsys, name); err != nil {
		return nil, err
	}
	return fsys.Open(name, Create)
}
