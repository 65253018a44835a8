package format

import (
	"encoding/binary"
	"slices"
)

// NumberSize is the length of the value that SetUint64 stores.
const NumberSize = 8

// Number decodes one of raft's two terms as it is stored. A value that is no number, or none, gives zero.
func Number(value []byte) uint64 {
	if len(value) != NumberSize {
		return 0
	}
	return binary.BigEndian.Uint64(value)
}

// ByteOrder returns the order in which Get gives the bytes of what SetUint64 stored.
func (f Flags) ByteOrder() binary.ByteOrder {
	if f.Has(FlagLittleEndian) {
		return binary.LittleEndian
	}
	return binary.BigEndian
}

// TurnTerm converts a value between what Set and Get deal in and what is stored, either way.
// They differ only in raft's two terms, which are stored big-endian whatever the flags.
func (f Flags) TurnTerm(key string, value []byte) []byte {
	if f.Has(FlagLittleEndian) && (key == TermKey || key == VoteTermKey) {
		return Turned(value)
	}
	return value
}

// Turned returns a number in the other byte order. A value of any other length stays as it is.
func Turned(value []byte) []byte {
	if len(value) == NumberSize {
		value = slices.Clone(value)
		slices.Reverse(value)
	}
	return value
}
