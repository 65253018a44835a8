package segment

import (
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
)

// Op is a frame that is still to be written.
type Op struct {
	Kind    format.Kind
	Clock   int64
	Commit  uint64
	Entries []*raft.Log // of a batch or a move, in ascending order of index
	Message []byte      // of any other kind
}

func (op Op) length() int64 {
	n := int64(len(op.Message))
	for _, entry := range op.Entries {
		n += format.RecordSize(entry)
	}
	return n
}

// Size is the room that the frame takes.
func (op Op) Size() int64 { return format.FrameSize(op.length()) }

// Frame is a frame in a segment. Its slices are valid until the next frame is
// written or read.
type Frame struct {
	format.FrameHeader
	Offset, End int64
	Slots       []format.Slot // one for each record
	Message     []byte
	// Memberships are the membership entries among the records, of every
	// protocol, except any too large for the history to keep.
	Memberships []*raft.Log
}

// maxMembership is more than the configuration DB holds.
const maxMembership = 32 << 10

func isMembership(kind raft.LogType, recordSize int64) bool {
	return format.SetsMembership(kind) && recordSize <= maxMembership
}

// start empties f for the frame with the given header, keeping its memory.
func (f *Frame) start(header format.FrameHeader, offset int64) {
	*f = Frame{FrameHeader: header, Offset: offset, End: offset + format.FrameSize(header.Length), Slots: f.Slots[:0]}
}

func (f *Frame) addSlot(index uint64, offset, size int64) {
	f.Slots = append(f.Slots, format.Slot{Index: index, Clock: f.Clock, Offset: uint32(offset), Size: uint32(size)})
}
