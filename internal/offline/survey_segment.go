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
	// slots has each record by its number. That of a lost one has no size, and the offset of its damage.
	slots []format.Slot
	terms termRuns // by those numbers, unless there is damage

	damage []*Damage // by offset
	// whole is the damage that explains every hole: the file is missing, or is not
	// this segment. cut explains those past the file's end.
	whole, cut *Damage
}

func (seg *scanned) report(offset int64, problem string) *Damage {
	d := &Damage{Place: Place{File: seg.File.SegmentName(), Offset: offset, Problem: problem, salt: seg.Salt}}
	seg.damage = slices.Insert(seg.damage, seg.damageThrough(offset), d)
	return d
}

// damageThrough counts the damaged places at or before offset.
func (seg *scanned) damageThrough(offset int64) int {
	return sort.Search(len(seg.damage), func(i int) bool { return seg.damage[i].Offset > offset })
}

func lostSlot(cause *Damage) format.Slot { return format.Slot{Offset: uint32(cause.Offset)} }

// causeOf returns why the record numbered n cannot be read, or nil.
func (seg *scanned) causeOf(n uint32) *Damage {
	if seg.slots[n].Size > 0 {
		return nil
	}
	return seg.damage[seg.damageThrough(int64(seg.slots[n].Offset))-1]
}

func (seg *scanned) reportAbsent(problem string) {
	if seg.whole == nil {
		seg.whole = seg.report(0, problem)
		seg.whole.absent = true
	}
}

// open checks the header and the size of the file that should hold ref. Frames
// are bound to the salt, so they can be read whatever the header says.
func (r *surveyor) open(ref format.SegmentRef, active bool) *scanned {
	info, err := r.dir.FS.Stat(r.path(ref.File.SegmentName()))
	missing := r.failed(err)
	found, err := r.dir.ReadHeader(ref.File)
	hasHeader := !r.failed(err)
	want := format.SegmentHeader{Store: r.ID, Salt: ref.Salt, Seq: ref.Seq, File: ref.File, Size: found.Size}
	matches := hasHeader && found == want
	if !matches || !active {
		want.Size = info.Size
	}
	seg := &scanned{Segment: r.dir.Segment(want), ref: ref, fileSize: info.Size, active: active}
	r.segments, r.into.closers = append(r.segments, seg), append(r.into.closers, seg.Segment)

	switch {
	case missing:
		seg.reportAbsent(fileMissing)
	case hasHeader && found.Store != r.ID:
		seg.reportAbsent(ofAnotherStore)
	case hasHeader && !matches:
		seg.reportAbsent("it holds another segment than it should")
	case !hasHeader && info.Size >= format.SegmentHeaderSize:
		seg.report(0, "the segment's header does not check out")
	}
	if seg.whole == nil && info.Size < max(ref.Length, seg.Size) {
		seg.cut = seg.report(info.Size, "the file is cut short")
	}
	return seg
}

// scan visits the pieces of seg, each damaged one with its cause.
func (r *surveyor) scan(seg *scanned, reach segment.Reach, visit func(*segment.Piece, *Damage)) {
	start := r.done
	unreadable, err := seg.Salvage(reach, func(p *segment.Piece) error {
		r.done += min(p.End, seg.fileSize) - min(p.Offset, seg.fileSize)
		r.progress(min(r.done, r.total), r.total)
		visit(p, seg.blame(p))
		return cmp.Or(r.err, r.ctx.Err())
	})
	r.done = max(r.done, start+seg.fileSize)
	if errors.Is(err, fs.ErrNotExist) { // it may have been removed since it was opened
		seg.reportAbsent(fileMissing)
		visit(&segment.Piece{Frame: segment.Frame{Offset: format.SegmentHeaderSize}, Damaged: true}, seg.whole)
		return
	}
	r.err = cmp.Or(r.err, err)
	slices.Sort(unreadable)
	for i, block := range unreadable {
		if i == 0 || unreadable[i-1]+format.BlockSize != block {
			seg.report(block, "the disk cannot read it")
		}
	}
}

// blame returns the damage that p shows, or nil.
func (seg *scanned) blame(p *segment.Piece) *Damage {
	switch {
	case !p.Damaged:
		return nil
	case seg.whole != nil:
		return seg.whole
	case seg.cut != nil && max(p.End, p.Offset+format.FrameHeaderSize) > seg.fileSize:
		return seg.cut
	case p.IsHole():
		return seg.report(p.Offset, "a frame's header does not check out")
	}
	return seg.report(p.Offset, kindNames[p.Kind]+" does not check out")
}

var kindNames = map[format.Kind]string{
	format.KindCheckpoint: "the checkpoint", format.KindBatch: "a batch",
	format.KindDeletion: "a deletion", format.KindMove: "a batch of moved entries",
}

// add gives the records of a piece the next numbers.
func (seg *scanned) add(p *segment.Piece, cause *Damage) {
	first := len(seg.slots)
	seg.slots = append(seg.slots, p.Slots...)
	for i, term := range p.Terms {
		seg.terms.addAt(uint64(first+i), term)
	}
	for i, bad := range p.Bad {
		if bad {
			seg.slots[first+i] = lostSlot(cause)
		}
	}
}

// readFinished numbers the records of a segment whose length and count are known. Before the first
// hole they count from its start, and after the last from its end. Only the index file can place the rest.
func (r *surveyor) readFinished(seg *scanned) {
	count := int(seg.ref.Count)
	seg.slots = make([]format.Slot, 0, min(int64(count), seg.fileSize/format.RecordHeaderSize))
	var hole *Damage
	var head, tail int // the records before the first hole, and before the end of the last
	r.scan(seg, segment.Reach{Flushed: seg.ref.Length}, func(p *segment.Piece, cause *Damage) {
		seg.add(p, cause)
		if p.IsHole() && hole == nil {
			head, hole = len(seg.slots), cause
		}
		if p.IsHole() {
			tail = len(seg.slots)
		}
	})
	between := count - head - len(seg.slots[tail:])
	if between < 0 || between > 0 && hole == nil {
		head, tail, between = 0, len(seg.slots), count
		hole = seg.report(seg.ref.Length, "it has not as many records as the checkpoint says")
	}
	if hole != nil {
		seg.slots = slices.Replace(seg.slots, head, tail, slices.Repeat([]format.Slot{lostSlot(hole)}, between)...)
	}
	if len(seg.damage) > 0 && seg.whole == nil {
		r.consultIndex(seg)
	}
}

// consultIndex reads the records that the frames do not vouch for as the store
// itself does, by their slots in the index file.
func (r *surveyor) consultIndex(seg *scanned) {
	file, err := r.dir.FS.Open(r.path(seg.File.IndexName()), vfs.Read)
	if r.failed(err) {
		return
	}
	defer file.Close()
	raw := make([]byte, format.SlotSize)
	for n := range seg.ref.Count {
		if seg.causeOf(n) == nil {
			continue
		}
		size, _ := file.ReadAt(raw, format.SlotOffset(n)) // a short slot does not decode
		slot, ok := format.DecodeSlot(raw[:size], seg.Salt, n)
		switch {
		case !ok:
		case seg.cut != nil && int64(slot.Offset)+int64(slot.Size) > seg.fileSize:
			seg.slots[n] = lostSlot(seg.cut)
		case !r.failed(seg.Read(slot, new(raft.Log))):
			seg.slots[n] = slot
		case seg.damageThrough(int64(slot.Offset)) > 0:
			seg.slots[n].Offset = slot.Offset
		}
	}
}
