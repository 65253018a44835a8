package offline

import (
	"bytes"
	"cmp"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// A Source is pulled from in batches, and not entry by entry. What a walk visits may lie in a bolt file's
// mapping, where a fault becomes an error, and Go lets no iterator recover from one in its caller's loop.

// These bound a Build's memory.
const (
	batchBytes    = 1 << 20
	keyBatchBytes = 4 << 20 // each costs a store two flushes
	batchKeys     = 4096    // which take longer to store than those flushes
	itemBytes     = 128     // about what an entry or a key takes in memory, besides its bytes
)

// batch is a copy of some entries and stable keys.
type batch struct {
	entries []batched
	keys    map[string][]byte
	// commit is the most that raft's commit index can be, as of these entries.
	commit uint64

	bytes  []byte // what the entries and the values point into
	weight int
}

// batched is an entry with the time to count it as stored at.
type batched struct {
	raft.Log
	stored time.Time
}

// batches yields the entries within a range, up to the point of until, and then the stable keys.
// It stops at damage. Each batch is the caller's, who may release it.
func (s *Source) batches(within Range, until Target) iter.Seq2[*batch, error] {
	return func(yield func(*batch, error) bool) {
		filling := new(batch)
		yieldIfFull := func(limit int) error {
			if filling.weight < limit && len(filling.keys) < batchKeys {
				return nil
			}
			used := min(filling.weight-itemBytes*(len(filling.entries)+len(filling.keys)), limit)
			if !yield(filling, nil) {
				return errLoopLeft
			}
			filling = released.Get().(*batch)
			filling.bytes = slices.Grow(filling.bytes, used) // the next is likely to be like it
			return nil
		}
		clock := storedClock{src: s}
		err := s.walk(within, func(entry Entry) error {
			stored, err := clock.timeOf(entry)
			if err != nil || until.passes(entry.Log, stored) {
				return cmp.Or(err, ErrEnough)
			}
			filling.addEntry(entry.Log, stored)
			return yieldIfFull(batchBytes)
		})
		if err == nil {
			err = s.eachKey(func(key string, value []byte) error {
				filling.addKey(key, value)
				return yieldIfFull(keyBatchBytes)
			})
		}
		if !errors.Is(err, errLoopLeft) {
			yield(filling, err)
		}
	}
}

var errLoopLeft = errors.New("the loop wants no more batches")

var released = sync.Pool{New: func() any { return new(batch) }}

// release lets a later batch use the memory.
func (b *batch) release() {
	clear(b.entries) // they may hold on to a huge one
	clear(b.keys)
	b.entries, b.bytes, b.weight = b.entries[:0], b.bytes[:0], 0
	released.Put(b)
}

func (b *batch) addEntry(entry *raft.Log, stored time.Time) {
	own := batched{*entry, stored}
	own.Data, own.Extensions = b.clone(own.Data), b.clone(own.Extensions)
	b.entries = append(b.entries, own)
	b.weight += weight(entry)
}

func (b *batch) addKey(key string, value []byte) {
	if b.keys == nil {
		b.keys = map[string][]byte{}
	}
	b.keys[key] = b.clone(value)
	b.weight += itemBytes + len(key) + len(value)
}

// clone keeps nil apart from empty.
func (b *batch) clone(p []byte) []byte {
	if len(p) == 0 || len(p) > cap(b.bytes)-len(b.bytes) {
		return bytes.Clone(p)
	}
	b.bytes = append(b.bytes, p...)
	return slices.Clip(b.bytes[len(b.bytes)-len(p):])
}

// storedClock gives a time to each entry of a copy, in order.
type storedClock struct {
	src *Source
	// index and at are those of the nearest entry with a time that a look ahead has found.
	index uint64
	at    time.Time
}

// timeOf returns when an entry counts as stored. One without a time, from an old raft or from
// bootstrapping, is no younger than the next entry that has one, and takes that time, or else now.
func (c *storedClock) timeOf(entry Entry) (time.Time, error) {
	if !entry.Stored.IsZero() {
		return entry.Stored, nil
	}
	if !c.at.IsZero() && c.index >= entry.Index {
		return c.at, nil
	}
	c.index, c.at = Unknown, time.Now()
	err := c.src.walk(Range{First: entry.Index, Last: Unknown}, func(next Entry) error {
		if next.Stored.IsZero() {
			return nil
		}
		c.index, c.at = next.Index, next.Stored
		return ErrEnough
	})
	return c.at, err
}

func dataSize(entry *raft.Log) int { return len(entry.Data) + len(entry.Extensions) }

// weight is about what an entry takes in memory.
func weight(entry *raft.Log) int { return dataSize(entry) + itemBytes }
