package offline

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/logstate"
)

// Footing is what a node starts on, besides its log.
type Footing struct {
	// From is the snapshot that raft would start from, and Snapshots are all that there is a trace of.
	From      logstate.Snapshot
	Snapshots []logstate.Snapshot
	// Term is that of a stable store which lies apart, and otherwise zero.
	Term uint64

	termOnly bool // the log or the snapshots may be elsewhere
}

// check judges a Build's copy as raftnode.Start will. term is the copy's own.
func (f Footing) check(copied *Source, log termRuns, term uint64) error {
	node := copied.Node(log.ranges(), log.termAt)
	node.Snapshots, node.Term, node.HasTerm = f.Snapshots, cmp.Or(f.Term, term), true
	refusal := node.CheckTerm()
	if !f.termOnly {
		refusal = cmp.Or(refusal, node.CheckStart(f.From), log.checkOrder(f.From))
	}
	if refusal != nil {
		return fmt.Errorf("the result is not put in place, since %w", refusal)
	}
	return nil
}

// checkHasTerm refuses a node whose term is not in the stores that were named.
func (f Files) checkHasTerm(node logstate.Node) error {
	switch {
	case node.HasTerm || node.CheckTerm() == nil:
		return nil
	case f.isApart():
		return fmt.Errorf("%s %w: give --stable the store that the node has as its StableStore", f.Stable, ErrNoTerm)
	}
	return fmt.Errorf("%s %w. If the node keeps that in another store, name it with --stable. If not: %s",
		f.Path, ErrNoTerm, errs.Rejoin)
}

// cause is that of a refusal, with the way out if the wrong store may have been asked for the term.
func cause(refusal *logstate.Refusal) string {
	if refusal.Reason == logstate.TermLost {
		return refusal.Cause() + " (if its term is in another store, name that with --stable)"
	}
	return refusal.Cause()
}

// termRun is a stretch of a log that has one term and no gap.
type termRun struct {
	Range
	term uint64
}

// termRuns are the terms of a log, in the order of its indexes.
type termRuns []termRun

func (t *termRuns) add(entry Entry) {
	if n := len(*t) - 1; n >= 0 && (*t)[n].term == entry.Term && (*t)[n].Last+1 == entry.Index {
		(*t)[n].Last++
		return
	}
	*t = append(*t, termRun{Range{First: entry.Index, Last: entry.Index}, entry.Term})
}

func (t termRuns) ranges() (ranges []Range) {
	for _, run := range t {
		ranges = append(ranges, run.Range)
	}
	return ranges
}

func (t termRuns) termAt(index uint64) (uint64, bool) {
	at, _ := slices.BinarySearchFunc(t, index, func(run termRun, index uint64) int { return cmp.Compare(run.Last, index) })
	if at == len(t) || t[at].First > index {
		return 0, false
	}
	return t[at].term, true
}

// before returns the part of t below an index.
func (t termRuns) before(index uint64) (part termRuns) {
	for _, run := range t {
		if run.First < index {
			run.Last = min(run.Last, index-1)
			part = append(part, run)
		}
	}
	return part
}

// checkOrder refuses a term that falls after a snapshot. Up to there, a log may have entries of
// any term that an installed snapshot has replaced.
func (t termRuns) checkOrder(from logstate.Snapshot) *logstate.Refusal {
	for i := 1; i < len(t); i++ {
		before := t[i-1]
		if before.Last > from.Index && t[i].term < before.term {
			return logstate.OutOfOrder(before.Last, before.term, t[i].term)
		}
	}
	return nil
}

// checkOrder is that of termRuns, for the entries of s from a snapshot up to last.
func (s *Source) checkOrder(from logstate.Snapshot, last uint64) (*logstate.Refusal, error) {
	var log termRuns
	err := s.walk(Range{First: from.Index + 1, Last: last}, func(entry Entry) error {
		if !entry.Doubtful {
			log.add(entry)
		}
		return nil
	})
	return log.checkOrder(from), err
}
