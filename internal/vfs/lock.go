package vfs

import (
	"io"
	"os"
	"runtime"
)

// Lock implements FS.
func (o OS) Lock(name string, shared bool) (io.Closer, error) {
	if info, err := o.Stat(name); err != nil || info.Dir {
		return o.lockDir(name, shared)
	}
	file, err := o.dir.lockFile(name, shared)
	if err != nil {
		return nil, err
	}
	return fileLock{file}, nil
}

// fileLock is the lock of a file.
type fileLock struct{ file *os.File }

func (l fileLock) Close() error { return CloseLocked(l.file) }

// LockFile opens the file at path for reading and takes an advisory lock on it, or gives
// ErrLocked. Programs that use bolt heed that lock. The file can be renamed while it is locked.
func LockFile(path string, shared bool) (*os.File, error) { return OS{}.dir.lockFile(path, shared) }

// KeepLockFile makes lock, which came from Lock, leave LockName in its directory.
// Otherwise Close removes that file if Lock made it.
func KeepLockFile(lock io.Closer) {
	if l, ok := lock.(*dirLock); ok {
		l.made = false
	}
}

// MovesLocked is false where a directory cannot be renamed while it is locked, or
// while anything in it is open.
const MovesLocked = runtime.GOOS != "windows"

// Fence takes a lock that stands beside a directory, under a name of its own, and
// so can be held while the directory moves. It gives ErrLocked if another has it.
// Where MovesLocked is true no fence is needed, and this does nothing.
func Fence(fsys FS, name string) (io.Closer, error) {
	if f, ok := fsys.(fencing); ok {
		return f.raiseFence(name)
	}
	return io.NopCloser(nil), nil
}

// Fenced reports whether someone holds the Fence of that name.
func Fenced(fsys FS, name string) bool {
	f, ok := fsys.(fencing)
	return ok && f.isFenced(name)
}

// fencing is a file system that needs fences: the real one on Windows.
type fencing interface {
	raiseFence(name string) (io.Closer, error)
	isFenced(name string) bool
}
