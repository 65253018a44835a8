package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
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

// OpenRegular opens name for reading if it is a regular file. Opening a pipe could wait for ever.
func OpenRegular(fsys FS, name string) (File, error) {
	info, err := fsys.Stat(name)
	if err != nil {
		return nil, err
	}
	if info.Dir || info.Special {
		return nil, fmt.Errorf("%s is not a regular file", name)
	}
	return fsys.Open(name, Read)
}

// ReadStart returns up to limit bytes from the start of a regular file.
func ReadStart(fsys FS, name string, limit int64) ([]byte, error) {
	file, err := OpenRegular(fsys, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.NewSectionReader(file, 0, limit))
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

// RemoveAll removes name, if it exists, and all that is in it. It goes on past a
// failure, and follows no symbolic link: Remove takes one at the first try.
func RemoveAll(fsys FS, name string) error {
	refusal := Unlink(fsys, name)
	if !errors.Is(refusal, fs.ErrExist) { // as ENOTEMPTY is
		return refusal
	}
	infos, err := fsys.List(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, info := range infos {
		err = errors.Join(err, RemoveAll(fsys, filepath.Join(name, info.Name)))
	}
	if err != nil {
		return err
	}
	return Unlink(fsys, name)
}

// WriteFile makes a file afresh, as Recreate does, and flushes its content. Its name is
// durable after SyncDir.
func WriteFile(fsys FS, name string, content []byte, why Flush) error {
	file, err := Recreate(fsys, name)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(content, 0)
	if err == nil {
		err = file.Sync(why)
	}
	return errors.Join(err, file.Close())
}

// SyncParent makes the name of dir durable. It lets pass a parent that the process may
// not read, or that is read-only: no process like this one made dir there.
func SyncParent(fsys FS, dir string, why Flush) error {
	err := fsys.SyncDir(filepath.Dir(dir), why)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return nil
	}
	return err
}

// Patiently repeats a call for half a second while Windows refuses it. It does that
// to a rename or a removal whenever another program, such as a virus scanner, has the
// file open for a moment. On other systems a refusal is final.
func Patiently(call func() error) error {
	const tries, pause = 50, 10 * time.Millisecond
	err := call()
	for try := 0; runtime.GOOS == "windows" && try < tries && errors.Is(err, fs.ErrPermission); try++ {
		time.Sleep(pause)
		err = call()
	}
	return err
}

// ReadAt fills p from the file called name, which it leaves closed. It gives
// io.ErrUnexpectedEOF if the file ends too soon.
func ReadAt(fsys FS, name string, p []byte, offset int64) error {
	file, err := fsys.Open(name, Read)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.ReadFull(io.NewSectionReader(file, offset, int64(len(p))), p)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
