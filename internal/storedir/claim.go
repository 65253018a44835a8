package storedir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"time"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Held is a store's directory, open and locked.
type Held struct {
	// FS reaches the store's files, and gives new ones to the store's owner.
	FS vfs.Dir

	path    string
	lock    io.Closer
	closing sync.Once
	isNew   bool
	unmake  func() error // takes back what makeDir did; set only by Claim
}

// Open opens the directory of the store at path without locking it.
func Open(fsys vfs.FS, path string) (vfs.Dir, error) {
	if err := Check(fsys, path); err != nil {
		return nil, err
	}
	return vfs.OpenDir(fsys, path)
}

// Lock opens and locks the directory of the store at path, or gives vfs.ErrLocked.
// It changes nothing that the store holds.
func Lock(fsys vfs.FS, path string, shared bool) (*Held, error) {
	if err := Check(fsys, path); err != nil {
		return nil, err
	}
	return hold(fsys, path, shared)
}

func hold(fsys vfs.FS, path string, shared bool) (*Held, error) {
	dir, err := vfs.OpenDir(vfs.Like(fsys, path), path)
	if err != nil {
		return nil, err
	}
	lock, err := dir.Lock(path, shared)
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	h := &Held{FS: dir, path: path, lock: lock}
	if swapUnderWay(fsys, path) || errors.Is(dir.InPlace(), vfs.ErrGone) { // the last holder is swapping it away, or has
		return nil, errors.Join(fmt.Errorf("%s: %w", path, vfs.ErrLocked), h.Close())
	}
	return h, nil
}

// Close releases the lock and the directory. Closing again does nothing.
func (h *Held) Close() error {
	// A store that was opened keeps the lock's file, which then needs no space.
	if h.unmake != nil {
		vfs.KeepLockFile(h.lock)
	}
	return h.release()
}

func (h *Held) release() (err error) {
	h.closing.Do(func() { err = errors.Join(h.lock.Close(), h.FS.Close()) })
	return err
}

// Claim finishes an interrupted swap of path, makes it a directory if it is
// nothing or an empty file, locks it, and makes it and the names in it durable.
// isNew is true if it holds no store yet. It refuses to start one among the files
// that Survey finds. After an error the path is as it was.
func Claim(fsys vfs.FS, path string, timeout time.Duration) (h *Held, isNew bool, err error) {
	var target string
	err = Await(context.Background(), timeout, func() error {
		target = vfs.Resolve(fsys, path)
		unmake, err := makeDir(fsys, path, target)
		if err == nil {
			h, err = hold(fsys, path, false)
		}
		if err == nil {
			h.unmake = unmake
		} else if !errors.Is(err, vfs.ErrLocked) { // else the directory is now another's
			err = errors.Join(err, unmake())
		}
		return err
	})
	if err != nil {
		return nil, false, err
	}
	exists, err := inspect(h.FS, path)
	if err == nil && !exists {
		err = checkVacant(h.FS, path)
	}
	h.isNew = err == nil && !exists
	if err == nil {
		err = vfs.SyncParent(fsys, target, format.FlushParent)
	}
	if err == nil {
		err = h.FS.SyncDir(path, format.FlushOpen)
	}
	if err != nil {
		return nil, false, errors.Join(err, h.Abandon())
	}
	return h, h.isNew, nil
}

// makeDir sees that path leads to a directory. It works on target, which is path
// with its links followed, so that a link stays. Even after an error, unmake
// takes back what it did.
func makeDir(fsys vfs.FS, path, target string) (unmake func() error, err error) {
	unmake = func() error { return nil }
	// The plan is looked for second, so a swap that had path vacant is not missed.
	info, statErr := fsys.Stat(path)
	if swapped, err := FinishSwap(fsys, path); err != nil {
		return unmake, err
	} else if swapped {
		return makeDir(fsys, path, target)
	}
	if err := PendingSwap(fsys, path); err != nil {
		return unmake, err
	}
	switch {
	case errors.Is(statErr, fs.ErrNotExist):
	case statErr != nil || info.Dir:
		return unmake, statErr
	case info.Size > 0 || info.Special:
		return unmake, notStore(fsys, path)
	default:
		fsys = vfs.Like(fsys, target)
		if err := vfs.Discard(fsys, target); err != nil {
			return unmake, err
		}
		unmake = func() error { return vfs.CreateEmpty(fsys, target) }
	}
	if err := fsys.Mkdir(target); errors.Is(err, fs.ErrExist) {
		return func() error { return nil }, nil // another process made it
	} else if err != nil {
		return unmake, err
	}
	restoreFile := unmake
	return func() error {
		if err := fsys.Remove(target); errors.Is(err, fs.ErrExist) {
			return nil // it is not empty, so another process has taken it
		} else if err != nil {
			return err
		}
		return restoreFile()
	}, nil
}
