package boltfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"sort"
)

// Bolt's pages have no checksums and its cursor trusts them: damage makes it
// skip entries, which a log with gaps would hide, or loop for ever. Its own
// Tx.Check panics on a goroutine of its own. So a walk here checks all that it reads.
//
//	page:    id 8, type 2, count 2, overflow 4, count elements, their keys and values
//	branch:  position 4, key size 4, child 8
//	leaf:    flags 4, position 4, key size 4, value size 4
//	meta:    magic 4, version 4, page size 4, flags 4, bucket 16, free list 8, pages 8, transaction 8, FNV-1a 8
//	bucket:  root 8, sequence 8, and with root 0 a page
const (
	headerSize  = 16
	elementSize = 16
	bucketSize  = 16
	metaSize    = 64

	branchPage, leafPage, freeListPage = 0x01, 0x02, 0x10
	bucketFlag                         = 1

	magic, version = 0xed0cdaed, 2

	maxDepth = 64
)

var native = binary.NativeEndian

// damage is what is wrong with a file, as opposed to an error of whoever visits it.
type damage struct{ error }

func damagef(format string, args ...any) error { return damage{fmt.Errorf(format, args...)} }

// errEnough is what a visit returns to end a walk without an error.
var errEnough = errors.New("enough")

// database is a file as of its latest transaction.
type database struct {
	data                         []byte
	pageSize, pages, transaction uint64
	// buckets has the header of each.
	buckets map[string][]byte
}

// readDatabase reads the meta pages and finds the buckets. Bolt makes do with one of its two meta
// pages, but if the other was the newer, that silently undoes a vote or a batch.
func readDatabase(data []byte) (*database, error) {
	db := &database{data: data, buckets: map[string][]byte{}}
	var root []byte
	for page := range uint64(2) {
		at := page*db.pageSize + headerSize
		if at+metaSize > uint64(len(data)) {
			return nil, damagef("it is cut short")
		}
		meta, sum := data[at:at+metaSize], fnv.New64a()
		sum.Write(meta[:56])
		transaction := native.Uint64(meta[48:])
		switch {
		case sum.Sum64() != native.Uint64(meta[56:]):
			return nil, damagef("meta page %d fails its checksum", page)
		case native.Uint32(meta) != magic || native.Uint32(meta[4:]) != version:
			return nil, damagef("meta page %d is of an unknown format", page)
		case root == nil || transaction > db.transaction:
			db.pageSize, db.pages, db.transaction = uint64(native.Uint32(meta[8:])), native.Uint64(meta[40:]), transaction
			root = meta[16:][:bucketSize]
		}
	}
	w := walk{database: db, ofBuckets: true, visit: func(name, header []byte) error {
		db.buckets[string(name)] = header
		return nil
	}}
	return db, w.bucket(root)
}

// each visits a bucket's keys from one on, in order. What it gives lies in the file's bytes.
// A bucket that the file lacks is empty.
func (db *database) each(bucket string, from []byte, visit func(key, value []byte) error) error {
	header, found := db.buckets[bucket]
	if !found {
		return nil
	}
	w := walk{database: db, from: from, visit: visit}
	if err := w.bucket(header); !errors.Is(err, errEnough) {
		return err
	}
	return nil
}

// get returns a copy of a value, or nil if the bucket does not have key.
func (db *database) get(bucket string, key []byte) (own []byte, err error) {
	err = db.each(bucket, key, func(found, value []byte) error {
		if bytes.Equal(found, key) {
			own = bytes.Clone(value)
		}
		return errEnough
	})
	return own, err
}

// walk is one pass through a tree, which meets keys in ascending order.
type walk struct {
	*database
	from      []byte // nil once it has been reached
	ofBuckets bool
	visit     func(key, value []byte) error
	last      []byte // the latest key of a leaf
	bound     []byte // the latest key of a branch
}

func (w *walk) bucket(header []byte) error {
	if len(header) >= bucketSize && native.Uint64(header) != 0 {
		return w.page(native.Uint64(header), 0)
	}
	if len(header) < bucketSize+headerSize || page(header[bucketSize:]).kind() != leafPage {
		return damagef("a bucket has no root")
	}
	return w.elements(0, header[bucketSize:], 0)
}

func (w *walk) page(id uint64, depth int) error {
	if id < 2 || id >= w.pages || depth > maxDepth {
		return damagef("a tree leads astray, to page %d", id)
	}
	start, size := id*w.pageSize, uint64(len(w.data))
	if start+headerSize > size {
		return damagef("it is cut short")
	}
	end := start + (1+uint64(native.Uint32(w.data[start+12:])))*w.pageSize
	if native.Uint64(w.data[start:]) != id || end > size {
		return damagef("page %d has a bad header or is cut short", id)
	}
	return w.elements(id, w.data[start:end], depth)
}

// elements relies on bolt's packing a zeroed page without slack, which makes a
// wrong count, position or size show.
func (w *walk) elements(id uint64, p page, depth int) error {
	count, first := int(native.Uint16(p[10:])), 0
	next := headerSize + count*elementSize
	if p.kind() != leafPage && (p.kind() != branchPage || count == 0) || next > len(p) {
		return damagef("page %d has a bad header", id)
	}
	if count == 0 && len(bytes.Trim(p[next:min(len(p), next+elementSize)], "\x00")) > 0 {
		return damagef("page %d has lost its elements", id)
	}
	if w.from != nil {
		first = p.search(count, w.from)
	}
	for i := first; i < count; i++ {
		start, key, value := p.element(i)
		if start == 0 || start != next && (i > first || i == 0) {
			return damagef("element %d of page %d is out of place", i, id)
		}
		next = start + len(key) + len(value)
		var err error
		fields := p[headerSize+i*elementSize:]
		switch {
		case bytes.Compare(key, w.last) <= 0 || bytes.Compare(key, w.bound) < 0:
			err = damagef("element %d of page %d is out of order", i, id)
		case p.kind() == branchPage:
			w.bound = key
			err = w.page(native.Uint64(fields[8:]), depth+1)
		case w.ofBuckets != (native.Uint32(fields)&bucketFlag != 0):
			err = damagef("%q is a bucket among keys, or a key among buckets", key)
		default:
			w.last, w.from = key, nil
			err = w.visit(key, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// page runs from a page's header to its end.
type page []byte

func (p page) kind() uint16 { return native.Uint16(p[8:]) }

// element returns an element's key and value, and where they start. That is zero if they leave the page.
func (p page) element(i int) (start int, key, value []byte) {
	at := headerSize + i*elementSize
	fields, valueSize := p[at:], uint64(0)
	if p.kind() == leafPage {
		fields, valueSize = p[at+4:], uint64(native.Uint32(p[at+12:]))
	}
	from := uint64(at) + uint64(native.Uint32(fields))
	middle := from + uint64(native.Uint32(fields[4:]))
	if middle+valueSize > uint64(len(p)) {
		return 0, nil, nil
	}
	return int(from), p[from:middle], p[middle : middle+valueSize]
}

// search returns the first element that may have keys from one on.
func (p page) search(count int, from []byte) int {
	i := sort.Search(count, func(i int) bool {
		_, key, _ := p.element(i)
		return bytes.Compare(key, from) >= 0
	})
	if p.kind() == branchPage {
		return max(0, i-1) // a branch's key is the least that its child can have
	}
	return i
}
