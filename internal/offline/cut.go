package offline

import (
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
)

// cutFacts are what a repair is decided on.
type cutFacts struct {
	Runs []Run
	// Snapshot is the index of the newest snapshot that checks out, or zero.
	Snapshot uint64
	// Barrier is the index below which entries may never have been committed.
	Barrier            uint64
	VoteLost, KeysLost bool
	Holds              []format.Hold
}

// Cut is what a repair does. A nil range is no entry.
type Cut struct {
	// Keep is the repaired log. It has no gap, nor one after the snapshot.
	Keep *Range `json:"keeps"`
	// Covered bounds the entries that go and that the snapshot makes up for, and
	// Lost those that go and that nothing does.
	Covered *Range `json:"covered_by_snapshot"`
	Lost    *Range `json:"loses"`
	// Holds are the repaired store's, and Overrun names the ones that become lost.
	Holds   []format.Hold `json:"-"`
	Overrun []Name        `json:"lost_holds,omitempty"`
	// LosesData is true if the node forgets something that it may have promised
	// its cluster to remember.
	LosesData bool `json:"must_rejoin"`
}

// decideCut plans a repair. Raft starts from the snapshot and reads every entry after
// it, so the log can be only the sound run that reaches the snapshot.
func decideCut(f cutFacts) (p Cut) {
	next := max(f.Snapshot, f.Snapshot+1)
	first, last := next, f.Snapshot // of what is kept
	for _, run := range f.Runs {
		if run.Sound && run.First <= next && run.Last >= f.Snapshot {
			first, last = max(run.First, min(f.Barrier, next)), run.Last
		}
	}
	if first <= last {
		p.Keep = &Range{First: first, Last: last}
	}
	for _, run := range f.Runs {
		if run.First < first {
			p.Covered = &Range{First: f.Runs[0].First, Last: min(run.Last, first-1)}
		}
		if run.Last > last {
			p.Lost = &Range{First: last + 1, Last: run.Last}
		}
	}

	var lost []format.Hold
	p.Holds, lost = logstate.LoseHolds(f.Holds, first)
	for _, hold := range lost {
		p.Overrun = append(p.Overrun, Name(hold.Name))
	}
	p.LosesData = p.Lost != nil || f.VoteLost || f.KeysLost
	return p
}

// Cut decides the repair of the surveyed store. snapshot is the newest that
// checks out, or the zero value.
func (s *Source) Cut(snapshot Snapshot) Cut {
	node := s.Node(nil, s.knownTerm)
	node.Snapshots = []logstate.Snapshot{snapshot.Last()}
	runs := s.Survey.Runs()
	if node.Supersedes(snapshot.Last()) {
		// Nothing is lost with such entries, and alone they would pass for a replaced store's.
		if last := &runs[len(runs)-1]; last.Sound && last.First <= snapshot.Index {
			last.Last = snapshot.Index
		}
	}
	return decideCut(cutFacts{
		Runs: runs, Snapshot: snapshot.Index, Barrier: node.Barrier(),
		VoteLost: s.Survey.VoteLost, KeysLost: s.Survey.KeysLost || s.Survey.SomeKeysLost, Holds: s.Holds,
	})
}
