package offline

import (
	"iter"
	"slices"
	"sort"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/segment"
)

// span is a run of consecutive indexes with one fate. Without a cause it is
// sound. With one it is doubtful if it is in a segment, and otherwise unreadable.
type span struct {
	Range
	cause *Damage
	in    *scanned
	slot  uint32 // the number of its first slot there
}

func (sp span) slots() []format.Slot { return sp.in.slots[sp.slot:][:sp.Last-sp.First+1] }

// part returns the span's entries from first to last.
func (sp span) part(first, last uint64) span {
	return span{Range{First: first, Last: last}, sp.cause, sp.in, sp.slot + uint32(first-sp.First)}
}

// continues reports whether sp and the span before it could be one.
func (sp span) continues(before span) bool {
	return before.Last+1 == sp.First && before.cause == sp.cause && before.in == sp.in &&
		(sp.in == nil || before.slot+uint32(sp.First-before.First) == sp.slot)
}

// spans is the log.
type spans struct {
	all []span // they ascend and do not overlap
	// doubted is the index below which a further doubt changes nothing.
	doubted uint64
}

// readable yields the parts of the log within a range that are in a segment.
func (l *spans) readable(within Range) iter.Seq[span] {
	return func(yield func(span) bool) {
		for _, sp := range l.all[l.search(within.First):] {
			both, ok := Overlap(sp.Range, within)
			if ok && sp.in != nil && !yield(sp.part(both.First, both.Last)) {
				return
			}
		}
	}
}

// search returns the position of the first span that reaches index.
func (l *spans) search(index uint64) int {
	return sort.Search(len(l.all), func(i int) bool { return l.all[i].Last >= index })
}

// Bounds is that of logstate.Entries.
func (l *spans) Bounds() (first, last uint64, ok bool) {
	if len(l.all) == 0 {
		return 0, 0, false
	}
	return l.all[0].First, l.all[len(l.all)-1].Last, true
}

// isOpen reports whether the end of the log is unknown.
func (l *spans) isOpen() bool {
	n := len(l.all)
	return n > 0 && l.all[n-1].Last == Unknown && l.all[n-1].in == nil
}

// remove takes out the indexes from first to last.
func (l *spans) remove(first, last uint64) {
	from := l.search(first)
	to := from
	var rest []span
	for ; first <= last && to < len(l.all) && l.all[to].First <= last; to++ {
		sp := l.all[to]
		if sp.First < first {
			rest = append(rest, sp.part(sp.First, first-1))
		}
		if sp.Last > last {
			rest = append(rest, sp.part(last+1, sp.Last))
		}
	}
	l.all = slices.Replace(l.all, from, to, rest...)
}

// put replaces what the log has at sp's indexes.
func (l *spans) put(sp span) {
	l.doubted = min(l.doubted, sp.First)
	l.remove(sp.First, sp.Last)
	at := l.search(sp.First)
	if at > 0 && sp.continues(l.all[at-1]) {
		l.all[at-1].Last = sp.Last
	} else {
		l.all = slices.Insert(l.all, at, sp)
	}
}

// keep adds the sound entries among the slots of seg from one number up to another.
func (l *spans) keep(seg *scanned, from, to uint32) {
	for n := from; n < to; n++ {
		if seg.causeOf(n) != nil {
			continue
		}
		first := n
		for n+1 < to && seg.causeOf(n+1) == nil && seg.slots[n+1].Index == seg.slots[n].Index+1 {
			n++
		}
		l.put(span{Range: Range{First: seg.slots[first].Index, Last: seg.slots[n].Index}, in: seg, slot: first})
	}
}

// lose makes the indexes from first to last unreadable.
func (l *spans) lose(first, last uint64, cause *Damage) {
	if first <= last {
		l.put(span{Range: Range{First: first, Last: last}, cause: cause})
	}
}

// doubt accounts for frames that may have done anything: removed any entry, and
// added any from floor on.
func (l *spans) doubt(cause *Damage, floor uint64) {
	for i := l.search(l.doubted); i < len(l.all); i++ {
		sp := &l.all[i]
		// A segment that is gone is no damage if the lost frames emptied it.
		if sp.cause == nil || sp.cause.absent && sp.in == nil && sp.Last != Unknown {
			sp.cause = cause
		}
	}
	if !cause.absent {
		l.doubted = Unknown
	}
	_, last, ok := l.Bounds()
	if !ok {
		l.lose(max(1, floor), Unknown, cause)
	} else if last != Unknown {
		l.lose(last+1, Unknown, cause)
	}
}

// terms returns those of the log, or nil if it has to do with any damage.
func (l *spans) terms() (terms termRuns) {
	for _, sp := range l.all {
		if sp.cause != nil || len(sp.in.damage) > 0 {
			return nil
		}
		shift := sp.First - uint64(sp.slot)
		for _, run := range sp.in.terms.within(Range{First: sp.First - shift, Last: sp.Last - shift}) {
			terms = append(terms, termRun{Range{First: run.First + shift, Last: run.Last + shift}, run.term})
		}
	}
	return terms
}

// charge tells each cause which entries it costs.
func (l *spans) charge() {
	for _, sp := range l.all {
		if sp.cause != nil && sp.in == nil {
			sp.cause.Unreadable = logstate.Joined(sp.cause.Unreadable, sp.Range)
		} else if sp.cause != nil {
			sp.cause.Doubtful = logstate.Joined(sp.cause.Doubtful, sp.Range)
		}
	}
}

// frameSpans are the spans as the logstate.Entries that the newest frame of a segment changes.
type frameSpans struct {
	*spans
	seg   *scanned
	cause *Damage // of the frame's bad records
}

// Insert loses the entries that a batch's bad records replaced. A move changes no
// entry, so one whose copy is bad stays where it was.
func (l frameSpans) Insert(frame *segment.Frame) error {
	if frame.Kind == format.KindBatch && l.cause != nil {
		l.lose(frame.Slots[0].Index, frame.Slots[len(frame.Slots)-1].Index, l.cause)
	}
	l.keep(l.seg, l.seg.ref.Count-uint32(len(frame.Slots)), l.seg.ref.Count)
	return nil
}

func (l frameSpans) Delete(from, to uint64) error {
	l.remove(from, to)
	return nil
}
