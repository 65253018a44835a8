package boltfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
)

// Bolt's pages have no checksums and its cursor trusts them: damage makes it
// skip entries, which a log with gaps would hide, or loop for ever. Its own
// Tx.Check panics on a goroutine of its own. So the trees are checked here, before
// anything reads them.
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

	branchPage = 1
	leafPage   = 2
	bucketFlag = 1

	magic, version = 0xed0cdaed, 2

	maxDepth = 64
)

var native = binary.NativeEndian

// Summary describes a file.
type Summary struct {
	// First and Last bound the log, which has Entries entries.
	First, Last, Entries uint64
	// LogBytes is the size of the encoded entries, and Largest that of the largest.
	LogBytes, Largest int64
	// Foreign names the buckets that raft-boltdb did not make.
	Foreign []string

	logs, conf  bucket // empty in a file so new that it has no buckets
	transaction uint64 // the latest
}

// checker walks the trees of one file.
type checker struct {
	pages
	count       uint64 // of the pages
	transaction uint64
}

// tree is one walk, which meets keys in ascending order.
type tree struct {
	*checker
	visit func(key, value []byte, isBucket bool) error
	last  []byte // the latest key of a leaf
	bound []byte // the latest key of a branch
}

func check(data []byte) (Summary, error) {
	c, s := &checker{pages: pages{data: data}}, Summary{}
	root, err := c.readMeta()
	if err != nil {
		return s, err
	}
	s.transaction = c.transaction
	found := 0
	err = c.bucket(root, func(name, header []byte, isBucket bool) error {
		visit, into := s.addEntry, &s.logs
		switch {
		case !isBucket:
			return fmt.Errorf("%q is not a bucket", name)
		case string(name) == confBucket:
			visit, into = checkKey, &s.conf
		case string(name) != logsBucket:
			s.Foreign = append(s.Foreign, string(name))
			return nil
		}
		found++
		*into = bucket{c.pages, header}
		return c.bucket(header, visit)
	})
	if err == nil && found == 0 && slices.Equal(s.Foreign, []string{walStableBucket, walMetaBucket}) {
		return s, errWALMeta
	}
	// raft-boltdb makes both buckets in its first transaction.
	if err == nil && found != 2 && found+len(s.Foreign) > 0 {
		err = errors.New("it lacks a bucket that raft-boltdb makes, and may be another program's")
	}
	return s, err
}

func (s *Summary) addEntry(key, value []byte, isBucket bool) error {
	if isBucket || len(key) != 8 {
		return fmt.Errorf("what follows entry %d is no entry", s.Last)
	}
	s.Last = binary.BigEndian.Uint64(key)
	if s.Entries == 0 {
		s.First = s.Last
	}
	s.Entries++
	s.LogBytes += int64(len(value))
	s.Largest = max(s.Largest, int64(len(value)))
	return nil
}

func checkKey(key, _ []byte, isBucket bool) error {
	if isBucket {
		return fmt.Errorf("key %q is a bucket", key)
	}
	return nil
}

// readMeta returns the bucket of buckets. Bolt makes do with one of its two meta
// pages, but if the other was the newer, that silently undoes a vote or a batch.
func (c *checker) readMeta() (root []byte, err error) {
	var newest []byte
	for page := range uint64(2) {
		at := page*c.pageSize + headerSize
		if at+metaSize > uint64(len(c.data)) {
			return nil, errors.New("it is cut short")
		}
		meta, sum := c.data[at:at+metaSize], fnv.New64a()
		sum.Write(meta[:56])
		if sum.Sum64() != native.Uint64(meta[56:]) {
			return nil, fmt.Errorf("meta page %d fails its checksum", page)
		}
		if native.Uint32(meta) != magic || native.Uint32(meta[4:]) != version {
			return nil, fmt.Errorf("meta page %d is of an unknown format", page)
		}
		if newest == nil || native.Uint64(meta[48:]) > native.Uint64(newest[48:]) {
			newest = meta
		}
		c.pageSize, c.count = uint64(native.Uint32(newest[8:])), native.Uint64(newest[40:])
	}
	c.transaction = native.Uint64(newest[48:])
	return newest[16:][:bucketSize], nil
}

func (c *checker) bucket(header []byte, visit func(key, value []byte, isBucket bool) error) error {
	t := &tree{checker: c, visit: visit}
	if len(header) >= bucketSize && native.Uint64(header) != 0 {
		return t.page(native.Uint64(header), 0)
	}
	if len(header) < bucketSize+headerSize || native.Uint16(header[bucketSize+8:]) != leafPage {
		return errors.New("a bucket has no root")
	}
	return t.elements(0, header[bucketSize:], 0)
}

func (t *tree) page(id uint64, depth int) error {
	if id < 2 || id >= t.count || depth > maxDepth {
		return fmt.Errorf("a tree leads astray, to page %d", id)
	}
	start, size := id*t.pageSize, uint64(len(t.data))
	if start+headerSize > size {
		return errors.New("it is cut short")
	}
	end := start + (1+uint64(native.Uint32(t.data[start+12:])))*t.pageSize
	if native.Uint64(t.data[start:]) != id || end > size {
		return fmt.Errorf("page %d has a bad header or is cut short", id)
	}
	return t.elements(id, t.data[start:end], depth)
}

// elements relies on bolt's packing a zeroed page without slack, which makes a
// wrong count, position or size show.
func (t *tree) elements(id uint64, page []byte, depth int) error {
	kind, count := native.Uint16(page[8:]), uint64(native.Uint16(page[10:]))
	next := headerSize + count*elementSize
	if kind != leafPage && (kind != branchPage || count == 0) || next > uint64(len(page)) {
		return fmt.Errorf("page %d has a bad header", id)
	}
	for i := range count {
		at := headerSize + i*elementSize
		field := func(n uint64) uint64 { return uint64(native.Uint32(page[at+4*n:])) }
		position, keySize, valueSize := field(0), field(1), uint64(0)
		if kind == leafPage {
			position, keySize, valueSize = field(1), field(2), field(3)
		}
		end := next + keySize + valueSize
		if at+position != next || end > uint64(len(page)) {
			return fmt.Errorf("element %d of page %d is out of place", i, id)
		}
		key, value := page[next:next+keySize], page[next+keySize:end]
		next = end
		if bytes.Compare(key, t.last) <= 0 || bytes.Compare(key, t.bound) < 0 {
			return fmt.Errorf("element %d of page %d is out of order", i, id)
		}
		var err error
		if kind == leafPage {
			t.last, err = key, t.visit(key, value, field(0)&bucketFlag != 0)
		} else {
			t.bound = key
			err = t.page(native.Uint64(page[at+8:]), depth+1)
		}
		if err != nil {
			return err
		}
	}
	var zeros [elementSize]byte
	if rest := page[next:]; count == 0 && !bytes.HasPrefix(zeros[:], rest[:min(len(rest), elementSize)]) {
		return fmt.Errorf("page %d has lost its elements", id)
	}
	return nil
}
