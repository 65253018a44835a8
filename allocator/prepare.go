package allocator

import (
	"errors"
	"slices"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// fillStep is how many zeros are written and flushed at a time. An append that
// arrives meanwhile waits behind no more than this.
const fillStep = 1 << 20

// Want says that the writer will soon call Take. Unless a spare is there, the
// allocator makes one, but not for a writer that is in a hurry: its appends would
// queue behind the zeros, and it does better to write its own.
func (a *Allocator) Want() {
	a.mu.Lock()
	a.wanted = !a.sizer.hurried(a.config.Now())
	a.mu.Unlock()
	a.worker.Kick()
}

// Work warms the next spare, or makes one if it is wanted. Failures are only
// logged: Take manages without a spare.
func (a *Allocator) Work() {
	a.working.Lock()
	defer a.working.Unlock()
	var size int64
	f, ok := a.checkOut(func() int {
		next := slices.IndexFunc(a.spares, a.suitsLocked)
		if next < 0 && a.wanted && a.limits.Spares > 0 {
			size = a.sizer.size(a.limits.Size)
		}
		a.wanted = false
		if next < 0 || a.spares[next].Handle != nil {
			return -1
		}
		return next
	})
	var err error
	switch {
	case ok:
		f, err = a.open(f)
	case size > 0:
		f, err = a.makeSpare(size)
	default:
		return
	}
	if err != nil {
		a.checkIn()
		a.config.Logger.Debug("a spare segment was not made", "error", err)
		return
	}
	if err := f.Handle.Warm(a.config.Lock); err != nil {
		a.config.Logger.Warn("a spare segment could not be warmed", "error", err)
	}
	a.checkIn(f)
}

func (a *Allocator) makeSpare(size int64) (File, error) {
	f, err := a.create(size)
	if err != nil {
		return File{}, err
	}
	for at := int64(0); at < size && err == nil && !a.closed.Load(); at += fillStep {
		if a.hasSpare() {
			return a.unlessFailed(f, errNotNeeded)
		}
		err = vfs.Zero(f.Handle, at, min(at+fillStep, size))
		if err == nil {
			err = f.Handle.Sync(format.FlushFill)
		}
	}
	return a.unlessFailed(f, err)
}

var errNotNeeded = errors.New("a dead segment came back while it was being filled")

func (a *Allocator) hasSpare() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.ContainsFunc(a.spares, a.suitsLocked)
}

// create makes a file with a durable name and reserved blocks.
func (a *Allocator) create(size int64) (File, error) {
	a.mu.Lock()
	f := File{Number: a.last + 1, Size: size}
	a.last = max(a.last, f.Number)
	a.mu.Unlock()
	if f.Number == 0 {
		return File{}, errors.New("no file number is left: export the store and migrate it back")
	}
	var err error
	f.Handle, err = a.config.FS.Open(a.path(f.Number), vfs.Create|a.config.Mode)
	if err != nil {
		return File{}, err
	}
	err = f.Handle.Allocate(size)
	if err == nil {
		err = a.config.FS.SyncDir(a.config.Dir, format.FlushSegmentName)
	}
	return a.unlessFailed(f, err)
}

// open opens a spare unless it is open. It reserves the blocks again, since a
// file that was copied here may have holes.
func (a *Allocator) open(f File) (File, error) {
	if f.Handle != nil {
		return f, nil
	}
	var err error
	f.Handle, err = a.config.FS.Open(a.path(f.Number), a.config.Mode)
	if err == nil {
		err = f.Handle.Allocate(f.Size)
	}
	return a.unlessFailed(f, err)
}

// unlessFailed returns f, or else removes it and returns the failure that made it useless. If
// it will not go, it is kept in the list, for Trim to try again.
func (a *Allocator) unlessFailed(f File, failure error) (File, error) {
	if failure == nil {
		return f, nil
	}
	if a.remove(&f) != nil {
		a.mu.Lock()
		a.spares = append(a.spares, File{Number: f.Number, Size: f.Size, Residue: true, stuck: true})
		a.mu.Unlock()
	}
	return File{}, failure
}

func (a *Allocator) remove(f *File) error {
	defer a.removed.Store(true)
	return errors.Join(f.close(), vfs.Discard(a.config.FS, a.path(f.Number)))
}

func (f *File) close() error {
	handle := f.Handle
	f.Handle = nil
	if handle == nil {
		return nil
	}
	return handle.Close()
}
