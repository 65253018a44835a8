package segment

import (
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

const windowSize = 512 << 10

// Window is a copy of a piece of a segment. It lets a log of any size pass through little memory, and no mapping.
type Window struct {
	of    *Segment
	start int64
	bytes []byte
}

// Read reports whether it has set entry to the one in slot, which then points into w.
func (w *Window) Read(seg *Segment, slot format.Slot, entry *raft.Log) bool {
	offset, size := int64(slot.Offset), int64(slot.Size)
	if w.of != seg || offset < w.start || offset+size > w.start+int64(len(w.bytes)) {
		if offset+size > seg.Size {
			return false
		}
		n := int(min(max(size, windowSize), seg.Size-offset))
		*w = Window{start: offset, bytes: slices.Grow(w.bytes[:0], n)[:n]}
		if vfs.ReadAt(seg.Dir.FS, seg.Path, w.bytes, offset) != nil {
			return false
		}
		w.of = seg
	}
	return format.DecodeRecord(w.bytes[offset-w.start:][:size], format.Seed(seg.Salt, offset), slot.Index, entry) == nil
}
