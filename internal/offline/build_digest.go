package offline

import (
	"encoding/binary"
	"hash/maphash"

	"github.com/hashicorp/raft"
)

// digest sums up every field of a run of entries, and a set of stable keys, so that the copy is compared
// without a second reading of the source. Its seed is random, so two runs that
// differ have one chance in 2^64 of passing, whatever they hold.
type digest struct {
	entries maphash.Hash
	keys    uint64 // a sum, since their order does not count
}

// newDigest returns an empty digest, which can be compared with others of the same seed.
func newDigest(seed maphash.Seed) *digest {
	d := new(digest)
	d.entries.SetSeed(seed)
	return d
}

func (d *digest) addKey(key string, value []byte) {
	seed := d.entries.Seed()
	d.keys += maphash.Comparable(seed, [2]uint64{maphash.String(seed, key), maphash.Bytes(seed, value)})
}

func (d *digest) addEntry(entry *raft.Log) {
	var buffer [7 * 8]byte
	fields := buffer[:0]
	for _, field := range [...]uint64{
		entry.Index, entry.Term, uint64(entry.Type),
		uint64(entry.AppendedAt.Unix()), uint64(entry.AppendedAt.Nanosecond()),
		length(entry.Data), length(entry.Extensions),
	} {
		fields = binary.LittleEndian.AppendUint64(fields, field)
	}
	for _, part := range [...][]byte{fields, entry.Data, entry.Extensions} {
		_, _ = d.entries.Write(part) // documented never to fail
	}
}

// length tells nil from empty.
func length(b []byte) uint64 {
	if b == nil {
		return 0
	}
	return uint64(len(b)) + 1
}

func (d *digest) equal(other *digest) bool {
	return d.entries.Sum64() == other.entries.Sum64() && d.keys == other.keys
}
