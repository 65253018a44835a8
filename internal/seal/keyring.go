package seal

import (
	"bytes"
	"encoding/binary"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
)

const (
	// magic begins every marker. Neither msgpack nor UTF-8 uses its first byte.
	magic = "\xc1ltE"
	// The rest of a marker is random, so that nothing which was stored before the ring
	// was made can pass for sealed.
	markerSize = len(magic) + 8
	// headerSize adds a word to the marker, whose meaning differs for entries and values.
	headerSize = markerSize + 4

	termsSize = markerSize + 4 + 8 // the part of a ring that its proof covers
)

var le = binary.LittleEndian

// KeyRing is a store's wrapped data key, and what may still be plain. Reading it needs no key.
// The zero KeyRing is that of a plain store, and has sealed nothing.
type KeyRing struct {
	// Mixed is true if the store was plain at first, until it has been purged. Its files
	// may then hold plain bytes: stable values, and entries up to PlainThrough.
	Mixed        bool
	PlainThrough uint64

	marker   [markerSize]byte
	proof    []byte // a seal over the fields above
	envelope []byte
}

// DecodeKeyRing returns the ring that Sealer.Encoded gave, or format.ErrInvalid.
func DecodeKeyRing(b []byte) (KeyRing, error) {
	if len(b) < termsSize+Overhead || !LooksSealed(b) || le.Uint32(b[markerSize:]) > 1 {
		return KeyRing{}, format.ErrInvalid
	}
	return KeyRing{
		marker: [markerSize]byte(b), Mixed: le.Uint32(b[markerSize:]) == 1, PlainThrough: le.Uint64(b[markerSize+4:]),
		proof: b[termsSize : termsSize+Overhead], envelope: b[termsSize+Overhead:],
	}, nil
}

func (r *KeyRing) terms() []byte {
	var mixed uint32
	if r.Mixed {
		mixed = 1
	}
	return le.AppendUint64(le.AppendUint32(bytes.Clone(r.marker[:]), mixed), r.PlainThrough)
}

// Sealed reports whether stored, which is a value or an entry's Data, is in the sealed form.
func (r *KeyRing) Sealed(stored []byte) bool {
	return LooksSealed(stored) && [markerSize]byte(stored) == r.marker
}

// DataSize returns the length that a stored entry's Data has once it is opened.
func (r *KeyRing) DataSize(stored *raft.Log) int {
	if !r.Sealed(stored.Data) {
		return len(stored.Data)
	}
	return max(0, len(stored.Data)-format.SealOverhead-shapeIn(stored.Data).extensions())
}

// ValueSize returns the length that a stored value has once it is opened.
func (r *KeyRing) ValueSize(stored []byte) int {
	if !r.Sealed(stored) {
		return len(stored)
	}
	return len(stored) - format.SealOverhead
}

// LooksSealed reports whether some ring may have sealed stored. Plain bytes can look so too.
func LooksSealed(stored []byte) bool {
	return len(stored) >= format.SealOverhead && string(stored[:len(magic)]) == magic
}
