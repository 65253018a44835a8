package mapping

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lowtide/lowtide/internal/vfs"
)

// maxFiles keeps a store far below the kernel's limit on mappings, which on
// Linux is 65,530 for the whole process.
const maxFiles = 256

// Cache bounds the mappings of one store.
type Cache struct {
	// Spare serves the reads of unmapped files while the process has no free descriptor.
	Spare vfs.Spare

	fs       vfs.FS
	maxBytes int64
	bytes    atomic.Int64

	mu     sync.Mutex
	mapped []*File // the next to consider dropping comes first
}

// NewCache returns a cache that maps at most maxBytes at a time.
func NewCache(fs vfs.FS, maxBytes int64) *Cache { return &Cache{fs: fs, maxBytes: maxBytes} }

// File returns a reader for the file with the given name and size. It does no I/O.
func (c *Cache) File(name string, size int64) *File {
	return &File{cache: c, name: name, size: size, unit: vfs.PagedBlock}
}

// Index is File for a file of many small items, whose neighbours are soon wanted too.
func (c *Cache) Index(name string, size int64) *File {
	return &File{cache: c, name: name, size: size, unit: 16 * vfs.PagedBlock}
}

// Bytes is the size of the files mapped now.
func (c *Cache) Bytes() int64 { return c.bytes.Load() }

// admit makes room for f. A file that was read since the last look gets a
// second chance, and one that is being read is never dropped.
func (c *Cache) admit(f *File) bool {
	if f.size > c.maxBytes {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for looks := 2 * len(c.mapped); len(c.mapped) >= maxFiles || c.bytes.Load()+f.size > c.maxBytes; looks-- {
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
func (c *Cache) forget(f *File) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mapped = slices.DeleteFunc(c.mapped, func(other *File) bool { return other == f })
	c.bytes.Add(-f.size)
}
