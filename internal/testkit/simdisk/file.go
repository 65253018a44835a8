package simdisk

import (
	"io"
	"io/fs"
	"math/bits"
	"slices"
	"sync"
	"syscall"

	"github.com/lowtide/lowtide/internal/vfs"
)

// handle is what files, mappings and locks have in common.
type handle struct {
	disk   *Disk
	node   *node
	name   string
	closed bool
}

func (d *Disk) newHandle(n *node, name string) handle {
	d.handles++
	return handle{disk: d, node: n, name: name}
}

// close runs release once, even after a crash.
func (h *handle) close(release func()) error {
	h.disk.mu.Lock()
	defer h.disk.mu.Unlock()
	op := Op{Kind: "close", Name: h.name}
	if h.closed {
		return pathError(op, fs.ErrClosed)
	}
	h.closed = true
	h.disk.handles--
	release()
	if h.disk.crashed {
		return pathError(op, ErrCrashed)
	}
	return nil
}

// unref ends one use of a file.
func (d *Disk) unref(n *node) {
	n.refs--
	d.reclaim(n)
}

// reclaim frees a file's space once nothing can reach it.
func (d *Disk) reclaim(n *node) {
	if n.unlinked && n.refs == 0 {
		d.used -= space(n.cache.size)
	}
}

// grow lengthens a file to size, or as far towards it as there is room.
func (d *Disk) grow(n *node, size int64) error {
	old := n.cache.size
	if reached := min(size, space(old)+d.free()); reached > old {
		d.used += space(reached) - space(old)
		n.cache.size = reached
		n.sizes = append(n.sizes, reached)
	}
	if n.cache.size < size {
		return ErrFull
	}
	return nil
}

// file is a vfs.File. The two write modes differ only in their errors: both
// write to the one cache, as on Linux.
type file struct {
	handle
	mode vfs.Mode
}

// use is Disk.attempt on a file that must still be open.
func (f *file) use(op Op, act func() error, fail func(partial int)) error {
	op.Name = f.name
	return f.disk.attempt(op, func() error {
		switch {
		case f.closed:
			return fs.ErrClosed
		case f.mode&vfs.Write == 0 && (op.Kind == Write || op.Kind == Allocate):
			return syscall.EBADF
		case op.Offset < 0 || op.Length < 0:
			return syscall.EINVAL
		}
		return act()
	}, func(partial int) {
		if fail != nil && !f.closed && f.mode&vfs.Write != 0 && op.Offset >= 0 {
			fail(max(0, partial))
		}
	})
}

func (f *file) ReadAt(p []byte, off int64) (n int, err error) {
	err = f.use(Op{Kind: Read, Offset: off, Length: int64(len(p))}, func() error {
		n = f.node.within(len(p), off)
		f.node.cache.read(p[:n], off)
		return nil
	}, nil)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// within returns how many of length bytes at off lie inside the file.
func (n *node) within(length int, off int64) int {
	return int(max(0, min(int64(length), n.cache.size-off)))
}

func (f *file) WriteAt(p []byte, off int64) (n int, err error) {
	write := func(p []byte) error {
		if len(p) == 0 {
			return nil
		}
		full := f.disk.grow(f.node, off+int64(len(p)))
		n = f.node.within(len(p), off)
		f.node.write(p[:n], off)
		return full
	}
	faulted := false
	op := Op{Kind: Write, Name: f.name, Offset: off, Length: int64(len(p))}
	err = f.use(op, func() error { return write(p) }, func(partial int) {
		faulted = f.mode&vfs.Mapped != 0 && !f.disk.crashed && f.node.within(len(p), off) == len(p)
		_ = write(p[:min(partial, len(p))]) // the hook's error is the one to report
	})
	if faulted {
		return 0, pathError(op, vfs.ErrFault) // a signal says neither why nor how far the copy got
	}
	return n, err
}

func (f *file) Size() (size int64, err error) {
	err = f.use(Op{Kind: Size}, func() error {
		size = f.node.cache.size
		return nil
	}, nil)
	return size, err
}

// Allocate keeps the blocks that it got before it ran out, as ext4 does.
func (f *file) Allocate(size int64) error {
	return f.use(Op{Kind: Allocate, Length: size}, func() error { return f.disk.grow(f.node, size) }, nil)
}

func (f *file) Sync(why vfs.Flush) error {
	n := f.node
	return f.use(Op{Kind: Sync, Why: why}, func() error {
		if !f.disk.skips(why) {
			n.flush(len(n.writes))
			n.platter.size, n.sizes = n.cache.size, nil
		}
		if _, inside := f.disk.anchor.relative(f.name); inside && f.mode&vfs.Write != 0 && !f.disk.anchor.closed {
			return f.stillNamed()
		}
		return nil
	}, n.flush)
}

func (f *file) Warm(bool) error {
	return f.use(Op{Kind: Warm}, func() error { return nil }, nil)
}

func (f *file) Close() error { return f.close(func() { f.disk.unref(f.node) }) }

// mapping is a flat copy of a file that every write keeps up to date.
type mapping struct {
	handle
	data   []byte
	extent int // data is all zeros from here on
}

// buffers holds the zeroed memory of closed mappings, by the log of its size.
// Using a mapping after Close thus shows zeros or another file, as it might on
// a real machine.
var buffers [bits.UintSize + 1]sync.Pool

func newMapping(h handle) *mapping {
	cache := &h.node.cache
	size := int(cache.size)
	class := bits.Len(uint(max(size, 1) - 1))
	m := &mapping{handle: h, extent: min(size, len(cache.sectors)*SectorSize)}
	if old, ok := buffers[class].Get().(*[]byte); ok {
		m.data = (*old)[:size]
	} else {
		m.data = make([]byte, size, 1<<class)
	}
	cache.read(m.data[:m.extent], 0)
	return m
}

func (m *mapping) Bytes() []byte { return m.data[:len(m.data):len(m.data)] }

// window returns as much as is mapped of the n bytes at off, for the caller to change.
func (m *mapping) window(off int64, n int) []byte {
	if off >= int64(len(m.data)) {
		return nil
	}
	end := int(min(off+int64(n), int64(len(m.data))))
	m.extent = max(m.extent, end)
	return m.data[off:end]
}

func (m *mapping) Close() error {
	return m.close(func() {
		m.node.views = slices.DeleteFunc(m.node.views, func(view *mapping) bool { return view == m })
		m.disk.unref(m.node)
		data := m.data
		clear(data[:m.extent])
		buffers[bits.Len(uint(cap(data)-1))].Put(&data)
	})
}

// lock is a directory's lock.
type lock struct{ handle }

func (l *lock) Close() error {
	return l.close(func() { l.node.holders = max(0, l.node.holders-1) })
}
