package offline

import (
	"hash/maphash"

	"github.com/hashicorp/raft"
)

// digest sums up every field of a run of entries, and a set of stable keys, so that a copy is
// compared without a second reading of its source. Its seed is random, so two that differ have
// one chance in 2^64 of passing, whatever they hold. Digests of one seed compare with ==.
type digest struct {
	seed maphash.Seed
	// Both are sums, so parts can be added in any order. An entry's index fixes its place.
	entries, keys uint64
}

func (d *digest) addEntry(entry *raft.Log) {
	d.entries += maphash.Comparable(d.seed, [...]uint64{
		entry.Index, entry.Term, uint64(entry.Type),
		uint64(entry.AppendedAt.Unix()), uint64(entry.AppendedAt.Nanosecond()),
		d.sum(entry.Data), d.sum(entry.Extensions),
	})
}

func (d *digest) addKey(key string, value []byte) {
	d.keys += maphash.Comparable(d.seed, [...]uint64{maphash.String(d.seed, key), maphash.Bytes(d.seed, value)})
}

// sum tells nil from empty.
func (d *digest) sum(b []byte) uint64 {
	if b == nil {
		return 0
	}
	return maphash.Bytes(d.seed, b)
}
