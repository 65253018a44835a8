package offline

import (
	"slices"
	"sort"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/segment"
)

// span is a run of consecutive indexes with one fate. Without a cause it is
// sound. With one it is doubtful if it has slots, and otherwise unreadable.
type span struct {
	Range
	cause   *Damage
	scanned *scanned
	slot    uint32 // the number of the first slot in source
	slots   []format.Slot
}

// part returns the span's entries from first to last.
func (sp span) part(first, last uint64) span {
	if len(sp.slots) > 0 {
		from, to := first-sp.First, last-sp.First+1
		sp.slot, sp.slots = sp.slot+uint32(from), sp.slots[from:to:to]
	}
	sp.Range = Range{First: first, Last: last}
	return sp
}

// spans is the log.
type spans struct {
	all []span // they ascend and do not overlap
	// doubted is the index below which a further doubt changes nothing.
	doubted uint64
}

// isOpen reports whether the end of the log is unknown.
func (l *spans) isOpen() bool {
	n := len(l.all)
	return n > 0 && l.all[n-1].Last == Unknown && len(l.all[n-1].slots) == 0
}

// remove takes out a range, and returns where it was.
func (l *spans) remove(r Range) int {
	all := l.all
	from := sort.Search(len(all), func(i int) bool { return all[i].Last >= r.First })
	to := sort.Search(len(all), func(i int) bool { return all[i].First > r.Last })
	if from >= to {
		return from
	}
	at := from
	var rest []span
	if low := all[from]; low.First < r.First {
		rest, at = append(rest, low.part(low.First, r.First-1)), at+1
	}
	if high := all[to-1]; high.Last > r.Last {
		rest = append(rest, high.part(r.Last+1, high.Last))
	}
	l.all = slices.Replace(all, from, to, rest...)
	return at
}

// put replaces what the log has at sp's indexes. It does not keep sp's slots.
func (l *spans) put(sp span) {
	l.doubted = min(l.doubted, sp.First)
	at := l.remove(sp.Range)
	if at > 0 {
		before := &l.all[at-1]
		if before.Last+1 == sp.First && before.cause == sp.cause && before.scanned == sp.scanned &&
			(len(before.slots) == 0) == (len(sp.slots) == 0) && before.slot+uint32(len(before.slots)) == sp.slot {
			before.Last, before.slots = sp.Last, append(before.slots, sp.slots...)
			return
		}
	}
	sp.slots = slices.Clone(sp.slots)
	l.all = slices.Insert(l.all, at, sp)
}

// keep adds the sound entry in slot n of src.
func (l *spans) keep(src *scanned, n uint32, slot format.Slot) {
	l.put(span{Range: Range{First: slot.Index, Last: slot.Index}, scanned: src, slot: n, slots: []format.Slot{slot}})
}

// lose makes a range unreadable.
func (l *spans) lose(r Range, cause *Damage) { l.put(span{Range: r, cause: cause}) }

// doubt accounts for frames that may have done anything: removed any entry, and
// added any from floor on.
func (l *spans) doubt(cause *Damage, floor uint64) {
	from := sort.Search(len(l.all), func(i int) bool { return l.all[i].Last >= l.doubted })
	for i := from; i < len(l.all); i++ {
		// A segment that is gone is no damage if the lost frames emptied it.
		if sp := &l.all[i]; sp.cause == nil || sp.cause.absent && len(sp.slots) == 0 && sp.Last != Unknown {
			sp.cause = cause
		}
	}
	if !cause.absent {
		l.doubted = Unknown
	}
	if n := len(l.all); n == 0 {
		l.lose(Range{First: max(1, floor), Last: Unknown}, cause)
	} else if last := l.all[n-1].Last; last != Unknown {
		l.lose(Range{First: last + 1, Last: Unknown}, cause)
	}
}

// charge tells each cause which entries it costs.
func (l *spans) charge() {
	for _, sp := range l.all {
		if sp.cause == nil {
			continue
		}
		ranges := &sp.cause.Unreadable
		if len(sp.slots) > 0 {
			ranges = &sp.cause.Doubtful
		}
		if n := len(*ranges) - 1; n >= 0 && (*ranges)[n].Last+1 == sp.First {
			(*ranges)[n].Last = sp.Last
		} else {
			*ranges = append(*ranges, sp.Range)
		}
	}
}

// pieceSpans are the spans as the logstate.Entries that one piece of src changes.
type pieceSpans struct {
	*spans
	src   *scanned
	first uint32 // the number of the piece's first slot
	piece *segment.Piece
	cause *Damage // of its bad records
}

func (l pieceSpans) Bounds() (first, last uint64, ok bool) {
	if all := l.all; len(all) > 0 {
		return all[0].First, all[len(all)-1].Last, true
	}
	return 0, 0, false
}

// Insert loses the entries that a batch's bad records replaced. A move changes no
// entry, so one whose copy is bad stays where it was.
func (l pieceSpans) Insert(frame *segment.Frame) error {
	if frame.Kind == format.KindBatch && l.piece.Damaged {
		l.lose(Range{First: frame.Slots[0].Index, Last: frame.Slots[len(frame.Slots)-1].Index}, l.cause)
	}
	l.keepGood()
	return nil
}

func (l pieceSpans) keepGood() {
	for i, slot := range l.piece.Slots {
		if !l.piece.Damaged || !l.piece.Bad[i] {
			l.keep(l.src, l.first+uint32(i), slot)
		}
	}
}

func (l pieceSpans) Delete(from, to uint64) error {
	if from <= to {
		l.remove(Range{First: from, Last: to})
	}
	return nil
}

// slotsWithin returns the slots of the span's entries that lie in a range.
func (sp span) slotsWithin(r Range) []format.Slot {
	both, ok := Overlap(sp.Range, r)
	if !ok {
		return nil
	}
	return sp.part(both.First, both.Last).slots
}
