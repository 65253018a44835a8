package index

import (
	"errors"
	"math"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

// Closing is the state of the log at Close. Saved with the active segment's
// slots, it spares the next Open a replay.
type Closing struct {
	Checkpoint []byte
	Chain      uint32
	Count      uint32 // of slots; set by ReadClosing
}

// Save writes the slots to the index file and lets go of the heap, unless they
// are there already. The segment must be flushed and take no more frames. On an
// error they stay on the heap. The file is not flushed: it can be rebuilt.
func (t *Table) Save(closing Closing) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	src, ref := t.source.Load(), t.Ref()
	if t.closed || src.file != nil || src.damage != nil || ref.Count == 0 {
		return nil
	}
	header := format.IndexHeader{
		Salt: ref.Salt, Length: ref.Length, Count: ref.Count, Chain: closing.Chain,
		CheckpointLength: int64(len(closing.Checkpoint)), CheckpointSum: format.Sum(0, closing.Checkpoint),
	}
	fs := t.Segment.Dir.FS
	contents := header.Append(make([]byte, 0, format.HintOffset(ref.Count, ref.Count)+header.CheckpointLength))
	contents = append(src.heap.appendTo(contents, ref.Count), closing.Checkpoint...)
	if err := writeFile(fs, t.path, contents); err != nil {
		t.fileSize.Store(0)
		return errors.Join(err, vfs.Discard(fs, t.path))
	}
	t.fileSize.Store(int64(len(contents)))
	// Raft is about to apply the segment's last entries, and must not lack a descriptor for that.
	file := t.Segment.Dir.Mappings.Index(t.path, int64(len(contents)))
	err := file.Map(nil)
	if vfs.Exhausted(err) {
		return err
	}
	t.source.Store(&source{file: file})
	return nil
}

func writeFile(fs vfs.FS, path string, contents []byte) error {
	file, err := vfs.Recreate(fs, path)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(contents, 0)
	return errors.Join(err, file.Close())
}

// ReadClosing returns what Close saved for seg when it had the given length. ok
// is false if the index file has anything else.
func ReadClosing(seg *segment.Segment, length int64) (closing Closing, ok bool) {
	file, err := seg.Dir.FS.Open(pathOf(seg), vfs.Read)
	if err != nil {
		return Closing{}, false
	}
	defer file.Close()
	raw := make([]byte, format.IndexHeaderSize)
	if _, err := file.ReadAt(raw, 0); err != nil {
		return Closing{}, false
	}
	h, err := format.DecodeIndexHeader(raw)
	if err != nil || h.Salt != seg.Salt || h.Length != length ||
		h.CheckpointLength == 0 || h.CheckpointLength > math.MaxInt32 {
		return Closing{}, false
	}
	if size, err := file.Size(); err != nil || size != format.HintOffset(h.Count, h.Count)+h.CheckpointLength {
		return Closing{}, false
	}
	closing = Closing{Checkpoint: make([]byte, h.CheckpointLength), Chain: h.Chain, Count: h.Count}
	_, err = file.ReadAt(closing.Checkpoint, format.HintOffset(h.Count, h.Count))
	return closing, err == nil && format.Sum(0, closing.Checkpoint) == h.CheckpointSum
}

// Load brings the slots to the heap, so that the table can take more frames.
func (t *Table) Load() error {
	if src := t.source.Load(); src.file == nil {
		return src.damage
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if src := t.source.Load(); src.file != nil {
		var heap chunks
		if t.readWhole(src.file, &heap) {
			t.source.Store(&source{heap: heap})
			return src.file.Close()
		}
		if err := t.rebuildLocked(); err != nil {
			return err
		}
	}
	return t.source.Load().damage
}

// readWhole reports whether file is this table's and all of it checks out. It puts the slots in heap, unless that is nil.
func (t *Table) readWhole(file *vfs.MappedFile, heap *chunks) bool {
	ref := t.Ref()
	var header [format.IndexHeaderSize]byte
	if file.Read(header[:], 0) != nil {
		return false
	}
	h, err := format.DecodeIndexHeader(header[:])
	if err != nil || h.Salt != ref.Salt || h.Length != ref.Length || h.Count != ref.Count {
		return false
	}
	var slots [slotsAtOnce]format.Slot
	var hints [slotsAtOnce * format.HintSize]byte
	for n := uint32(0); n < ref.Count; n += slotsAtOnce {
		some := slots[:min(ref.Count-n, slotsAtOnce)]
		err := file.Read(hints[:len(some)*format.HintSize], format.HintOffset(ref.Count, n))
		if err != nil || t.readSlots(file, n, some) < len(some) {
			return false
		}
		for i, slot := range some {
			if slot.Offset != format.DecodeHint(hints[i*format.HintSize:], ref.Salt, n+uint32(i)) {
				return false
			}
		}
		if heap != nil {
			*heap = heap.put(ref.Salt, n, some...)
		}
	}
	return true
}

// Check mends the index file, and reads the segment's frames up to end, dead
// ones too.
func (t *Table) Check(end int64, visit func(*segment.Frame) error) error {
	if src := t.source.Load(); src.file != nil && !t.readWhole(src.file, nil) {
		if err := t.mend(src); err != nil {
			return err
		}
	}
	return t.Segment.Scan(min(end, t.length.Load()), visit)
}

// Remove closes the table and removes its index file.
func (t *Table) Remove() error {
	return errors.Join(t.Close(), vfs.Discard(t.Segment.Dir.FS, t.path))
}
