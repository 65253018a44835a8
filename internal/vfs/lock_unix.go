//go:build unix

package vfs

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A directory's lock is two flocks. lock_fcntl.go stands in where there are none.
//
//  1. One is on the directory itself. It needs no space and cannot be deleted by
//     mistake.
//  2. A network file system tells other machines only of locks on files, so the
//     other is on LockName. That file is never read, because SMB refuses I/O on
//     a locked file through any other descriptor.
//
// Either is enough where the other cannot be had. So where LockName is missing and
// the directory is locked, a reader and a writer on a full disk do without it.

// dirLock is the lock of a directory.
type dirLock struct {
	dir    osDir
	file   *os.File // LockName, or nil if it could not be locked
	shared bool
	made   bool // LockName is to be removed at Close
}

func (o OS) lockDir(name string, shared bool) (io.Closer, error) {
	dir, err := o.dir.open(name, openDirectory)
	if err != nil {
		return nil, pathError("lock", name, err)
	}
	l := &dirLock{dir: o.like(name).holding(dir), shared: shared}
	if err := l.take(); err != nil {
		if l.file == nil && errors.Is(err, ErrLocked) {
			l.made = false // another has locked the file that was just made
		}
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *dirLock) take() error {
	dir := l.dir.dir
	onDir := tryLock(dir.file, l.shared)
	if errors.Is(onDir, ErrLocked) || errors.Is(l.dir.InPlace(), ErrGone) { // the last holder swapped it away
		return pathError("lock", dir.path, ErrLocked)
	}
	var notMade, onFile error
	if !l.shared || onDir != nil {
		notMade = CreateEmpty(l.dir, l.fileName())
		l.made = notMade == nil && !l.shared // other readers may come to hold it
	}
	l.file, onFile = dir.lockFile(l.fileName(), l.shared)
	missing := errors.Is(onFile, fs.ErrNotExist)
	justRemoved := missing && errors.Is(notMade, fs.ErrExist) && l.dir.follow(l.fileName()) == l.fileName()
	switch {
	case errors.Is(onFile, ErrLocked), justRemoved: // by the last holder, and a second try makes it
		return pathError("lock", dir.path, ErrLocked)
	case onDir == nil && (missing || errors.Is(onFile, errors.ErrUnsupported)):
		return nil
	case missing && l.shared && (errors.Is(notMade, fs.ErrPermission) || errors.Is(notMade, unix.EROFS)):
		return nil // a copy that cannot be written can still be read
	case missing:
		return cmp.Or(notMade, onFile)
	}
	return onFile
}

func (l *dirLock) fileName() string { return filepath.Join(l.dir.dir.path, LockName) }

// Close removes the file while it is still locked. A taker who has it open finds
// that it has lost its name.
func (l *dirLock) Close() (err error) {
	if l.made {
		_ = l.dir.Remove(l.fileName()) // it does no harm if it stays
	}
	if l.file != nil {
		err = CloseLocked(l.file)
	}
	return errors.Join(err, CloseLocked(l.dir.dir.file))
}

// lockFile opens the file for writing only if it must: NFS gives an exclusive
// lock to no other descriptor, but the file may be read-only, and overlayfs would
// copy all of it.
func (h *handle) lockFile(name string, shared bool) (*os.File, error) {
	if info, err := h.stat(name, true); err == nil && info.Special { // opening a pipe would block
		return nil, pathError("lock", name, errors.ErrUnsupported)
	}
	if h.lockedHere(name, shared) {
		return nil, pathError("lock", name, ErrLocked)
	}
	file, err := h.openLocked(name, os.O_RDONLY, shared)
	if errors.Is(err, unix.EBADF) {
		file, err = h.openLocked(name, os.O_RDWR, shared)
	}
	return file, pathError("lock", name, err)
}

func (h *handle) openLocked(name string, flag int, shared bool) (*os.File, error) {
	file, err := h.open(name, flag)
	if err != nil {
		return nil, err
	}
	err = tryLock(file, shared)
	if err == nil && errors.Is(h.stillNames(file), ErrGone) {
		err = ErrLocked // the last holder removed it or swapped it away
	}
	if err != nil {
		_ = CloseLocked(file) // nothing was written
		return nil, err
	}
	return file, nil
}

// asLocked recognises the refusal of a lock. SMB and some fcntls say EACCES.
func asLocked(err error) error {
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.EACCES) {
		return ErrLocked
	}
	return err
}
