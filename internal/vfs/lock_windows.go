package vfs

import (
	"errors"
	"io"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// lockDir holds a file in the directory open with a share mode that keeps other
// takers out, because Windows cannot lock a directory. A program that copies the
// directory can still read that file.
func (OS) lockDir(dir string, shared bool) (io.Closer, error) {
	access := uint32(windows.GENERIC_READ)
	if !shared {
		access |= windows.GENERIC_WRITE
	}
	name := filepath.Join(dir, LockName)
	_, missing := os.Lstat(name)
	f, err := openHandle(name, access, windows.FILE_SHARE_READ, windows.OPEN_ALWAYS, windows.FILE_ATTRIBUTE_NORMAL)
	if err != nil {
		return nil, pathError("lock", dir, asLocked(err))
	}
	return &dirLock{file: f, made: missing != nil}, nil
}

func asLocked(err error) error {
	if errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return err
}

type dirLock struct {
	file *os.File
	made bool // the file is to be removed at Close
}

func (l *dirLock) Close() error {
	err := l.file.Close()
	if l.made {
		_ = os.Remove(l.file.Name()) // this fails, as it should, once another has it open
	}
	return err
}

// boltsByte is what bbolt locks: the last byte that a file could have.
func boltsByte() *windows.Overlapped {
	return &windows.Overlapped{Offset: math.MaxUint32, OffsetHigh: math.MaxUint32}
}

func (h *handle) lockFile(path string, shared bool) (*os.File, error) {
	file, err := h.open(path, os.O_RDONLY)
	if err != nil {
		return nil, pathError("lock", path, asLocked(err))
	}
	how := uint32(windows.LOCKFILE_FAIL_IMMEDIATELY)
	if !shared {
		how |= windows.LOCKFILE_EXCLUSIVE_LOCK
	}
	err = asLocked(windows.LockFileEx(windows.Handle(file.Fd()), how, 0, 1, 0, boltsByte()))
	if err == nil && (errors.Is(InPlace(file), ErrGone) || heldByOldBolt(path)) { // the last holder may have swapped it away
		err = ErrLocked
	}
	if err != nil {
		_ = CloseLocked(file) // nothing was written
		return nil, pathError("lock", path, err)
	}
	return file, nil
}

// heldByOldBolt looks for boltdb/bolt, which raft-boltdb v1 uses. That locks a file
// beside path, which a crash can leave behind, and has path open for writing. The
// second sign alone would not do: even a read-only bbolt gives it.
func heldByOldBolt(path string) bool {
	if _, err := os.Lstat(path + ".lock"); errors.Is(err, os.ErrNotExist) {
		return false
	}
	probe, err := openHandle(path, windows.GENERIC_READ, shareAll&^windows.FILE_SHARE_WRITE, windows.OPEN_EXISTING, 0)
	if err == nil {
		_ = probe.Close() // nothing was written
	}
	return errors.Is(err, windows.ERROR_SHARING_VIOLATION)
}

// CloseLocked ends the lock on file, if it has one, and closes it.
func CloseLocked(file *os.File) error {
	_ = windows.UnlockFileEx(windows.Handle(file.Fd()), 0, 1, 0, boltsByte()) // else it ends some time after Close
	return file.Close()
}

func closeFile(file *os.File) error { return file.Close() }

var _ fencing = OS{}

// raiseFence makes a file that nobody else can open, and that goes when it is closed.
func (OS) raiseFence(name string) (fence io.Closer, err error) {
	// Another may only be looking, and a fence that has just come down refuses all access.
	err = Patiently(func() error {
		fence, err = openHandle(name, windows.GENERIC_READ|windows.DELETE, 0,
			windows.OPEN_ALWAYS, windows.FILE_FLAG_DELETE_ON_CLOSE)
		return asRefusal(err)
	})
	if err != nil {
		return nil, pathError("lock", name, asLocked(err))
	}
	return fence, nil
}

func (OS) isFenced(name string) bool {
	left, err := openHandle(name, windows.GENERIC_READ, shareAll, windows.OPEN_EXISTING, 0)
	if err == nil {
		_ = left.Close() // a power cut left it
	}
	return errors.Is(err, windows.ERROR_SHARING_VIOLATION)
}
