package storedir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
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
	made    *made // set only by Claim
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
	dir, err := vfs.OpenDir(Like(fsys, path), path)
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
	if h.made != nil {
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
	var m *made
	err = Await(context.Background(), timeout, func() error {
		m = &made{fs: fsys, target: Resolve(fsys, path)}
		err := m.makeDir(path)
		if err == nil {
			h, err = hold(fsys, path, false)
		}
		if err == nil || errors.Is(err, vfs.ErrLocked) { // then the directory is now another's
			return err
		}
		return errors.Join(err, m.undo())
	})
	if err != nil {
		return nil, false, err
	}
	exists, err := inspect(h.FS, path)
	if err == nil && !exists {
		err = checkVacant(h.FS, path)
	}
	h.made, h.isNew = m, err == nil && !exists
	if err == nil {
		err = vfs.SyncParent(fsys, m.target, format.FlushParent)
	}
	if err == nil {
		err = h.FS.SyncDir(path, format.FlushOpen)
	}
	if err != nil {
		return nil, false, errors.Join(err, h.Abandon())
	}
	return h, h.isNew, nil
}

// made is what Claim has done to get a directory. It works on target, which is the path
// with its links followed, so that a link stays.
type made struct {
	fs               vfs.FS
	target           string
	removedFile, dir bool
}

// makeDir sees that path leads to a directory.
func (m *made) makeDir(path string) error {
	// The plan is looked for second, so a swap that had path vacant is not missed.
	info, statErr := m.fs.Stat(path)
	swapped, err := FinishSwap(m.fs, path)
	if err == nil && swapped {
		return m.makeDir(path)
	}
	if err == nil {
		err = PendingSwap(m.fs, path)
	}
	switch {
	case err != nil:
		return err
	case errors.Is(statErr, fs.ErrNotExist):
	case statErr != nil || info.Dir:
		return statErr
	case info.Size > 0 || info.Special:
		return notStore(m.fs, path)
	default:
		m.fs = Like(m.fs, m.target)
		if err := vfs.Discard(m.fs, m.target); err != nil {
			return err
		}
		m.removedFile = true
	}
	err = m.fs.Mkdir(m.target)
	m.dir = err == nil
	if errors.Is(err, fs.ErrExist) { // another process made it
		m.removedFile, err = false, nil
	}
	return err
}

func (m *made) undo() (err error) {
	if m.dir {
		err = m.fs.Remove(m.target)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil // it is not empty, so another process has taken it
	}
	if err != nil || !m.removedFile {
		return err
	}
	return vfs.CreateEmpty(m.fs, m.target)
}

// FlushAbandon keeps the removal of an abandoned store's other files before its
// meta file goes, since they would pass for a damaged store without it.
const FlushAbandon vfs.Flush = "files of an abandoned store"

// Abandon is Close for an Open that failed. If Claim found no store, it removes
// what has been made since, so that the path is as it was and raft-boltdb can
// still have it. The caller has closed the store's files.
//
// Where it fails or a crash interrupts it, the path holds an empty store.
func (h *Held) Abandon() error {
	var err error
	if h.isNew {
		err = h.removeStore()
	}
	if err := errors.Join(err, h.release()); err != nil {
		return err
	}
	return h.made.undo()
}

// removeStore takes the steps that create a store in reverse.
func (h *Held) removeStore() error {
	files, err := List(h.FS, h.path)
	if err != nil {
		return err
	}
	err = h.discard(files.Temporary...)
	if err != nil || !files.Any {
		return err
	}
	if err := meta.MarkUnready(h.FS, h.path); err != nil {
		return err
	}
	if err := h.discard(format.HistoryName, format.KeysName); err != nil {
		return err
	}
	if err := h.FS.SyncDir(h.path, FlushAbandon); err != nil {
		return err
	}
	return h.discard(format.MetaName)
}

func (h *Held) discard(names ...string) error {
	for _, name := range names {
		if err := vfs.Unlink(h.FS, filepath.Join(h.path, name)); err != nil {
			return err
		}
	}
	return nil
}
