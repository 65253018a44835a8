package offline

import (
	"hash/maphash"
	"slices"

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
	*d += digest(maphash.Comparable(seed, [...]uint64{maphash.String(seed, key), maphash.Bytes(seed, value)}))
}

// hashOf tells nil from empty.
func hashOf(b []byte) uint64 {
	if b == nil {
		return 0
	}
	return maphash.Bytes(seed, b)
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

func (t *tally) addEntry(entry Entry) error {
	bytes := int64(dataSize(entry.Log))
	t.add(size{1, bytes, bytes})
	t.digest.addEntry(entry.Log)
	t.terms.add(entry)
	if _, ok := confdb.Membership(entry.Log); ok {
		t.memberships = append(t.memberships, &raft.Log{Index: entry.Index, Type: entry.Type, Data: slices.Clone(entry.Data)})
	}
	return nil
}

// join adds the tally of the entries that follow.
func (t *tally) join(next tally) {
	t.add(next.size)
	t.digest += next.digest
	t.terms, t.memberships = append(t.terms, next.terms...), append(t.memberships, next.memberships...)
}

func (t *tally) addKey(key string, value []byte) error {
	const copies = 2 // bolt's branch pages repeat keys
	t.add(size{items: copies, bytes: copies * int64(len(key)+len(value))})
	t.digest.addKey(key, value)
	t.keys++
	if key == format.TermKey {
		t.term = format.Number(value)
	}
	return nil
}
