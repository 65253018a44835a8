package format

// A segment is a header and then frames, each aligned to FrameAlign. A frame is
// a header and a body: records for a batch or a move, otherwise one message.
const (
	SegmentHeaderSize = 56
	FrameHeaderSize   = 56
	FrameAlign        = 8

	segmentMagic = "lowtideS"
	// FrameMagic starts every frame header.
	FrameMagic = 0xf17e10a7
)

// SegmentHeader says whose segment a file holds, and which.
type SegmentHeader struct {
	Store uint64 // the store's ID
	Salt  uint64
	Seq   uint64
	File  FileNumber
	Size  int64 // how much of the file frames may use
}

// Append encodes h.
func (h SegmentHeader) Append(b []byte) []byte {
	start := len(b)
	b = appendPreamble(b, segmentMagic, 0)
	b = le.AppendUint32(b, uint32(h.File))
	b = le.AppendUint64(b, h.Store)
	b = le.AppendUint64(b, h.Salt)
	b = le.AppendUint64(b, h.Seq)
	b = le.AppendUint32(b, uint32(h.Size))
	return appendSum(b, start, 0)
}

// DecodeSegmentHeader decodes the start of a segment.
func DecodeSegmentHeader(b []byte) (SegmentHeader, error) {
	c, ok := checkSum(b, SegmentHeaderSize, 0)
	if !ok {
		return SegmentHeader{}, ErrInvalid
	}
	if _, err := c.preamble(segmentMagic); err != nil {
		return SegmentHeader{}, err
	}
	return SegmentHeader{File: FileNumber(c.u32()), Store: c.u64(), Salt: c.u64(), Seq: c.u64(), Size: int64(c.u32())}, nil
}

// Kind says what a frame does.
type Kind uint32

// The kinds of frame.
const (
	KindCheckpoint Kind = iota + 1 // the whole state of the log; a segment's first frame
	KindBatch                      // new entries
	KindDeletion                   // a Deletion
	KindMove                       // live entries copied out of an older segment
)

// HasRecords reports whether the body is records, in ascending order of index.
func (k Kind) HasRecords() bool { return k == KindBatch || k == KindMove }

// FrameHeader starts a frame.
type FrameHeader struct {
	Kind   Kind
	Length int64  // of the body, without padding
	Count  uint32 // of records
	// Previous is the checksum of the frame header before this one, or zero.
	// With Nonce it keeps a frame that recovery dropped from rejoining the chain.
	Previous uint32
	// Digest is the checksum of the records' checksums, or of the message. It
	// keeps the body of a dropped frame from passing under a new header.
	Digest  uint32
	Nonce   uint64 // chosen at Open
	Clock   int64  // the store's clock, in nanoseconds since 1970
	Commit  uint64 // raft's commit index
	Flushed int64  // how much of the file was known to be on the disk
}

// FrameSize is the room that a frame with a body of length bytes takes.
func FrameSize(length int64) int64 { return FrameHeaderSize + RoundUp(length, FrameAlign) }

// Append encodes h and returns its checksum too.
func (h FrameHeader) Append(b []byte, seed uint32) ([]byte, uint32) {
	start := len(b)
	b = le.AppendUint32(b, FrameMagic)
	b = le.AppendUint32(b, uint32(h.Kind))
	b = le.AppendUint32(b, uint32(h.Length))
	b = le.AppendUint32(b, h.Count)
	b = le.AppendUint32(b, h.Previous)
	b = le.AppendUint32(b, h.Digest)
	b = le.AppendUint64(b, h.Nonce)
	b = le.AppendUint64(b, uint64(h.Clock))
	b = le.AppendUint64(b, h.Commit)
	b = le.AppendUint32(b, uint32(h.Flushed))
	b = appendSum(b, start, seed)
	return b, le.Uint32(b[len(b)-4:])
}

// DecodeFrameHeader decodes a frame header and returns its checksum too.
func DecodeFrameHeader(b []byte, seed uint32) (FrameHeader, uint32, error) {
	c, ok := checkSum(b, FrameHeaderSize, seed)
	if !ok || c.u32() != FrameMagic {
		return FrameHeader{}, 0, ErrInvalid
	}
	h := FrameHeader{
		Kind: Kind(c.u32()), Length: int64(c.u32()), Count: c.u32(), Previous: c.u32(), Digest: c.u32(),
		Nonce: c.u64(), Clock: int64(c.u64()), Commit: c.u64(), Flushed: int64(c.u32()),
	}
	if h.Kind < KindCheckpoint || h.Kind > KindMove || h.Kind.HasRecords() != (h.Count > 0) ||
		int64(h.Count)*RecordHeaderSize > h.Length {
		return FrameHeader{}, 0, ErrInvalid
	}
	return h, le.Uint32(b[FrameHeaderSize-4:]), nil
}
