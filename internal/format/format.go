// Package format encodes and decodes every byte that the store writes. It does
// no I/O. docs/format.md gives the layouts.
//
// Numbers are little-endian and checksums are CRC-32C. A decoder trusts no
// length until it has compared it with the bytes at hand.
package format

import (
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/lowtide/lowtide/internal/errs"
)

// Version is the format that this code writes.
const Version = 1

// Limits on what callers store.
const (
	MaxEntry = 1 << 30 // Data and Extensions together
	MaxBatch = 2 << 30 // the records of one batch, headers included
	MaxKey   = 32 << 10
	MaxValue = 16 << 20
)

// SealOverhead is what encryption adds to an entry or a value. MaxEntry and MaxValue apply
// before it is added.
const SealOverhead = 44

// BlockSize is the unit in which files are sized, and in which a disk is
// assumed to go bad.
const BlockSize = 4096

// ErrInvalid reports bytes that are not what the decoder was asked for. The
// caller knows whether that means a torn write or damage.
var ErrInvalid = errors.New("the bytes do not check out")

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Sum continues the checksum sum over p.
func Sum(sum uint32, p []byte) uint32 { return crc32.Update(sum, castagnoli, p) }

// Seed starts the checksum of whatever lies at offset in the segment with the
// given salt. The same bytes anywhere else do not check out, which covers old
// frames in a recycled file and user data that looks like a frame.
func Seed(salt uint64, offset int64) uint32 {
	return uint32((salt + uint64(offset)) * 0x9e3779b97f4a7c15 >> 32)
}

// RoundUp returns the first multiple of unit that is at least n.
func RoundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// Position is a place in the sequence of all frames.
type Position struct {
	Seq    uint64 // the segment's sequence number
	Offset int64
}

// Before reports whether p comes before q.
func (p Position) Before(q Position) bool {
	return cmp.Or(cmp.Compare(p.Seq, q.Seq), cmp.Compare(p.Offset, q.Offset)) < 0
}

// appendSum appends the checksum of b[start:].
func appendSum(b []byte, start int, seed uint32) []byte {
	return le.AppendUint32(b, Sum(seed, b[start:]))
}

// checkSum returns a cursor over the first size bytes of b, if they end with
// their checksum.
func checkSum(b []byte, size int, seed uint32) (cursor, bool) {
	if len(b) < size || le.Uint32(b[size-4:]) != Sum(seed, b[:size-4]) {
		return cursor{}, false
	}
	return cursor{rest: b[:size-4]}, true
}

// appendPreamble starts a file header: its magic, the version, and its flags.
func appendPreamble(b []byte, magic string, flags Flags) []byte {
	return le.AppendUint64(le.AppendUint32(append(b, magic...), Version), uint64(flags))
}

// preamble reads what appendPreamble wrote, and returns the flags that this code
// knows. Callers check the checksum first, so that a flipped bit is damage and not
// a newer format.
func (c *cursor) preamble(magic string) (Flags, error) {
	found, version, flags := string(c.take(len(magic))), c.u32(), Flags(c.u64())
	switch {
	case found != magic || version == 0:
		return 0, ErrInvalid
	case version > Version || flags&requiredFlags&^knownFlags != 0:
		return 0, errs.ErrNewerFormat
	}
	return flags & knownFlags, nil
}
