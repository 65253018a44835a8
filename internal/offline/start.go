package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/logstate"
)

// Start says whether raft can start from a node's snapshots and its log, by logstate's rule.
type Start struct {
	*Snapshots
	// From is the snapshot that raft would start from, or the zero value.
	From Snapshot `json:"snapshot"`
	// Missing are entries that the node had, and that are now in neither.
	Missing *Range `json:"missing,omitempty"`
	// Problem says why the term, the log and the snapshots do not belong together.
	Problem string `json:"problem,omitempty"`
	// CanStart takes no account of damage to the store.
	CanStart bool `json:"can_start"`

	footing Footing
}

// CheckStart checks the snapshots of a surveyed store up to the first that is sound, or with all
// every one. It lists them after the survey, so that beside a running node they reach its log.
func (s *Source) CheckStart(ctx context.Context, all bool) (start Start, err error) {
	progress := s.stage("checking the snapshots")
	err = UntilSteady(func() (err error) {
		start.Snapshots, err = s.ownSnapshots()
		if err == nil {
			start.From, err = start.newestSound(ctx, progress)
		}
		return err
	})
	if err != nil {
		return start, err
	}
	listed := start.Listed
	at := slices.IndexFunc(listed, func(other Snapshot) bool { return other.ID == start.From.ID })
	if all && at >= 0 {
		for _, older := range listed[at+1:] {
			_, err := start.check(ctx, older, progress)
			if err != nil && !errors.Is(err, errs.ErrChanged) {
				return start, err
			}
		}
	}
	node, err := s.node(start.Snapshots)
	if err != nil {
		return start, err
	}
	from := start.From.Last()
	start.footing = s.footing(node, from)
	disorder, err := s.checkOrder(from, node.Reach(from))
	if err != nil && !IsDamage(err) && !errors.Is(err, errs.ErrChanged) { // a running node may have freed them
		return start, err
	}
	refusal := cmp.Or(node.CheckStart(from), disorder)
	if node.HasTerm {
		refusal = cmp.Or(refusal, node.CheckTerm())
	}
	switch {
	case refusal == nil:
		// Raft gives up if it has snapshots and none of them opens.
		start.CanStart = start.From.ID != "" || len(start.Rejected) == 0
	case refusal.Reason == logstate.EntriesMissing:
		start.Missing = &refusal.Missing
	default:
		start.Problem = cause(refusal)
	}
	return start, nil
}

// node returns what the survey and the snapshots, listed after it, say about the node. It gives
// ErrNoTerm unless damage explains why there is none.
func (s *Source) node(snapshots *Snapshots) (logstate.Node, error) {
	node, err := s.logNode()
	node.Snapshots = snapshots.traces()
	if err != nil || s.VoteLost() {
		return node, err
	}
	return node, s.checkHasTerm(node)
}

// logNode returns what the log and the present term say about the node.
func (s *Source) logNode() (logstate.Node, error) {
	runs, err := s.runs()
	if err != nil {
		return logstate.Node{}, err
	}
	node := s.Node(runs, s.knownTerm)
	node.Term, node.HasTerm, err = s.StableStore().term()
	return node, err
}

// runs returns the indexes of the log, readable or not. It reads the entries only if nothing else shows the gaps.
func (s *Source) runs() (runs []Range, err error) {
	switch {
	case s.Survey != nil:
		for _, run := range s.Survey.Runs() {
			runs = append(runs, run.Range)
		}
		return runs, nil
	case s.state != nil:
		node, err := s.state.Node()
		return node.Runs, err
	case s.Entries == s.Bounds.Last-s.Bounds.First+1:
		return []Range{s.Bounds}, nil
	}
	terms, err := s.termsWithin(WholeLog)
	return terms.ranges(), err
}

// checkOrder refuses a term that falls between a snapshot and last.
func (s *Source) checkOrder(from logstate.Snapshot, last uint64) (*logstate.Refusal, error) {
	terms, err := s.termsWithin(Range{First: from.Index + 1, Last: last})
	return terms.checkOrder(from), err
}

// VoteLost reports whether damage has cost the node its term and its vote.
func (s *Source) VoteLost() bool { return s.Apart == nil && s.Survey != nil && s.Survey.VoteLost }

// footing returns what a copy of s would start on.
func (s *Source) footing(node logstate.Node, from logstate.Snapshot) Footing {
	f := Footing{From: from, Snapshots: node.Snapshots}
	if s.Apart != nil {
		f.Term = node.Term
	}
	return f
}

// traces returns the last entry of every snapshot, sound or not.
func (s *Snapshots) traces() (traces []logstate.Snapshot) {
	for _, stored := range s.All {
		traces = append(traces, logstate.SnapshotOf(&stored.SnapshotMeta))
	}
	return traces
}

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
