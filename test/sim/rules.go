package sim

import (
	"math"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
)

// rules is the model's account of the low water mark. It shares no code with
// the store's.
type rules struct {
	lowtide.Retention
	listed []*raft.SnapshotMeta // what the store last saw of Snapshots
	holds  []lowtide.Hold
	now    time.Time
}

func (w *world) rules() rules {
	return rules{Retention: w.opts.Retention, listed: w.listed, holds: w.model.stable().holds, now: w.now}
}

// barrier returns s's barrier, raised past each snapshot that disagrees with it.
func (r rules) barrier(s logState) uint64 {
	first, _ := s.bounds()
	barrier := s.barrier
	for _, snapshot := range r.current() {
		if e := s.at(snapshot.Index); snapshot.Index >= first && (e == nil || e.Term != snapshot.Term) {
			barrier = max(barrier, snapshot.Index+1)
		}
	}
	return barrier
}

// current returns the listed snapshots, except those that follow one of a later term.
func (r rules) current() []*raft.SnapshotMeta {
	return slices.DeleteFunc(slices.Clone(r.listed), func(s *raft.SnapshotMeta) bool {
		return slices.ContainsFunc(r.listed, func(o *raft.SnapshotMeta) bool { return o.Term > s.Term && o.Index <= s.Index })
	})
}

// wiped returns s without its entries, and with its marks just past the snapshots.
func (r rules) wiped(s logState) logState {
	var mark uint64
	for _, snapshot := range r.current() {
		if snapshot.Index > 0 {
			mark = max(mark, snapshot.Index+1)
		}
	}
	return logState{history: s.history, requested: mark, effective: exactly(mark)}
}

// apply returns s with its marks moved.
func (r rules) apply(s logState) logState {
	if len(s.entries) == 0 {
		return s
	}
	s.barrier = r.barrier(s)
	mark := exactly(s.requested)
	lower := func(to span) { mark = span{min(mark.lo, to.lo), min(mark.hi, to.hi)} }
	raise := func(to span) {
		mark = span{max(mark.lo, min(to.lo, s.requested)), max(mark.hi, min(to.hi, s.requested))}
	}

	if r.KeepForSnapshots {
		lower(exactly(r.oldestSnapshot()))
	}
	if r.MinEntries > 0 {
		lower(s.before(max(0, len(s.entries)-int(r.MinEntries))))
	}
	if r.MinAge > 0 {
		lower(s.storedAfter(r.now.Add(-r.MinAge)))
	}
	raise(exactly(2)) // no floor keeps entry 1
	if r.MaxAge > 0 {
		raise(s.storedAfter(r.now.Add(-r.MaxAge)))
	}
	if r.MaxBytes > 0 || r.MinFreeDisk > 0 {
		raise(span{0, s.requested}) // the model knows nothing of sizes
	}
	for _, hold := range r.holds {
		switch _, last := s.bounds(); {
		case hold.Lost || max(hold.Index, 1) < s.barrier:
		case hold.Index < last && s.at(max(hold.Index, 1)) == nil:
			// A hold in a gap is lost if the mark reaches it, and then keeps nothing.
			lower(span{hold.Index, math.MaxUint64})
		default:
			lower(exactly(hold.Index))
		}
	}
	raise(exactly(max(s.barrier, s.effective.lo)))
	s.effective = mark
	return s
}

func (r rules) oldestSnapshot() (index uint64) {
	for i, snapshot := range r.listed {
		if i == 0 || snapshot.Index < index {
			index = snapshot.Index
		}
	}
	return index
}

// before returns the marks that keep the ith entry and none below it.
func (s logState) before(i int) span {
	marks := span{0, math.MaxUint64}
	if i > 0 {
		marks.lo = s.entries[i-1].Index + 1
	}
	if i < len(s.entries) {
		marks.hi = s.entries[i].Index
	}
	return marks
}

// storedAfter returns the marks that keep the log from its first entry stored
// later than t.
func (s logState) storedAfter(t time.Time) span {
	if i := slices.IndexFunc(s.entries, func(e *entry) bool { return e.stored.After(t) }); i >= 0 {
		return s.before(i)
	}
	return s.before(len(s.entries))
}

// snapshotStore lists the snapshots of a world. The store calls nothing else.
type snapshotStore struct {
	raft.SnapshotStore
	world *world
}

func (s snapshotStore) List() ([]*raft.SnapshotMeta, error) { return s.world.snapshots, nil }
