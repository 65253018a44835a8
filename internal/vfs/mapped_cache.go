package vfs

import (
	"slices"
	"sync"
	"sync/atomic"
)

// maxMappedFiles keeps a store far below the kernel's limit on mappings, which on
// Linux is 65,530 for the whole process.
const maxMappedFiles = 256

// MapCache bounds the mappings of one store.
type MapCache struct {
	// Spare serves the reads of unmapped files while the process has no free descriptor.
	Spare Spare

	fs       FS
	maxBytes int64
	bytes    atomic.Int64

	mu     sync.Mutex
	mapped []*MappedFile // the next to consider dropping comes first
}

// NewMapCache returns a cache that maps at most maxBytes at a time.
func NewMapCache(fs FS, maxBytes int64) *MapCache { return &MapCache{fs: fs, maxBytes: maxBytes} }

// File returns a reader for the file with the given name and size. It does no I/O.
func (c *MapCache) File(name string, size int64) *MappedFile {
	return &MappedFile{cache: c, name: name, size: size, unit: pagedBlock}
}

// Index is File for a file of many small items, whose neighbours are soon wanted too.
func (c *MapCache) Index(name string, size int64) *MappedFile {
	return &MappedFile{cache: c, name: name, size: size, unit: 16 * pagedBlock}
}

// Bytes is the size of the files mapped now.
func (c *MapCache) Bytes() int64 { return c.bytes.Load() }

// admit makes room for f. A file that was read since the last look gets a
// second chance, and one that is being read is never dropped.
func (c *MapCache) admit(f *MappedFile) bool {
	if f.size > c.maxBytes {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for looks := 2 * len(c.mapped); len(c.mapped) >= maxMappedFiles || c.bytes.Load()+f.size > c.maxBytes; looks-- {
		if looks == 0 {
			return false
		}
		oldest := c.mapped[0]
		c.mapped = c.mapped[1:]
		if oldest.used.Swap(false) || !oldest.mu.TryLock() {
			c.mapped = append(c.mapped, oldest)
			continue
		}
		_ = oldest.unmapLocked() // fails only for an address that is not mapped
		oldest.mu.Unlock()
		c.bytes.Add(-oldest.size)
	}
	c.mapped = append(c.mapped, f)
	c.bytes.Add(f.size)
	return true
}

// forget takes an admitted file off the books.
func (c *MapCache) forget(f *MappedFile) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mapped = slices.DeleteFunc(c.mapped, func(other *MappedFile) bool { return other == f })
	c.bytes.Add(-f.size)
}
