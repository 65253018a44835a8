package offline

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"unsafe"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/format"
)

// digest sums up every field of some entries and stable keys, so that a copy is compared without a
// second reading of its source. It is a sum, so parts can be added in any order: an entry's index
// fixes its place. The seed is random, so two that differ have one chance in 2^64 of passing.
type digest uint64

var seed = maphash.MakeSeed()

func (d *digest) addEntry(entry *raft.Log) {
	*d += digest(maphash.Comparable(seed, [...]uint64{
		entry.Index, entry.Term, uint64(entry.Type),
		uint64(entry.AppendedAt.Unix()), uint64(entry.AppendedAt.Nanosecond()),
		hashOf(entry.Data), hashOf(entry.Extensions),
	}))
}

func (d *digest) addKey(key string, value []byte) {
	*d += digest(maphash.Comparable(seed, [...]uint64{maphash.String(seed, key), hashOfBytes(value)}))
}

func (d *digest) addBatch(b *batch) {
	for i := range b.entries {
		d.addEntry(&b.entries[i].Log)
	}
	for key, value := range b.keys {
		d.addKey(key, value)
	}
}

// hashOf tells nil from empty.
func hashOf(b []byte) uint64 {
	if b == nil {
		return 0
	}
	return hashOfBytes(b)
}

// hashOfBytes is several times as fast as maphash.Bytes, which takes 128 bytes at a time. The string is not kept.
func hashOfBytes(b []byte) uint64 {
	return maphash.Comparable(seed, unsafe.String(unsafe.SliceData(b), len(b)))
}

// size counts entries and keys, their bytes, and the bytes of the largest entry.
type size struct{ items, bytes, largest int64 }

func (s *size) add(more size) {
	*s = size{s.items + more.items, s.bytes + more.bytes, max(s.largest, more.largest)}
}

// tally is what a reading of a store has found.
type tally struct {
	size
	digest      digest
	terms       termRuns
	memberships []*raft.Log
	keys        int
	term        uint64 // among the keys
}

// tally reads all of s, and tells progress the number of entries so far about once a megabyte.
// It reads the two halves of the log at once if s is a store or a bolt file.
func (s *Source) tally(ctx context.Context, progress func(done uint64)) (found tally, err error) {
	var upper tally
	var upperErr error
	var reading sync.WaitGroup
	defer reading.Wait() // also if progress panics
	lower := WholeLog
	if s.Format == StoreFormat || s.Format == BoltFormat {
		lower.Last = s.Bounds.First + (s.Bounds.Last-s.Bounds.First)/2
		rest := Range{First: lower.Last + 1, Last: Unknown}
		reading.Go(func() { upper, upperErr = s.tallyEntries(ctx, rest, func(uint64) {}) })
	}
	found, err = s.tallyEntries(ctx, lower, progress)
	reading.Wait()
	if err := cmp.Or(err, upperErr); err != nil {
		return found, err
	}
	found.join(upper)
	progress(uint64(found.items))
	err = s.eachKey(found.addKey)
	return found, cmp.Or(err, ctx.Err())
}

func (s *Source) tallyEntries(ctx context.Context, within Range, progress func(done uint64)) (found tally, err error) {
	unreported := 0
	err = s.walk(within, func(entry Entry) error {
		found.addEntry(entry)
		unreported += weight(entry.Log)
		if unreported < batchBytes {
			return nil
		}
		unreported = 0
		progress(uint64(found.items))
		return ctx.Err()
	})
	return found, err
}

func (t *tally) addEntry(entry Entry) {
	bytes := int64(dataSize(entry.Log))
	t.add(size{1, bytes, bytes})
	t.digest.addEntry(entry.Log)
	t.terms.add(entry)
	if _, ok := confdb.Membership(entry.Log); ok {
		t.memberships = append(t.memberships, &raft.Log{Index: entry.Index, Type: entry.Type, Data: slices.Clone(entry.Data)})
	}
}

// join adds the tally of the entries that follow.
func (t *tally) join(next tally) {
	t.add(next.size)
	t.digest += next.digest
	t.terms, t.memberships = append(t.terms, next.terms...), append(t.memberships, next.memberships...)
}

func (t *tally) addKey(key string, value []byte) error {
	t.digest.addKey(key, value)
	return t.countKey(key, value)
}

// countKey is addKey without the digest, which would touch all of a value.
func (t *tally) countKey(key string, value []byte) error {
	const copies = 2 // bolt's branch pages repeat keys
	t.add(size{items: copies, bytes: copies * int64(len(key)+len(value))})
	t.keys++
	if key == format.TermKey {
		t.term = format.Number(value)
	}
	return nil
}
