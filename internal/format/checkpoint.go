package format

// SegmentRef identifies a segment and says how much of it counts.
type SegmentRef struct {
	File   FileNumber
	Salt   uint64
	Seq    uint64
	Length int64  // where its last frame ends
	Count  uint32 // of records, live or dead
	// Residue is true when entries' bytes may lie beyond Length: the file was
	// recycled, or a write to it was torn.
	Residue bool
}

// BytesOf estimates how much of the segment n of its records take, from their mean size.
func (r SegmentRef) BytesOf(n uint32) int64 {
	if r.Count == 0 {
		return 0
	}
	return int64(uint64(r.Length) * uint64(n) / uint64(r.Count))
}

// ExtentRef is a run of consecutive slots in one segment whose entries are all
// live and ascend.
type ExtentRef struct {
	File        FileNumber
	Slot, Count uint32
	First, Last uint64
	Clock       int64 // no entry in the run is newer
}

// Checkpoint is the whole state of the log at one position.
type Checkpoint struct {
	Marks    Marks
	Clock    int64
	Commit   uint64
	History  Position // where the configuration history last changed
	Segments []SegmentRef
	Extents  []ExtentRef // in ascending order of index
}

const (
	checkpointFixedSize = 24 + 8 + 8 + 12 + 4 + 4
	segmentRefSize      = 32
	extentRefSize       = 36
)

// CheckpointSize is the size of an encoded checkpoint.
func CheckpointSize(segments, extents int) int64 {
	return checkpointFixedSize + int64(segments)*segmentRefSize + int64(extents)*extentRefSize
}

// Append encodes cp.
func (cp Checkpoint) Append(b []byte) []byte {
	b = cp.Marks.append(b)
	b = le.AppendUint64(b, uint64(cp.Clock))
	b = le.AppendUint64(b, cp.Commit)
	b = appendPosition(b, cp.History)
	b = le.AppendUint32(b, uint32(len(cp.Segments)))
	for _, s := range cp.Segments {
		b = le.AppendUint32(b, uint32(s.File))
		b = le.AppendUint64(b, s.Salt)
		b = appendPosition(b, Position{Seq: s.Seq, Offset: s.Length})
		b = le.AppendUint32(b, s.Count)
		b = appendFlag(b, s.Residue)
	}
	b = le.AppendUint32(b, uint32(len(cp.Extents)))
	for _, e := range cp.Extents {
		b = le.AppendUint32(b, uint32(e.File))
		b = le.AppendUint32(b, e.Slot)
		b = le.AppendUint32(b, e.Count)
		b = le.AppendUint64(b, e.First)
		b = le.AppendUint64(b, e.Last)
		b = le.AppendUint64(b, uint64(e.Clock))
	}
	return b
}

// DecodeCheckpoint decodes a checkpoint, and checks that its extents ascend and
// lie inside the segments that it lists.
func DecodeCheckpoint(b []byte) (Checkpoint, error) {
	c := cursor{rest: b}
	cp := Checkpoint{Marks: c.marks(), Clock: int64(c.u64()), Commit: c.u64(), History: c.position()}
	counts := map[FileNumber]uint32{}
	for range c.count(segmentRefSize) {
		s := SegmentRef{
			File: FileNumber(c.u32()), Salt: c.u64(), Seq: c.u64(),
			Length: int64(c.u32()), Count: c.u32(), Residue: c.flag(),
		}
		if _, twice := counts[s.File]; twice || int64(s.Count)*RecordHeaderSize > s.Length {
			return Checkpoint{}, ErrInvalid
		}
		counts[s.File] = s.Count
		cp.Segments = append(cp.Segments, s)
	}
	for i := range c.count(extentRefSize) {
		e := ExtentRef{
			File: FileNumber(c.u32()), Slot: c.u32(), Count: c.u32(),
			First: c.u64(), Last: c.u64(), Clock: int64(c.u64()),
		}
		if e.Count == 0 || uint64(e.Slot)+uint64(e.Count) > uint64(counts[e.File]) ||
			e.Last < e.First || e.Last-e.First < uint64(e.Count-1) || i > 0 && e.First <= cp.Extents[i-1].Last {
			return Checkpoint{}, ErrInvalid
		}
		cp.Extents = append(cp.Extents, e)
	}
	return cp, c.finish()
}
