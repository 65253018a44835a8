package snapdir

import (
	"crypto/subtle"
	"encoding/binary"
	"hash/crc64"
	"slices"
)

// Raft's layout has a CRC-64, and package crc64 is slower than a disk. But a CRC is the
// remainder of a division, so the state can first be divided by any multiple of the CRC's
// polynomial, and only that remainder need go through the package.
//
// ECMA's polynomial has factors of degree 1, 15 and 17 only. So it divides
// (y^shortRing + 1)(y^longRing + 1), where y shifts by a byte. To divide by y^n + 1 is to
// XOR the bytes into a ring of n: what a byte finds there is the next of the quotient, and
// the ring ends as the remainder.
const (
	shortRing = 1<<15 - 1
	longRing  = 1<<17 - 1

	// crcStart takes the CRC's register from zero to its initial value.
	crcStart = "\xfa\x35\x9f\x75\x18\xec\x95\xf0"
)

// plainSum computes the checksum of raft's layout.
type plainSum struct {
	short, long []byte // the state is divided by the first, and its quotient by the second
	count       int64
}

// newPlainSum takes the most bytes that will be added, and needs no more memory than that.
func newPlainSum(most int64) *plainSum {
	ring := func(size int64) []byte { return make([]byte, min(size, min(most, size)+int64(len(crcStart)))) }
	s := &plainSum{short: ring(shortRing), long: ring(longRing)}
	s.add([]byte(crcStart))
	return s
}

func (s *plainSum) add(p []byte) {
	for len(p) > 0 {
		short, long := s.short[s.count%shortRing:], s.long[s.count%longRing:]
		n := min(len(p), len(short), len(long))
		subtle.XORBytes(long, long[:n], short)
		subtle.XORBytes(short, short[:n], p)
		p = p[n:]
		s.count += int64(n)
	}
}

func (s *plainSum) sum() []byte {
	// Each ring's oldest byte is its most significant.
	short := slices.Concat(s.short[s.count%shortRing:], s.short[:s.count%shortRing])
	long := slices.Concat(s.long[s.count%longRing:], s.long[:s.count%longRing])

	// The remainder is long·y^shortRing + long + short.
	remainder := slices.Concat(long, short)
	subtle.XORBytes(remainder[len(short):], remainder[len(short):], long)
	crc := crc64.Update(^uint64(0), crc64.MakeTable(crc64.ECMA), remainder)
	return binary.BigEndian.AppendUint64(nil, crc)
}
