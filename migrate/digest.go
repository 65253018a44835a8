package migrate

import (
	"encoding/binary"
	"hash/maphash"

	"github.com/hashicorp/raft"
)

// digest sums up every field of a run of entries, so that the copy is compared
// without a second reading of the source. Its seed is random, so two runs that
// differ have one chance in 2^64 of passing, whatever they hold.
type digest struct{ hash maphash.Hash }

func newDigest() *digest { return new(digest) }

// twin returns an empty digest that can be compared with d.
func (d *digest) twin() *digest {
	twin := new(digest)
	twin.hash.SetSeed(d.hash.Seed())
	return twin
}

func (d *digest) add(entry *raft.Log) {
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
		_, _ = d.hash.Write(part) // documented never to fail
	}
}

// length tells nil from empty.
func length(b []byte) uint64 {
	if b == nil {
		return 0
	}
	return uint64(len(b)) + 1
}

func (d *digest) equal(other *digest) bool { return d.hash.Sum64() == other.hash.Sum64() }
