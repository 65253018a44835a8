package seal

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
)

const (
	// magic begins every marker. Neither msgpack nor UTF-8 uses its first byte.
	magic = "\xc1ltE"
	// The rest of a marker is random, so that nothing which was stored before the ring
	// was made can pass for sealed. The keys of one ring share the first familySize bytes.
	markerSize = len(magic) + 8
	familySize = len(magic) + 4
	// headerSize adds a word to the marker, whose meaning differs for entries and values.
	headerSize = markerSize + 4

	// singleSize is what the proof covers in a ring of the first form, which has one data key.
	singleSize = markerSize + 4 + 8

	// OlderKeys is how many older data keys every ring has room for. Its size so stays the
	// same, and a new data key needs no space on the disk.
	OlderKeys = 16
)

// The bits of a ring's state.
const (
	stateMixed    = 1
	stateDataKeys = format.RingDataKeys
	stateRekeying = 4
)

var le = binary.LittleEndian

// marker begins all that one data key has sealed.
type marker [markerSize]byte

// Fingerprint identifies a user's key, and reveals nothing of it. Only the keys of Static
// have one, and it is zero for the others.
type Fingerprint [8]byte

// String is empty for the zero Fingerprint.
func (f Fingerprint) String() string {
	if f == (Fingerprint{}) {
		return ""
	}
	return hex.EncodeToString(f[:])
}

// KeyRing is a store's data keys, and what may still be plain. Reading it needs no key.
// The zero KeyRing is that of a plain store, and has sealed nothing.
type KeyRing struct {
	Progress
	// Fingerprint is that of the user's key, which opens the ring.
	Fingerprint Fingerprint

	generation uint64 // counts the data keys that the ring has had
	store      uint64 // the ID of the store for which the current one was made
	marker     marker
	envelope   []byte
	older      []olderKey

	terms, proof []byte // as they were decoded: proof is a seal of the older keys, over terms
}

// Progress says what is left to seal under the current data key.
type Progress struct {
	// Mixed is true if the store was plain at first, for as long as its files may hold plain
	// bytes: stable values, and entries up to PlainThrough.
	Mixed        bool
	PlainThrough uint64
	// Rekeying is true from the decision to be rid of the older data keys until no file
	// holds what they sealed.
	Rekeying bool
	// Swept is the index below which the live entries are as Mixed and Rekeying want them.
	Swept uint64
}

// olderKey is a data key that seals no more.
type olderKey struct {
	Marker  marker
	Through uint64 // it has sealed no live entry above this index
}

// ringHeader is the start of a stored ring.
type ringHeader struct {
	Marker                                 marker
	State                                  uint32
	PlainThrough, Generation, Store, Swept uint64
	Fingerprint                            Fingerprint
	Older, EnvelopeSize                    uint32
}

// DecodeKeyRing returns the ring that Sealer.Encoded gave, or format.ErrInvalid.
func DecodeKeyRing(b []byte) (KeyRing, error) {
	if len(b) < singleSize+Overhead || !LooksSealed(b) {
		return KeyRing{}, format.ErrInvalid
	}
	if state := le.Uint32(b[markerSize:]); state <= stateMixed {
		return KeyRing{
			marker: marker(b), Progress: Progress{Mixed: state == stateMixed, PlainThrough: le.Uint64(b[headerSize:])},
			terms: b[:singleSize], proof: b[singleSize:][:Overhead], envelope: b[singleSize+Overhead:],
		}, nil
	}
	var h ringHeader
	used, err := binary.Decode(b, le, &h)
	slots := max(int64(h.Older), OlderKeys)
	termsSize := int64(used) + int64(h.EnvelopeSize) + slots*int64(binary.Size(olderKey{}))
	if err != nil || h.State&^(stateMixed|stateRekeying) != stateDataKeys ||
		int64(len(b)) != termsSize+slots*KeySize+Overhead {
		return KeyRing{}, format.ErrInvalid
	}
	r := KeyRing{
		Progress: Progress{
			Mixed: h.State&stateMixed != 0, PlainThrough: h.PlainThrough,
			Rekeying: h.State&stateRekeying != 0, Swept: h.Swept,
		},
		Fingerprint: h.Fingerprint, generation: h.Generation, store: h.Store, marker: h.Marker,
		envelope: b[used:][:h.EnvelopeSize], older: make([]olderKey, h.Older),
		terms: b[:termsSize], proof: b[termsSize:],
	}
	_, err = binary.Decode(b[used+len(r.envelope):], le, r.older)
	return r, err
}

// encodeTerms returns all of a stored ring but its proof.
func (r *KeyRing) encodeTerms() []byte {
	h := ringHeader{
		Marker: r.marker, State: stateDataKeys, PlainThrough: r.PlainThrough, Generation: r.generation, Store: r.store,
		Swept: r.Swept, Fingerprint: r.Fingerprint, Older: uint32(len(r.older)), EnvelopeSize: uint32(len(r.envelope)),
	}
	if r.Mixed {
		h.State |= stateMixed
	}
	if r.Rekeying {
		h.State |= stateRekeying
	}
	slots := make([]olderKey, max(len(r.older), OlderKeys))
	copy(slots, r.older)
	b, _ := binary.Append(nil, le, h) // both types have a fixed size
	b, _ = binary.Append(append(b, r.envelope...), le, slots)
	return b
}

// DataKeys counts the ring's data keys.
func (r *KeyRing) DataKeys() int {
	if r.marker == (marker{}) {
		return 0
	}
	return 1 + len(r.older)
}

// OlderThrough returns the index above which no live entry is under an older data key.
func (r *KeyRing) OlderThrough() (through uint64) {
	for _, key := range r.older {
		through = max(through, key.Through)
	}
	return through
}

// Left returns the most live entries of a log that are plain, and that are under older data keys.
func (r *KeyRing) Left(state *logstate.State) (plain, older uint64) {
	switch {
	case r.DataKeys() == 0:
		plain = state.Log.Entries()
	case r.Mixed:
		plain = countEntries(state, r.Swept, r.PlainThrough)
	}
	switch {
	case len(r.older) > 0 && r.Rekeying:
		older = countEntries(state, r.Swept, r.OlderThrough())
	case len(r.older) > 0:
		older = countEntries(state, 0, r.OlderThrough())
	}
	return plain, older
}

// countEntries does no I/O, and so counts too many where the log has gaps.
func countEntries(state *logstate.State, from, to uint64) (count uint64) {
	for e := range state.Log.All() {
		if e.First > to {
			break
		}
		if low, high := max(e.First, from), min(e.Last, to); low <= high {
			count += min(uint64(e.Count-1), high-low) + 1
		}
	}
	return count
}

// HasOlderBelow reports whether some older data key has sealed no entry at or above index.
func (r *KeyRing) HasOlderBelow(index uint64) bool {
	return slices.ContainsFunc(r.older, func(key olderKey) bool { return key.Through < index })
}

// SealsAs reports whether the two rings have one current data key.
func (r *KeyRing) SealsAs(other *KeyRing) bool { return r.marker == other.marker }

// keyOf says which data key sealed stored: 0 is the current one, and the older ones follow.
// It returns -1 for none.
func (r *KeyRing) keyOf(stored []byte) int {
	if !LooksSealed(stored) {
		return -1
	}
	if marker(stored) == r.marker {
		return 0
	}
	for i := range r.older {
		if marker(stored) == r.older[i].Marker {
			return 1 + i
		}
	}
	return -1
}

// Sealed reports whether stored, which is a value or an entry's Data, is in the sealed form.
func (r *KeyRing) Sealed(stored []byte) bool { return r.keyOf(stored) >= 0 }

// inFamily reports whether stored may be sealed by a data key that the ring had, or will have.
func (r *KeyRing) inFamily(stored []byte) bool {
	return LooksSealed(stored) && bytes.HasPrefix(stored, r.marker[:familySize])
}

// DataSize returns the length that a stored entry's Data has once it is opened.
func (r *KeyRing) DataSize(stored *raft.Log) int {
	if !r.inFamily(stored.Data) {
		return len(stored.Data)
	}
	return max(0, len(stored.Data)-format.SealOverhead-shapeIn(stored.Data).extensions())
}

// ValueSize returns the length that a stored value has once it is opened.
func (r *KeyRing) ValueSize(stored []byte) int {
	if !r.inFamily(stored) {
		return len(stored)
	}
	return len(stored) - format.SealOverhead
}

// LooksSealed reports whether some ring may have sealed stored. Plain bytes can look so too.
func LooksSealed(stored []byte) bool {
	return len(stored) >= format.SealOverhead && string(stored[:len(magic)]) == magic
}
