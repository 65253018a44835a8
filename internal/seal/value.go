package seal

import (
	"math/rand/v2"

	"github.com/lowtide/lowtide/internal/format"
)

// SealValue returns the stored form of a stable key's value. Raft's term and vote stay
// clear, since tools read and write them without a key. So does all under a nil Sealer.
func (s *Sealer) SealValue(key string, value []byte) []byte {
	if s == nil || format.IsRaftKey(key) {
		return value
	}
	// Nothing counts the values that have been sealed, so each picks one of many ciphers.
	// The choice is no secret, and need only be evenly spread.
	number := rand.Uint32()
	header := le.AppendUint32(append(make([]byte, 0, len(value)+format.SealOverhead), s.marker[:]...), number)
	return s.keys[0].Derive("value", uint64(number)).Seal(header, value, []byte(key))
}

// SealStoredValue is SealValue for a value that was read from the store, and is the caller's own.
// It returns nil if that is under the current data key already.
func (s *Sealer) SealStoredValue(key string, stored []byte) ([]byte, error) {
	if format.IsRaftKey(key) || s.keyOf(stored) == 0 {
		return nil, nil
	}
	value, err := s.OpenValue(key, stored)
	if err != nil {
		return nil, err
	}
	return s.SealValue(key, value), nil
}

// OpenValue returns what SealValue was given.
func (s *Sealer) OpenValue(key string, stored []byte) ([]byte, error) {
	if s == nil {
		return stored, nil
	}
	dataKey := s.keyOf(stored)
	switch {
	case format.IsRaftKey(key), dataKey < 0 && s.Mixed:
		return stored, nil
	case dataKey < 0:
		return nil, errPlain
	}
	cipher := s.keys[dataKey].Derive("value", uint64(le.Uint32(stored[markerSize:])))
	sealed := stored[headerSize:]
	value, err := cipher.Open(sealed[:0], sealed, []byte(key))
	if err != nil {
		return nil, errAltered
	}
	return value, nil
}
