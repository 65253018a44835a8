package offline

import (
	"maps"
	"slices"

	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

// readLog finds the active segment and follows the log to its end.
func (r *surveyor) readLog() error {
	end := r.end
	if r.VoteLost {
		end = r.newestSegment()
	}
	if saved := r.History.Changed; saved.Seq == end.Flushed.Seq && end.Flushed.Before(saved) {
		end.Flushed, end.Clean = saved, false // the history is saved only after a flush
	}
	if end.File != 0 {
		if err := r.readActive(end); err != nil {
			return err
		}
	}
	if r.VoteLost {
		r.checkNoneIsNewer(end.Flushed.Seq)
	}
	return nil
}

// newestSegment stands in for the meta file.
func (r *surveyor) newestSegment() (end format.LogEnd) {
	if len(r.headers) == 0 {
		return end
	}
	newest := r.headers[len(r.headers)-1]
	end = format.LogEnd{File: newest.File, Salt: newest.Salt,
		Flushed: format.Position{Seq: newest.Seq, Offset: format.SegmentHeaderSize + 1}}
	h, err := format.DecodeIndexHeader(r.peek(newest.File.IndexName(), 0, format.IndexHeaderSize))
	if err == nil && h.Salt == newest.Salt {
		end.Flushed.Offset = h.Length
	}
	return end
}

// checkNoneIsNewer puts the log in doubt if, without the meta file to say so, the
// segment numbered seq may not have been the last.
func (r *surveyor) checkNoneIsNewer(seq uint64) {
	doubt := func(file, problem string) {
		r.spans.doubt(r.report(Place{File: file, Problem: problem}), r.Marks.Effective)
	}
	read := func(number format.FileNumber) bool {
		return slices.ContainsFunc(r.segments, func(src *scanned) bool { return src.File == number }) ||
			slices.ContainsFunc(r.headers, func(h format.SegmentHeader) bool { return h.File == number })
	}
	for _, number := range slices.Sorted(maps.Keys(r.files.Segments)) {
		written := slices.ContainsFunc(r.peek(number.SegmentName(), 0, format.BlockSize),
			func(b byte) bool { return b != 0 })
		if written && !read(number) {
			doubt(number.SegmentName(), "it may be the newest segment, and its header does not check out")
		}
	}
	for _, number := range slices.Sorted(maps.Keys(r.files.Indexes)) {
		if !read(number) && !r.spans.isOpen() {
			doubt(number.SegmentName(), "it may be the newest segment, and only its index file is left")
		}
	}
	if r.History.Changed.Seq > seq && !r.spans.isOpen() {
		doubt(format.HistoryName, "it is newer than every segment, so the newest is missing")
	}
}

// peek returns as much of size bytes of a file as can be read.
func (r *surveyor) peek(name string, offset int64, size int) []byte {
	file, err := r.dir.FS.Open(r.path(name), vfs.Read)
	if err != nil {
		return nil
	}
	defer file.Close()
	b := make([]byte, size)
	n, _ := file.ReadAt(b, offset)
	return b[:n]
}

func (r *surveyor) readActive(end format.LogEnd) error {
	src, err := r.open(format.SegmentRef{File: end.File, Salt: end.Salt, Seq: end.Flushed.Seq,
		Length: end.Flushed.Offset}, true)
	if err != nil {
		return err
	}
	// What Close saved vouches for the log whatever became of the frames.
	closing, ok := index.ReadClosing(src.Segment, end.Flushed.Offset)
	if ok && end.Clean {
		if cp, err := format.DecodeCheckpoint(closing.Checkpoint); err == nil {
			src.ref.Count = closing.Count
			return r.restore(cp, src)
		}
	}
	return r.replay(src, segment.Reach{Flushed: end.Flushed.Offset, Open: !end.Clean})
}

// restore sets the log to a checkpoint, and reads the segments that it lists.
// active is given if the checkpoint is the one that Close saved.
func (r *surveyor) restore(cp format.Checkpoint, active *scanned) (err error) {
	r.Marks, r.Commit = cp.Marks, cp.Commit
	extents := map[format.FileNumber][]format.ExtentRef{}
	for _, e := range cp.Extents {
		extents[e.File] = append(extents[e.File], e)
	}
	for _, ref := range cp.Segments {
		src := active
		if active != nil && ref.File == active.File {
			active.ref, active = ref, nil
		} else if src, err = r.open(ref, false); err != nil {
			return err
		}
		records, err := r.readSealed(src)
		if err != nil {
			return err
		}
		for _, e := range extents[ref.File] {
			r.restoreExtent(src, e, records[e.Slot:][:e.Count])
		}
	}
	if active != nil { // it has no live entry
		_, err = r.readSealed(active)
	}
	return err
}

func (r *surveyor) restoreExtent(src *scanned, e format.ExtentRef, records []record) {
	dense, next := e.Last-e.First == uint64(e.Count-1), e.First
	var lost *Damage // of records from next on, whose indexes only a later one bounds
	for n, rec := range records {
		switch {
		case rec.cause == nil:
			if lost != nil && next < rec.Index {
				r.spans.lose(Range{First: next, Last: rec.Index - 1}, lost)
			}
			r.spans.keep(src, e.Slot+uint32(n), rec.Slot)
			lost, next = nil, rec.Index+1
		case dense:
			r.spans.lose(Range{First: next, Last: next}, rec.cause)
			next++
		default:
			lost = rec.cause
		}
	}
	if lost != nil {
		r.spans.lose(Range{First: next, Last: e.Last}, lost)
	}
}

// replay follows the frames of src from its checkpoint on.
func (r *surveyor) replay(src *scanned, reach segment.Reach) error {
	return r.scan(src, reach, func(p *segment.Piece, cause *Damage) error {
		into := pieceSpans{&r.spans, src, src.ref.Count, p, cause}
		src.ref.Count, src.ref.Length = src.ref.Count+uint32(len(p.Slots)), max(src.ref.Length, p.End)
		if !p.IsHole() {
			defer func() { r.Commit = p.Commit }() // its header is sound, whatever its body is
		}
		if p.Offset == format.SegmentHeaderSize {
			return r.applyCheckpoint(src, p, cause)
		}
		if !r.canApply(p, cause) {
			r.spans.doubt(cause, r.Marks.Effective)
			into.keepGood()
			return nil
		}
		if err := r.Apply(into, src.Seq, &p.Frame); err != nil {
			r.spans.doubt(src.report(p.Offset, "a deletion does not decode"), r.Marks.Effective)
		} else if p.Kind == format.KindDeletion && r.Marks.Effective > 0 {
			r.spans.remove(Range{First: 0, Last: r.Marks.Effective - 1}) // in case a lost frame moved the mark
		}
		return nil
	})
}

// canApply reports whether enough is left of a frame to know what it did.
func (r *surveyor) canApply(p *segment.Piece, cause *Damage) bool {
	switch {
	case p.IsHole():
		return false
	case p.Kind == format.KindDeletion:
		return cause == nil
	case p.Kind != format.KindBatch:
		return true
	case p.Damaged && !r.placeBadRecords(p):
		return false
	}
	if last := p.Slots[len(p.Slots)-1].Index; r.spans.isOpen() && last != Unknown {
		// Raft appends only at the end, so a batch shows where that is.
		r.spans.remove(Range{First: last + 1, Last: Unknown})
	}
	return true
}

// applyCheckpoint starts the log. Without a checkpoint it replays the segment
// before, whose entries are worth showing, though nothing says where it ended.
func (r *surveyor) applyCheckpoint(src *scanned, p *segment.Piece, cause *Damage) error {
	if cause == nil {
		cp, err := format.DecodeCheckpoint(p.Message)
		if err == nil {
			return r.restore(cp, nil)
		}
		cause = src.report(p.Offset, "the checkpoint does not decode")
	}
	for _, h := range slices.Backward(r.headers) {
		if h.Seq >= src.Seq {
			continue
		}
		before, err := r.open(format.SegmentRef{File: h.File, Salt: h.Salt, Seq: h.Seq}, false)
		if err == nil {
			err = r.replay(before, segment.Reach{Open: true})
		}
		if err != nil {
			return err
		}
		break
	}
	r.spans.doubt(cause, r.Marks.Effective)
	return nil
}

// placeBadRecords gives the bad slots of a batch their indexes, if two witnesses
// agree on them. Otherwise it may have overwritten any entry. The witnesses are
// its first record, its last, and the end of the log before it.
func (r *surveyor) placeBadRecords(p *segment.Piece) bool {
	n := len(p.Slots)
	first := p.Slots[0].Index
	if good := slices.Index(p.Bad, false); good >= 0 {
		first = p.Slots[good].Index - uint64(good)
	}
	for i, slot := range p.Slots {
		if !p.Bad[i] && slot.Index != first+uint64(i) {
			return false
		}
	}
	last := first + uint64(n-1)
	appends := len(r.spans.all) > 0 && !r.spans.isOpen() && first == r.spans.all[len(r.spans.all)-1].Last+1
	agrees := n > 1 && p.Slots[0].Index == first && p.Slots[n-1].Index == last
	if last < first || !appends && !agrees {
		return false
	}
	for i := range p.Slots {
		p.Slots[i].Index = first + uint64(i)
	}
	return true
}
