package offline

import (
	"bytes"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
)

// batchBytes bounds a Build's memory: one batch is written while the next is read.
const batchBytes = 1 << 20

// batch is a copy of some entries and stable keys. Its memory is used again.
type batch struct {
	entries []batched
	keys    map[string][]byte
	bytes   []byte // what the entries and the values point into
	weight  int
}

// batched is an entry with the time to count it as stored at, and raft's commit index as of then.
type batched struct {
	raft.Log
	stored time.Time
	commit uint64
}

// clone keeps nil apart from empty.
func (b *batch) clone(p []byte) []byte {
	if len(p) == 0 || len(p) > cap(b.bytes)-len(b.bytes) {
		return bytes.Clone(p)
	}
	b.bytes = append(b.bytes, p...)
	return slices.Clip(b.bytes[len(b.bytes)-len(p):])
}

// batcher gathers the entries and keys of a source, and writes each batch on another goroutine.
type batcher struct {
	clock storedClock
	write func(*batch) error

	filling, full batch
	writing       sync.WaitGroup
	err           error  // of the last write, once that is done
	digest        digest // is summed here, since the writer is the busier of the two goroutines
}

func (b *batcher) addEntry(entry Entry, commit uint64) (err error) {
	own := batched{Log: *entry.Log, commit: commit}
	own.Data, own.Extensions = b.filling.clone(own.Data), b.filling.clone(own.Extensions)
	b.digest.addEntry(entry.Log)
	own.stored, err = b.clock.timeOf(entry)
	if err != nil {
		return err
	}
	b.filling.entries = append(b.filling.entries, own)
	b.filling.weight += weight(&own.Log)
	return b.passOn()
}

func (b *batcher) addKey(key string, value []byte) {
	if b.filling.keys == nil {
		b.filling.keys = map[string][]byte{}
	}
	b.filling.keys[key] = b.filling.clone(value)
	b.digest.addKey(key, value)
	b.filling.weight += format.ValueHeaderSize + len(key) + len(value)
}

// passOn starts to write the batch if it is full, and goes on in the memory of the one before.
func (b *batcher) passOn() error {
	if b.filling.weight < batchBytes {
		return nil
	}
	b.writing.Wait()
	if b.err != nil {
		return b.err
	}
	old := b.full
	clear(old.entries) // they may hold on to a huge one
	clear(old.keys)
	b.full = b.filling
	b.filling = batch{entries: old.entries[:0], keys: old.keys, bytes: slices.Grow(old.bytes[:0], batchBytes)}
	b.writing.Go(func() { b.err = b.write(&b.full) })
	return nil
}

// finish writes the rest.
func (b *batcher) finish() error {
	b.writing.Wait()
	if b.err != nil {
		return b.err
	}
	return b.write(&b.filling)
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
func weight(entry *raft.Log) int { return dataSize(entry) + 128 }
