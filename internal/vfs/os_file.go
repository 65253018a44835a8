package vfs

import (
	"errors"
	"os"
	"runtime"
	"sync/atomic"
)

// osFile is a File on the real file system.
type osFile struct {
	file      *os.File
	dir       *handle  // nil unless the file must keep its name in it
	named     identity // what the name led to when the file was opened
	mapWrites bool
	eager     bool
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
	if f.eager {
		return f.writeEagerly(p, off)
	}
	n, err := f.file.WriteAt(p, off)
	return n, classify(err)
}

// writeEagerly starts each part of a large write on its way to the disk while it
// copies the next.
func (f *osFile) writeEagerly(p []byte, off int64) (written int, err error) {
	const part = 256 << 10
	for len(p)-written > part+part/2 {
		at := off + int64(written)
		n, err := f.file.WriteAt(p[written:][:part-at%part], at)
		written += n
		if err != nil {
			return written, classify(err)
		}
		startFlush(f.file, at, int64(n))
	}
	n, err := f.file.WriteAt(p[written:], off+int64(written))
	return written + n, classify(err)
}

// mapped maps the file on first use. It returns nothing where the file cannot
// be mapped, and system calls do the work instead.
func (f *osFile) mapped() osMapping {
	if !f.tried && coherentMappings {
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
	if err := allocate(f.file, old, size); !lacks(err) {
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
	overlaps := flushing.Add(1) > 1
	defer flushing.Add(-1)
	// Other work is done while the disk writes, when it costs nothing.
	startFlush(f.file, 0, 0)
	makeWay(overlaps)
	gone := f.checkName()
	if err := flush(f.file, written); err != nil {
		return pathError("flush", f.file.Name(), err)
	}
	return gone
}

// checkName costs one system call while all is well. It asks for the name and not
// for the count of links, which a backup by hard links keeps above zero, and
// which NFS keeps at one by renaming the file.
func (f *osFile) checkName() error {
	if f.dir == nil {
		return nil
	}
	if id, err := f.dir.identify(f.file.Name()); err == nil && id == f.named {
		return nil
	}
	// A file system may have renumbered the file, or refused the question.
	if err := f.dir.stillNames(f.file); errors.Is(err, ErrGone) {
		return err
	}
	return nil
}

// flushing counts the flushes in progress in this process. crowded counts down
// from the last time that two overlapped.
var flushing, crowded atomic.Int32

// makeWay yields while flushes overlap. A goroutine in a system call keeps its
// processor until the runtime notices, so a few stores can stall every goroutine
// that would add to their next batches. A flush that has the process to itself does
// not yield, since that costs a tenth of its time.
func makeWay(overlaps bool) {
	const memory = 16
	if overlaps {
		crowded.Store(memory)
	}
	if crowded.Load() > 0 {
		crowded.Add(-1)
		runtime.Gosched()
	}
}

func (f *osFile) Warm(lock bool) error {
	err := cache(f.file)
	if !lock && !f.mapWrites {
		return err
	}
	view := f.mapped()
	if lock && len(view) > 0 {
		err = errors.Join(err, pathError("mlock", f.file.Name(), mlock(view)))
	}
	return err
}

func (f *osFile) unmap() error {
	view := f.view.Swap(nil)
	if view != nil {
		return view.Close()
	}
	return nil
}

func (f *osFile) Close() error { return errors.Join(f.unmap(), closeFile(f.file)) }
