package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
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

// KeepLockFile makes lock, which came from Lock, leave LockName in its directory.
// Otherwise Close removes that file if Lock made it.
func KeepLockFile(lock io.Closer) {
	if l, ok := lock.(interface{ keep() }); ok {
		l.keep()
	}
}

// OpenRegular opens name for reading if it is a regular file. Opening a pipe could wait for ever.
func OpenRegular(fsys FS, name string) (File, error) {
	if info, err := fsys.Stat(name); err != nil {
		return nil, err
	} else if info.Dir || info.Special {
		return nil, fmt.Errorf("%s is not a regular file", name)
	}
	return fsys.Open(name, Read)
}

// CreateEmpty creates a file that must not exist yet, and closes it.
func CreateEmpty(fsys FS, name string) error {
	file, err := fsys.Open(name, Create)
	if err != nil {
		return err
	}
	return file.Close()
}

// Discard removes the file called name if it exists. If name is a link to a file
// that was moved elsewhere, it removes that file and leaves the link.
func Discard(fsys FS, name string) error {
	target := Follow(fsys, name)
	// A stray link must not make the store destroy a file that was never its own.
	if filepath.Base(target) != filepath.Base(name) {
		return fmt.Errorf("%s is a link to a file of another name, so it is not removed", name)
	}
	return Unlink(fsys, target)
}

// Unlink removes name if it exists. It does not follow a link.
func Unlink(fsys FS, name string) error {
	if err := fsys.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Recreate creates name afresh, or what it is a link to. An older file of that
// name is removed, not truncated, so another process that has it mapped is not
// disturbed.
func Recreate(fsys FS, name string) (File, error) {
	if err := Discard(fsys, name); err != nil {
		return nil, err
	}
	return fsys.Open(Follow(fsys, name), Create)
}
