package vfs

import (
	"errors"
	"io"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// ErrRetired reports a read of a file after its Close. The reader's view of the
// store is out of date.
var ErrRetired = errors.New("the file is no longer in use")

// MappedFile is a file that is mapped while it is being read.
type MappedFile struct {
	cache *MapCache
	name  string
	size  int64
	unit  int64       // how much is read from the disk at once
	used  atomic.Bool // read since the cache last looked for a mapping to drop
	// unwritten is how many bytes at the file's end are still to be written.
	unwritten atomic.Int64

	mu       pins
	mapping  Mapping
	data     []byte
	resident *residency // nil if every byte counts as in memory
	retired  bool
}

// Read fills p with the bytes at offset. It gives io.ErrUnexpectedEOF if the file ends before they do.
func (f *MappedFile) Read(p []byte, offset int64) error {
	source, pin, err := f.locate(offset, len(p))
	if err == nil {
		err = Guard(func() { copy(p, source) })
	}
	pin.RUnlock()
	return err
}

// Clone is Read into a new slice of n bytes, which must be at least one.
func (f *MappedFile) Clone(offset int64, n int) (copied []byte, err error) {
	source, pin, err := f.locate(offset, n)
	defer pin.RUnlock()
	if err != nil {
		return nil, err
	}
	err = Guard(func() {
		// Loading both ends first lets memory answer during the allocation, which
		// is not zeroed, since the compiler sees the copy.
		first, last := source[0], source[n-1]
		clone := make([]byte, len(source))
		copy(clone, source)
		clone[0], clone[n-1], copied = first, last, clone
	})
	return copied, err
}

// WrittenTo says that the file's contents end at offset for now, so that nothing beyond
// it is read ahead.
func (f *MappedFile) WrittenTo(offset int64) { f.unwritten.Store(f.size - offset) }

// locate returns the n bytes at offset. They are valid until the caller unlocks pin, which it
// does after an error too.
func (f *MappedFile) locate(offset int64, n int) (source []byte, pin *sync.RWMutex, err error) {
	pin = f.mu.pin()
	if f.mapping != nil {
		source, err = f.mappedLocked(offset, n)
		return source, pin, err
	}
	for wait := f.cache.Spare.Wait(); ; {
		pin.RUnlock()
		_ = f.Map(nil) // if the cause is more than a lack of address space, ReadAt meets it
		pin = f.mu.pin()
		source, err = f.anyhowLocked(offset, n)
		if !wait.Again(err) {
			return source, pin, err
		}
	}
}

func (f *MappedFile) mappedLocked(offset int64, n int) ([]byte, error) {
	if !f.used.Load() {
		f.used.Store(true)
	}
	to := offset + int64(n)
	if to > int64(len(f.data)) {
		return nil, io.ErrUnexpectedEOF
	}
	if n > 0 && f.resident != nil && !f.resident.has(offset, to) {
		if err := f.resident.load(offset, to, f.unit, f.size-f.unwritten.Load()); err != nil {
			return nil, err
		}
	}
	return f.data[offset:to], nil
}

// anyhowLocked makes a copy if the file is not mapped.
func (f *MappedFile) anyhowLocked(offset int64, n int) ([]byte, error) {
	switch {
	case f.retired:
		return nil, ErrRetired
	case f.mapping != nil:
		return f.mappedLocked(offset, n)
	case offset+int64(n) > f.size:
		return nil, io.ErrUnexpectedEOF
	}
	buf := make([]byte, n)
	return buf, ReadAt(f.cache.fs, f.name, buf, offset)
}

// Map maps the file now, if the cache has room, so that reading it needs no descriptor.
// Nor does Map, if it is given the file as it is open. After an error it can still be read.
func (f *MappedFile) Map(open File) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.mapping != nil || f.retired || !f.cache.admit(f) {
		return nil
	}
	mapping, err := mapOpen(f.cache.fs, f.name, open)
	if err != nil {
		f.cache.forget(f)
		return err
	}
	f.mapping, f.data, f.resident = mapping, mapping.Bytes(), newResidency(mapping)
	f.used.Store(true)
	return nil
}

// Close waits for the readers and unmaps the file, which may then be reused or
// removed. Later reads give ErrRetired.
func (f *MappedFile) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.retired = true
	if f.mapping == nil {
		return nil
	}
	f.cache.forget(f)
	return f.unmapLocked()
}

func (f *MappedFile) unmapLocked() error {
	mapping := f.mapping
	f.mapping, f.data, f.resident = nil, nil, nil
	return mapping.Close()
}

// ErrFault reports that the kernel could not supply a page of a mapping: the
// file was cut short, the disk failed, or it is full.
var ErrFault = errors.New("memory fault in a mapped file")

// Guard runs touch and turns a fault in a mapping into ErrFault.
func Guard(touch func()) (err error) {
	before, returned := debug.SetPanicOnFault(true), false
	defer func() {
		debug.SetPanicOnFault(before)
		if returned {
			return
		}
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = ErrFault
		default:
			panic(cause) // a bug in touch, not the disk's doing
		}
	}()
	touch()
	returned = true
	return nil
}
