package format

// An index file is a header, one slot for each record of its segment, one hint
// for each, and for the segment that was active at Close, a checkpoint.
const (
	IndexHeaderSize = 40
	SlotSize        = 28
	HintSize        = 4
	// IndexedSize is what one record adds to an index file.
	IndexedSize = SlotSize + HintSize

	indexMagic = "lowtideI"
)

// Slot places one record.
type Slot struct {
	Index        uint64
	Clock        int64 // of the record's frame
	Offset, Size uint32
}

// Put encodes s as slot n of the segment with the given salt. Each slot has its
// own checksum, so using one never means reading the whole file.
func (s Slot) Put(b []byte, salt uint64, n uint32) {
	le.PutUint64(b[0:], s.Index)
	le.PutUint64(b[8:], uint64(s.Clock))
	le.PutUint32(b[16:], s.Offset)
	le.PutUint32(b[20:], s.Size)
	le.PutUint32(b[24:], Sum(Seed(salt, int64(n)), b[:24]))
}

// DecodeSlot decodes slot n of the segment with the given salt.
func DecodeSlot(b []byte, salt uint64, n uint32) (Slot, bool) {
	if len(b) < SlotSize || le.Uint32(b[24:]) != Sum(Seed(salt, int64(n)), b[:24]) {
		return Slot{}, false
	}
	return Slot{Index: le.Uint64(b), Clock: int64(le.Uint64(b[8:])), Offset: le.Uint32(b[16:]), Size: le.Uint32(b[20:])}, true
}

// IndexHeader starts an index file.
type IndexHeader struct {
	Salt   uint64
	Length int64  // of the segment
	Count  uint32 // of slots
	// The rest describe the state at Close, and are zero for a full segment.
	Chain            uint32 // the checksum of the last frame header
	CheckpointLength int64
	CheckpointSum    uint32
}

// Append encodes h.
func (h IndexHeader) Append(b []byte) []byte {
	start := len(b)
	b = le.AppendUint64(append(b, indexMagic...), h.Salt)
	for _, field := range []uint32{uint32(h.Length), h.Count, h.Chain, uint32(h.CheckpointLength), h.CheckpointSum} {
		b = le.AppendUint32(b, field)
	}
	return appendSum(b, start, 0)
}

// DecodeIndexHeader decodes the start of an index file.
func DecodeIndexHeader(b []byte) (IndexHeader, error) {
	c, ok := checkSum(b, IndexHeaderSize, 0)
	if !ok || string(c.take(len(indexMagic))) != indexMagic {
		return IndexHeader{}, ErrInvalid
	}
	return IndexHeader{
		Salt: c.u64(), Length: int64(c.u32()), Count: c.u32(),
		Chain: c.u32(), CheckpointLength: int64(c.u32()), CheckpointSum: c.u32(),
	}, nil
}

// SlotOffset is where slot n lies in an index file.
func SlotOffset(n uint32) int64 { return IndexHeaderSize + int64(n)*SlotSize }

// HintOffset is where hint n lies in an index file of count slots. Hint count is
// where the checkpoint starts.
func HintOffset(count, n uint32) int64 { return SlotOffset(count) + int64(n)*HintSize }

// PutHint encodes hint n, which is the offset in slot n once more. Hints are
// small enough to stay in the processor's cache, where slots are not. They have
// no checksum: the record that one leads to must prove itself.
func PutHint(b []byte, offset uint32, salt uint64, n uint32) {
	le.PutUint32(b, offset^Seed(salt, int64(n)))
}

// DecodeHint decodes hint n. A hint from any other place decodes to noise.
func DecodeHint(b []byte, salt uint64, n uint32) uint32 { return le.Uint32(b) ^ Seed(salt, int64(n)) }
