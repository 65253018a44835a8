package simdisk

import (
	"bytes"
	"slices"
)

// node is a file or a directory.
type node struct {
	// A file's bytes. The cache is the platter plus the unflushed writes, plus
	// whatever a failed flush stranded there.
	cache, platter image
	writes         []sectorWrite // unflushed, oldest first
	sizes          []int64       // unflushed, oldest first

	// A directory's names, in the same three forms. They are nil in a file.
	names, durable map[string]*node
	changes        []change

	// What ends with the process.
	refs     int // handles and mappings
	views    []*mapping
	holders  int // of the lock; -1 is one exclusive holder
	unlinked bool
}

func newDir() *node { return &node{names: map[string]*node{}, durable: map[string]*node{}} }

func (n *node) isDir() bool { return n.names != nil }

// sector never changes once it is in an image, so images share it. Nil is all
// zeros.
type sector [SectorSize]byte

var zeroSector sector

func (s *sector) bytes() []byte {
	if s == nil {
		return zeroSector[:]
	}
	return s[:]
}

type sectorWrite struct {
	index int
	data  *sector
}

// image is one version of a file's bytes.
type image struct {
	size    int64
	sectors []*sector // may stop short of size
	shared  bool      // another image has the same slice
}

func (m *image) share() image {
	m.shared = true
	return *m
}

func (m *image) get(i int) *sector {
	if i >= len(m.sectors) {
		return nil
	}
	return m.sectors[i]
}

func (m *image) set(i int, s *sector) {
	if m.get(i) == s {
		return
	}
	if m.shared {
		m.sectors, m.shared = slices.Clone(m.sectors), false
	}
	if short := i + 1 - len(m.sectors); short > 0 {
		m.sectors = append(m.sectors, make([]*sector, short)...)
	}
	m.sectors[i] = s
}

// read fills p from off on, with zeros past the end.
func (m *image) read(p []byte, off int64) {
	for len(p) > 0 {
		n := copy(p, m.get(int(off / SectorSize)).bytes()[off%SectorSize:])
		p, off = p[n:], off+int64(n)
	}
}

// write stores p at off, and reports each sector that it touches.
func (m *image) write(p []byte, off int64, touched func(i int, s *sector)) {
	for len(p) > 0 {
		i, at := int(off/SectorSize), int(off%SectorSize)
		n := min(len(p), SectorSize-at)
		s := m.get(i)
		if old := s.bytes(); !bytes.Equal(old[at:at+n], p[:n]) {
			s = new(sector)
			copy(s[:], old)
			copy(s[at:], p[:n])
			if *s == zeroSector {
				s = nil
			}
			m.set(i, s)
		}
		touched(i, s)
		p, off = p[n:], off+int64(n)
	}
}

// resize sets the length, and forgets any bytes beyond it.
func (m *image) resize(size int64) {
	m.size = size
	if end := int64(len(m.sectors)) * SectorSize; end > size {
		m.write(make([]byte, end-size), size, func(int, *sector) {})
	}
}

// write changes the cache and every mapping, and leaves the sectors dirty.
func (n *node) write(p []byte, off int64) {
	n.cache.write(p, off, func(i int, s *sector) {
		// Zeros where no version ever had anything else are most of what is
		// written, and no crash can tell whether they arrived.
		if i < len(n.cache.sectors) || i < len(n.platter.sectors) {
			n.writes = append(n.writes, sectorWrite{i, s})
		}
	})
	n.show(p, off)
}

// show copies p into the mappings.
func (n *node) show(p []byte, off int64) {
	for _, view := range n.views {
		copy(view.window(off, len(p)), p)
	}
}

// flush moves the first count unflushed writes to the platter, and marks all
// of them clean, as Linux does whether or not the disk took them.
func (n *node) flush(count int) {
	for _, w := range n.writes[:min(count, len(n.writes))] {
		n.platter.set(w.index, w.data)
	}
	n.writes = nil
}

// evict drops the clean sectors from the cache, so they are read again.
func (n *node) evict() {
	old := n.cache
	n.cache = n.platter.share()
	n.cache.size = old.size
	for _, w := range n.writes {
		n.cache.set(w.index, w.data)
	}
	for i := range max(len(old.sectors), len(n.cache.sectors)) {
		if s := n.cache.get(i); s != old.get(i) {
			n.show(s.bytes(), int64(i)*SectorSize)
		}
	}
}

// space is what a file of that size takes on the disk. No file is sparse.
func space(size int64) int64 { return (size + BlockSize - 1) / BlockSize * BlockSize }
