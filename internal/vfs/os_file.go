package vfs

import (
	"errors"
	"os"
	"sync/atomic"
)

// osFile is a File on the real file system.
type osFile struct {
	file      *os.File
	mapWrites bool
	tried     bool                      // a mapping was attempted
	view      atomic.Pointer[osMapping] // atomic because Sync runs beside WriteAt
}

func (f *osFile) ReadAt(p []byte, off int64) (int, error) { return f.file.ReadAt(p, off) }

func (f *osFile) WriteAt(p []byte, off int64) (int, error) {
	if f.mapWrites {
		if view := f.mapped(); off >= 0 && off+int64(len(p)) <= int64(len(view)) {
			if err := Guard(func() { copy(view[off:], p) }); err != nil {
				return 0, pathError("write", f.file.Name(), err)
			}
			return len(p), nil
		}
	}
	n, err := f.file.WriteAt(p, off)
	return n, classify(err)
}

// mapped maps the file on first use. It returns nothing where the file cannot
// be mapped, and system calls do the work instead.
func (f *osFile) mapped() osMapping {
	if !f.tried {
		f.tried = true
		if view, err := mapWhole(f.file, f.mapWrites); err == nil {
			f.view.Store(&view)
		}
	}
	if view := f.view.Load(); view != nil {
		return *view
	}
	return nil
}

func (f *osFile) Size() (int64, error) {
	info, err := f.file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f *osFile) Allocate(size int64) error {
	old, err := f.Size()
	if err != nil {
		return err
	}
	if err := allocate(f.file, old, size); !errors.Is(err, errors.ErrUnsupported) {
		return pathError("allocate", f.file.Name(), err)
	}
	// A file system that cannot reserve blocks gives them out on a write.
	return Zero(&osFile{file: f.file}, old, size)
}

func (f *osFile) Sync(Flush) error {
	var written osMapping
	if view := f.view.Load(); view != nil && f.mapWrites {
		written = *view
	}
	return pathError("flush", f.file.Name(), flush(f.file, written))
}

func (f *osFile) Warm(lock bool) error {
	view := f.mapped()
	if len(view) == 0 {
		return nil
	}
	err := pathError("madvise", f.file.Name(), prefetch(view))
	switch {
	case lock:
		return errors.Join(err, pathError("mlock", f.file.Name(), mlock(view)))
	case f.mapWrites:
		return err
	}
	// The pages stay in the cache, and system calls need no mapping.
	f.tried = false
	return errors.Join(err, f.unmap())
}

func (f *osFile) unmap() error {
	if view := f.view.Swap(nil); view != nil {
		return view.Close()
	}
	return nil
}

func (f *osFile) Close() error { return errors.Join(f.unmap(), f.file.Close()) }
