package allocator

import (
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// GrowReserves makes both reserves at least need bytes, with every block
// written. One of them may hold the active segment. Calls that concern reserves
// are made one at a time.
//
// The first call flushes them even if they are large enough: a writer that
// crashed may have left their length only in the cache.
func (a *Allocator) GrowReserves(need int64) error {
	for _, number := range []format.FileNumber{format.FirstReserve, format.SecondReserve} {
		if _, err := a.growReserve(number, need, !a.reservesFlushed); err != nil {
			return err
		}
	}
	a.reservesFlushed = true
	return nil
}

// TakeReserve hands out the reserve that is not active, with at least need bytes.
func (a *Allocator) TakeReserve(active format.FileNumber, need int64) (File, error) {
	f := File{Number: format.FirstReserve}
	if active == format.FirstReserve {
		f.Number = format.SecondReserve
	}
	var err error
	f.Size, err = a.growReserve(f.Number, need, false)
	if err != nil {
		return File{}, err
	}
	f.Handle, err = a.config.FS.Open(a.path(f.Number), vfs.Write)
	return f, err
}

func (a *Allocator) growReserve(number format.FileNumber, need int64, flush bool) (size int64, err error) {
	recorded := &a.reserves[number-format.FirstReserve]
	old := *recorded // only this goroutine changes it
	if old >= need && !flush {
		return old, nil
	}
	var file vfs.File
	if old == 0 {
		file, err = vfs.Recreate(a.config.FS, a.path(number))
	} else {
		file, err = a.config.FS.Open(a.path(number), vfs.Write)
	}
	if err != nil {
		return 0, err
	}
	defer file.Close()
	size = old
	if old < need {
		size = format.RoundUp(need+need/8, format.BlockSize)
	}
	if err := file.Allocate(size); err != nil {
		return 0, err
	}
	if err := vfs.Zero(file, old, size); err != nil {
		return 0, err
	}
	// A failure here may have cost the active segment its unflushed frames.
	if err := file.Sync(format.FlushReserve); err != nil {
		return 0, errs.Failed(err)
	}
	if old == 0 {
		if err := a.config.FS.SyncDir(a.config.Dir, format.FlushReserveName); err != nil {
			return 0, err
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	*recorded = size
	return size, nil
}
