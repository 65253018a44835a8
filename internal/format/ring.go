package format

// Package seal has the layout of a key ring. This is the little that those who store one must know.

const (
	// RingDataKeys is the bit of a ring's state which says that it has the form of FlagDataKeys.
	RingDataKeys = 2

	ringStateAt, ringGenerationAt = 12, 24
)

// RingGeneration returns a number that rises with each new data key of a ring. It is zero
// for no ring, and for one of the first form.
func RingGeneration(ring []byte) uint64 {
	if len(ring) < ringGenerationAt+8 || le.Uint32(ring[ringStateAt:])&RingDataKeys == 0 {
		return 0
	}
	return le.Uint64(ring[ringGenerationAt:])
}

// RingFlags returns FlagDataKeys if ring needs that.
func RingFlags(ring []byte) Flags {
	if RingGeneration(ring) == 0 {
		return 0
	}
	return FlagDataKeys
}

// NewerRing returns preferred, unless that is nil or other has a later data key.
func NewerRing(preferred, other []byte) []byte {
	if preferred == nil || RingGeneration(other) > RingGeneration(preferred) {
		return other
	}
	return preferred
}
