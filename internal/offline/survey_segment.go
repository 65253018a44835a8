package offline

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"sort"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

// scanned is a segment that the survey reads.
type scanned struct {
	*segment.Segment
	ref      format.SegmentRef
	fileSize int64
	active   bool
	damage   []*Damage
	// whole is the damage that explains every hole: the file is missing, or is not
	// this segment.
	whole *Damage
	cut   *Damage
}

func (src *scanned) report(offset int64, problem string) *Damage {
	d := &Damage{Place: Place{File: src.File.SegmentName(), Offset: offset, Problem: problem, salt: src.Salt}}
	src.damage = append(src.damage, d)
	return d
}

// open checks the header and the size of the file that should hold ref. Frames
// are bound to the salt, so they can be read whatever the header says.
func (r *surveyor) open(ref format.SegmentRef, active bool) (*scanned, error) {
	info, statErr := r.dir.FS.Stat(r.path(ref.File.SegmentName()))
	found, err := r.dir.ReadHeader(ref.File)
	if isFatal(statErr) || isFatal(err) {
		return nil, errors.Join(statErr, err)
	}
	want := format.SegmentHeader{Store: r.ID, Salt: ref.Salt, Seq: ref.Seq, File: ref.File, Size: found.Size}
	matches := err == nil && found == want
	if !matches || !active {
		want.Size = info.Size
	}
	src := &scanned{Segment: r.dir.Segment(want), ref: ref, fileSize: info.Size, active: active}
	r.segments = append(r.segments, src)

	switch {
	case statErr != nil:
		src.whole = src.report(0, fileMissing)
	case err == nil && found.Store != r.ID:
		src.whole = src.report(0, ofAnotherStore)
	case err == nil && !matches:
		src.whole = src.report(0, "it holds another segment than it should")
	case err != nil && info.Size >= format.SegmentHeaderSize:
		src.report(0, "the segment's header does not check out")
	}
	if src.whole != nil {
		src.whole.absent = true
	} else if info.Size < max(ref.Length, src.Size) {
		src.cut = src.report(info.Size, "the file is cut short")
	}
	return src, nil
}

// scan visits the pieces of src, each damaged one with its cause.
func (r *surveyor) scan(src *scanned, reach segment.Reach, visit func(*segment.Piece, *Damage) error) error {
	start := r.done
	unreadable, err := src.Salvage(reach, func(p *segment.Piece) error {
		if err := r.ctx.Err(); err != nil {
			return err
		}
		r.done += min(p.End, src.fileSize) - min(p.Offset, src.fileSize)
		r.progress(min(r.done, r.total), r.total)
		return visit(p, src.blame(p))
	})
	r.done = max(r.done, start+src.fileSize)
	if errors.Is(err, fs.ErrNotExist) {
		if src.whole == nil { // removed since it was opened
			src.whole = src.report(0, fileMissing)
			src.whole.absent = true
		}
		return visit(&segment.Piece{Frame: segment.Frame{Offset: format.SegmentHeaderSize}, Damaged: true}, src.whole)
	}
	slices.Sort(unreadable)
	for i, block := range unreadable {
		if i == 0 || unreadable[i-1]+format.BlockSize != block {
			src.report(block, "the disk cannot read it")
		}
	}
	return err
}

// blame returns the damage that p shows, or nil.
func (src *scanned) blame(p *segment.Piece) *Damage {
	switch {
	case !p.Damaged:
		return nil
	case src.whole != nil:
		return src.whole
	case src.cut != nil && max(p.End, p.Offset+format.FrameHeaderSize) > src.fileSize:
		return src.cut
	case p.IsHole():
		return src.report(p.Offset, "a frame's header does not check out")
	}
	return src.report(p.Offset, kindNames[p.Kind]+" does not check out")
}

var kindNames = map[format.Kind]string{
	format.KindCheckpoint: "the checkpoint", format.KindBatch: "a batch",
	format.KindDeletion: "a deletion", format.KindMove: "a batch of moved entries",
}

// record is a slot of a finished segment. With a cause it cannot be read.
type record struct {
	format.Slot
	cause *Damage
}

// readSealed returns a record for each slot of a segment whose length and count
// are known. Before the first hole they are numbered from its start, and after the
// last from its end. Only the index file can place the rest.
func (r *surveyor) readSealed(src *scanned) ([]record, error) {
	var head []record
	tail := make([]record, 0, min(int64(src.ref.Count), src.fileSize/format.RecordHeaderSize))
	var hole *Damage
	err := r.scan(src, segment.Reach{Flushed: src.ref.Length}, func(p *segment.Piece, cause *Damage) error {
		if p.IsHole() {
			if hole == nil {
				head, hole = tail, cause
			}
			tail = nil
		}
		for i, slot := range p.Slots {
			if p.Damaged && p.Bad[i] {
				tail = append(tail, record{cause: cause})
			} else {
				tail = append(tail, record{Slot: slot})
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	between := int(src.ref.Count) - len(head) - len(tail)
	if between < 0 || between > 0 && hole == nil {
		head, tail, between = nil, nil, int(src.ref.Count)
		hole = src.report(src.ref.Length, "it has not as many records as the checkpoint says")
	}
	records := tail
	if hole != nil {
		records = slices.Concat(head, slices.Repeat([]record{{cause: hole}}, between), tail)
	}
	if len(src.damage) > 0 && src.whole == nil {
		return records, r.consultIndex(src, records)
	}
	return records, nil
}

// consultIndex reads the records that the frames do not vouch for as the store
// itself does, by their slots in the index file.
func (r *surveyor) consultIndex(src *scanned, records []record) error {
	file, err := r.dir.FS.Open(r.path(src.File.IndexName()), vfs.Read)
	if isFatal(err) {
		return err
	} else if err != nil {
		return nil
	}
	defer file.Close()
	raw := make([]byte, format.SlotSize)
	places := slices.Clone(src.damage)
	slices.SortStableFunc(places, func(a, b *Damage) int { return cmp.Compare(a.Offset, b.Offset) })
	places = slices.CompactFunc(places, func(a, b *Damage) bool { return a.Offset == b.Offset })
	for n := range records {
		if records[n].cause == nil {
			continue
		}
		size, _ := file.ReadAt(raw, format.SlotOffset(uint32(n))) // a short slot does not decode
		slot, ok := format.DecodeSlot(raw[:size], src.Salt, uint32(n))
		if !ok {
			continue
		}
		if int64(slot.Offset)+int64(slot.Size) > src.fileSize && src.cut != nil {
			records[n].cause = src.cut
		} else if err := src.Read(slot, new(raft.Log)); isFatal(err) {
			return err
		} else if err == nil {
			records[n] = record{Slot: slot}
		} else if d := damageBefore(places, int64(slot.Offset)); d != nil {
			records[n].cause = d
		}
	}
	return nil
}

// damageBefore returns the last of some ascending places that is at or before offset, or nil.
func damageBefore(places []*Damage, offset int64) *Damage {
	after := sort.Search(len(places), func(i int) bool { return places[i].Offset > offset })
	if after == 0 {
		return nil
	}
	return places[after-1]
}
