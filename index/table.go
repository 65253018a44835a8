// Package index is the index DB: it leads from a log index to a record in a
// segment.
//
// Each segment has a Table with one fixed-size slot for every record written to
// it, live or dead. A Map says which slots are live, as a sorted tree of
// extents. Neither is on an append's path to the disk: a table is rebuilt from
// its segment whenever its file is missing, stale or damaged, and a map comes
// from a checkpoint and the frames after it.
//
// It is a part of lowtide, not an API: other modules cannot construct it.
package index

import (
	"errors"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

// Table holds a segment's slots: on the heap while the segment is active, and
// in a mapped file once it is full and saved. Reads may run beside any call.
type Table struct {
	Segment *segment.Segment

	path     string
	residue  bool
	rebuilt  func()
	source   atomic.Pointer[source]
	length   atomic.Int64
	count    atomic.Uint32
	fileSize atomic.Int64

	mu     sync.Mutex // held to change where the slots are
	closed bool
}

// source is where the slots are: in file if it is set, else in heap.
type source struct {
	file   *vfs.MappedFile
	heap   chunks
	damage error // why the slots from good on are missing
	good   uint32
}

// NewTable returns the empty table of an active segment.
func NewTable(seg *segment.Segment, residue bool, rebuilt func()) *Table {
	t := &Table{Segment: seg, path: pathOf(seg), residue: residue, rebuilt: rebuilt}
	t.source.Store(&source{})
	return t
}

// OpenTable returns a table whose slots should be in a file of fileSize bytes.
// It does no I/O. rebuilt is called when they were not, and need saving.
func OpenTable(seg *segment.Segment, ref format.SegmentRef, fileSize int64, rebuilt func()) *Table {
	t := NewTable(seg, ref.Residue, rebuilt)
	t.length.Store(ref.Length)
	t.count.Store(ref.Count)
	t.fileSize.Store(fileSize)
	t.source.Store(&source{file: seg.Dir.Mappings.Index(t.path, fileSize)})
	return t
}

func pathOf(seg *segment.Segment) string { return filepath.Join(seg.Dir.Path, seg.File.IndexName()) }

// Ref describes the segment as far as it is written.
func (t *Table) Ref() format.SegmentRef {
	s := t.Segment
	return format.SegmentRef{
		File: s.File, Salt: s.Salt, Seq: s.Seq,
		Count: t.count.Load(), Length: t.length.Load(), Residue: t.residue,
	}
}

// DiskBytes is the size of the segment's file and of the index file.
func (t *Table) DiskBytes() int64 { return t.Segment.Size + t.fileSize.Load() }

// Weight estimates what n of the records take on the disk, with their slots
// and their share of the frames.
func (t *Table) Weight(n uint32) int64 {
	ref := format.SegmentRef{Length: t.length.Load(), Count: t.count.Load()}
	return ref.BytesOf(n) + int64(n)*format.IndexedSize
}

// Add takes in the segment's next frame and returns the number of its first
// slot. The slots must be on the heap; see Load.
func (t *Table) Add(frame *segment.Frame) uint32 {
	first, src := t.count.Load(), t.source.Load()
	heap := src.heap.put(t.Segment.Salt, first, frame.Slots...)
	if len(heap) != len(src.heap) {
		t.source.Store(&source{heap: heap})
	}
	t.length.Store(frame.End)
	t.count.Store(first + uint32(len(frame.Slots)))
	return first
}

// Slots fills slots with those from n on, and returns how many it has set, which is at
// least one unless there is an error. It rebuilds the table if its file cannot supply them.
func (t *Table) Slots(n uint32, slots []format.Slot) (filled int, err error) {
	for filled == 0 && err == nil {
		src := t.source.Load()
		if src.damage != nil {
			if n >= src.good {
				return 0, src.damage
			}
			slots = slots[:min(uint32(len(slots)), src.good-n)]
		}
		if src.file == nil {
			b, _ := src.heap.at(n)
			filled = t.decode(b, n, slots)
		} else {
			filled = t.readSlots(src.file, n, slots)
		}
		if filled == 0 {
			err = t.mend(src)
		}
	}
	return filled, err
}

// slotsAtOnce is the most slots that a read of the file allocates nothing for.
const slotsAtOnce = 128

// readSlots is decode for the file. It ignores an error, since the segment has the slots too.
func (t *Table) readSlots(file *vfs.MappedFile, n uint32, slots []format.Slot) int {
	var buffer [slotsAtOnce * format.SlotSize]byte
	size := len(slots) * format.SlotSize
	b := slices.Grow(buffer[:0], size)[:size]
	if file.Read(b, format.SlotOffset(n)) != nil {
		return 0
	}
	return t.decode(b, n, slots)
}

// decode fills slots from b, which starts with slot n, up to the first that does not check out.
func (t *Table) decode(b []byte, n uint32, slots []format.Slot) (filled int) {
	for ; filled < len(slots) && len(b) >= format.SlotSize; b = b[format.SlotSize:] {
		slot, ok := format.DecodeSlot(b, t.Segment.Salt, n+uint32(filled))
		if !ok {
			break
		}
		slots[filled] = slot
		filled++
	}
	return filled
}

// hints returns where record n and the next one should start. They may be wrong.
func (t *Table) hints(n uint32) (start, next uint32) {
	src, salt := t.source.Load(), t.Segment.Salt
	if src.file != nil {
		var b [2 * format.HintSize]byte
		if src.file.Read(b[:], format.HintOffset(t.count.Load(), n)) == nil {
			start, next = format.DecodeHint(b[:], salt, n), format.DecodeHint(b[format.HintSize:], salt, n+1)
		}
	} else if _, second := src.heap.at(n + 1); second != nil {
		_, first := src.heap.at(n)
		start, next = format.DecodeHint(first, salt, n), format.DecodeHint(second, salt, n+1)
	}
	return start, next
}

// mend replaces a source that failed, unless another call has done so.
func (t *Table) mend(failed *source) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.closed:
		return vfs.ErrRetired
	case t.source.Load() != failed:
		return nil
	case failed.file == nil:
		return errs.Corrupt(t.path, 0, "a slot changed in memory")
	}
	return t.rebuildLocked()
}

// rebuildLocked moves the slots from the file to the heap by reading the segment.
// Slots before any damage stay usable.
func (t *Table) rebuildLocked() error {
	var heap chunks
	var n uint32
	add := func(frame *segment.Frame) error {
		heap = heap.put(t.Segment.Salt, n, frame.Slots...)
		n += uint32(len(frame.Slots))
		return nil
	}
	wait := t.Segment.Dir.Mappings.Spare.Wait()
	err := t.Segment.Scan(t.length.Load(), add)
	for wait.Again(err) { // a scan that finds no descriptor has visited no frame
		err = t.Segment.Scan(t.length.Load(), add)
	}
	if err == nil && n != t.count.Load() {
		err = errs.Corrupt(t.Segment.Path, t.length.Load(), "it has not as many records as the checkpoint says")
	}
	if err != nil && !errors.Is(err, errs.ErrCorrupt) {
		return err
	}
	old := t.source.Swap(&source{heap: heap, damage: err, good: n})
	t.rebuilt()
	return old.file.Close()
}

// Close waits for the readers of the table and of its segment, and unmaps both.
// Later reads give vfs.ErrRetired.
func (t *Table) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	err := t.Segment.Close()
	if file := t.source.Load().file; file != nil {
		err = errors.Join(err, file.Close())
	}
	return err
}
