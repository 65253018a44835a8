package offline

import (
	"bytes"
	"maps"
	"slices"

	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/segment"
)

// readLog finds the active segment and follows the log to its end.
func (r *surveyor) readLog() {
	end, saved := r.end, r.into.History.Changed
	if r.VoteLost {
		end = r.newestSegment()
	}
	if saved.Seq == end.Flushed.Seq && end.Flushed.Before(saved) {
		end.Flushed, end.Clean = saved, false // the history is saved only after a flush
	}
	if end.File != 0 {
		r.readActive(end)
	}
	if r.VoteLost {
		r.checkNoneIsNewer(end.Flushed.Seq)
	}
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
	doubt := func(file, problem string) { r.doubt(r.report(Place{File: file, Problem: problem})) }
	read := func(number format.FileNumber) bool {
		return slices.ContainsFunc(r.segments, func(seg *scanned) bool { return seg.File == number }) ||
			slices.ContainsFunc(r.headers, func(h format.SegmentHeader) bool { return h.File == number })
	}
	for _, number := range slices.Sorted(maps.Keys(r.files.Segments)) {
		written := bytes.Trim(r.peek(number.SegmentName(), 0, format.BlockSize), "\x00")
		if len(written) > 0 && !read(number) {
			doubt(number.SegmentName(), "it may be the newest segment, and its header does not check out")
		}
	}
	for _, number := range slices.Sorted(maps.Keys(r.files.Indexes)) {
		if !read(number) && !r.spans.isOpen() {
			doubt(number.SegmentName(), "it may be the newest segment, and only its index file is left")
		}
	}
	if r.into.History.Changed.Seq > seq && !r.spans.isOpen() {
		doubt(format.HistoryName, "it is newer than every segment, so the newest is missing")
	}
}

func (r *surveyor) doubt(cause *Damage) { r.spans.doubt(cause, r.into.Marks.Effective) }

func (r *surveyor) readActive(end format.LogEnd) {
	seg := r.open(format.SegmentRef{File: end.File, Salt: end.Salt, Seq: end.Flushed.Seq, Length: end.Flushed.Offset}, true)
	// What Close saved vouches for the log whatever became of the frames.
	closing, saved := index.ReadClosing(seg.Segment, end.Flushed.Offset)
	checkpoint, err := format.DecodeCheckpoint(closing.Checkpoint)
	if !saved || !end.Clean || err != nil {
		r.replay(seg, segment.Reach{Flushed: end.Flushed.Offset, Open: !end.Clean})
		return
	}
	seg.ref.Count = closing.Count
	r.restore(checkpoint, seg)
}

// restore sets the log to a checkpoint, and reads the segments that it lists.
// active is given if the checkpoint is the one that Close saved.
func (r *surveyor) restore(checkpoint format.Checkpoint, active *scanned) {
	r.into.Marks, r.into.Commit = checkpoint.Marks, checkpoint.Commit
	segments := map[format.FileNumber]*scanned{}
	for _, ref := range checkpoint.Segments {
		if active != nil && ref.File == active.File {
			active.ref, segments[ref.File] = ref, active
			continue
		}
		segments[ref.File] = r.open(ref, false)
		r.readFinished(segments[ref.File])
	}
	if active != nil { // it is not listed if it has no live entry
		r.readFinished(active)
	}
	for _, e := range checkpoint.Extents {
		r.restoreExtent(segments[e.File], e)
	}
}

// restoreExtent adds an extent to the log. One that has gaps only bounds the index of a record that is lost.
func (r *surveyor) restoreExtent(seg *scanned, e format.ExtentRef) {
	lowest, added, end := e.First, e.Slot, e.Slot+e.Count
	for n := e.Slot; n < end; n++ {
		cause := seg.causeOf(n)
		if cause == nil {
			lowest = seg.slots[n].Index + 1
			continue
		}
		highest := lowest // the last of a run of lost records takes what is left
		if n+1 == end {
			highest = e.Last
		} else if seg.causeOf(n+1) == nil {
			highest = seg.slots[n+1].Index - 1
		}
		r.spans.keep(seg, added, n)
		r.spans.lose(lowest, highest, cause)
		lowest, added = lowest+1, n+1
	}
	r.spans.keep(seg, added, end)
}

// replay follows the frames of seg from its checkpoint on.
func (r *surveyor) replay(seg *scanned, reach segment.Reach) {
	r.scan(seg, reach, func(p *segment.Piece, cause *Damage) {
		seg.add(p, cause)
		before := seg.ref.Count
		seg.ref.Count, seg.ref.Length = uint32(len(seg.slots)), max(seg.ref.Length, p.End)
		switch {
		case p.Offset == format.SegmentHeaderSize:
			r.applyCheckpoint(seg, p, cause)
		case p.IsHole(), p.Damaged && p.Kind == format.KindDeletion,
			p.Damaged && p.Kind == format.KindBatch && !r.placeBadRecords(p):
			r.doubt(cause) // too little is left of the frame to know what it did
			r.spans.keep(seg, before, seg.ref.Count)
		default:
			r.apply(seg, p, cause)
		}
		if !p.IsHole() {
			r.into.Commit = p.Commit // its header is sound, whatever its body is
		}
	})
}

func (r *surveyor) apply(seg *scanned, p *segment.Piece, cause *Damage) {
	if p.Kind == format.KindBatch && r.spans.isOpen() && p.Slots[len(p.Slots)-1].Index != Unknown {
		r.spans.remove(p.Slots[len(p.Slots)-1].Index+1, Unknown) // raft appends only at the end, so a batch shows that
	}
	err := r.into.Apply(frameSpans{&r.spans, seg, cause}, seg.Seq, &p.Frame)
	if err != nil {
		r.doubt(seg.report(p.Offset, "a deletion does not decode"))
	} else if p.Kind == format.KindDeletion && r.into.Marks.Effective > 0 {
		r.spans.remove(0, r.into.Marks.Effective-1) // in case a lost frame moved the mark
	}
}

// applyCheckpoint starts the log. Without a checkpoint it replays the segment
// before, whose entries are worth showing, though nothing says where it ended.
func (r *surveyor) applyCheckpoint(seg *scanned, p *segment.Piece, cause *Damage) {
	if cause == nil {
		checkpoint, err := format.DecodeCheckpoint(p.Message)
		if err == nil {
			r.restore(checkpoint, nil)
			return
		}
		cause = seg.report(p.Offset, "the checkpoint does not decode")
	}
	for _, h := range slices.Backward(r.headers) {
		if h.Seq < seg.Seq {
			r.replay(r.open(format.SegmentRef{File: h.File, Salt: h.Salt, Seq: h.Seq}, false), segment.Reach{Open: true})
			break
		}
	}
	r.doubt(cause)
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
	_, end, filled := r.spans.Bounds()
	appends := filled && !r.spans.isOpen() && first == end+1
	agrees := n > 1 && p.Slots[0].Index == first && p.Slots[n-1].Index == last
	if last < first || !appends && !agrees {
		return false
	}
	for i := range p.Slots {
		p.Slots[i].Index = first + uint64(i)
	}
	return true
}
