package logstate

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
)

// A node never runs on a state older than one that it has acknowledged. Raft does not
// see to that: it passes over a snapshot that does not open, and takes a store without a
// term for a new node's. [Node.CheckStart] is the rule, for Open and the tools alike.

// Snapshot is the last entry that a snapshot covers. The zero value is no snapshot.
type Snapshot struct{ Index, Term uint64 }

// SnapshotOf returns the last entry that meta's snapshot covers.
func SnapshotOf(meta *raft.SnapshotMeta) Snapshot { return Snapshot{meta.Index, meta.Term} }

// Abandoned reports whether s belongs to a history that the cluster gave up, as the
// snapshot of a Raft.Restore does whose leader was deposed. Within one history, a later
// term never comes at an earlier index.
func (s Snapshot) Abandoned(among []Snapshot) bool {
	return slices.ContainsFunc(among, func(other Snapshot) bool { return other.Term > s.Term && other.Index <= s.Index })
}

// Fit is how a log compares with a snapshot, at the last entry that the snapshot covers.
type Fit int

// The fits. A node's own snapshot was taken from its log, so one that Differs, or whose entry is
// Absent though it was never compacted, came from another node.
const (
	Agrees     Fit = iota // the log has the entry
	Differs               // it has one of another term
	Absent                // it has none at that index
	Damaged               // it has one, of a term that is lost
	Unreadable            // the read failed, and may work next time
)

// Against returns the Fit of a log whose read at s.Index gave term and err.
func (s Snapshot) Against(term uint64, err error) Fit {
	switch {
	case errors.Is(err, raft.ErrLogNotFound):
		return Absent
	case errors.Is(err, errs.ErrCorrupt):
		return Damaged
	case err != nil:
		return Unreadable
	case term != s.Term:
		return Differs
	}
	return Agrees
}

// Fit compares the log with a snapshot. The error is the read's.
func (s *State) Fit(snapshot Snapshot) (Fit, error) {
	var entry raft.Log
	_, err := s.Read(snapshot.Index, &entry)
	return snapshot.Against(entry.Term, err), err
}

// Covered returns the highest index of the snapshots that are not abandoned.
func Covered(snapshots []Snapshot) (index uint64) {
	for _, s := range snapshots {
		if !s.Abandoned(snapshots) {
			index = max(index, s.Index)
		}
	}
	return index
}

// Node is all that a node's files say about what it has acknowledged.
type Node struct {
	// Runs are the log, with a gap between any two.
	Runs  []Range
	Marks format.Marks
	// TermAt reports false for an entry that is not there or cannot be read.
	TermAt func(index uint64) (term uint64, ok bool)
	// LastMembership is the index of the newest item of the history, or zero.
	LastMembership uint64
	// Term counts only with HasTerm. Without, raft may keep its term in another store.
	Term    uint64
	HasTerm bool
	// Snapshots are all that there is a trace of, sound or not, in any order.
	Snapshots []Snapshot
}

// Node returns what s says about the node, whose entries are given by runs and termAt.
func (s *Summary) Node(runs []Range, termAt func(index uint64) (uint64, bool)) Node {
	n := Node{Marks: s.Marks, TermAt: termAt}
	for _, run := range runs {
		n.Runs = Joined(n.Runs, run)
	}
	if items := s.History.Items; len(items) > 0 {
		n.LastMembership = items[len(items)-1].Index
	}
	return n
}

// Node returns what s says about the node. It reads through s, whose files must stay.
func (s *State) Node() (Node, error) {
	var runs []Range
	for e := range s.Log.All() {
		if e.Dense() {
			runs = Joined(runs, Range{e.First, e.Last})
			continue
		}
		for i := range e.Count {
			slot, err := e.At(i)
			if err != nil {
				return Node{}, err
			}
			runs = Joined(runs, Range{slot.Index, slot.Index})
		}
	}
	return s.Summary.Node(runs, func(index uint64) (uint64, bool) {
		var entry raft.Log
		_, err := s.Read(index, &entry)
		return entry.Term, err == nil // whoever needs the entry meets any damage again
	}), nil
}

// Joined appends run, as a part of the last one if it follows that without a gap.
func Joined(runs []Range, run Range) []Range {
	if n := len(runs) - 1; n >= 0 && runs[n].Last+1 == run.First {
		runs[n].Last = run.Last
		return runs
	}
	return append(runs, run)
}

// Reason says why a node must not start.
type Reason int

// The reasons.
const (
	// EntriesMissing means that the node had entries which are now in neither its log nor
	// the snapshot that it would start from.
	EntriesMissing Reason = iota + 1
	// TermBehind means that a snapshot is of a term that the store has not reached.
	TermBehind
	// TermFell means that the node has gone on from a snapshot in an earlier term.
	TermFell
	// TermLost means that the stable store is behind the log or a snapshot.
	TermLost
	// TermsOutOfOrder means that an entry is of an earlier term than the one before it.
	TermsOutOfOrder
)

// Refusal is why a node must not start. It matches errs.ErrCannotStart.
type Refusal struct {
	Reason Reason
	// Missing has the first such entries, for EntriesMissing.
	Missing Range
	// For the other reasons, Term is the one that is too low for Snapshot.
	Snapshot Snapshot
	Term     uint64
}

func (r *Refusal) Error() string { return fmt.Sprintf("%v: %s", errs.ErrCannotStart, r.Cause()) }

func (r *Refusal) Unwrap() error { return errs.ErrCannotStart }

// Cause says what is wrong, as a clause.
func (r *Refusal) Cause() string {
	const why = "so the store was deleted or replaced while the snapshots were kept"
	switch r.Reason {
	case TermBehind:
		return fmt.Sprintf("its snapshot at index %d is of term %d, but its store is at term %d, %s",
			r.Snapshot.Index, r.Snapshot.Term, r.Term, why)
	case TermFell:
		return fmt.Sprintf("its snapshot at index %d is of term %d, but it went on from there in term %d, %s",
			r.Snapshot.Index, r.Snapshot.Term, r.Term, why)
	case TermLost:
		return fmt.Sprintf("it has been in term %d, but the store is at term %d", r.Snapshot.Term, r.Term)
	case TermsOutOfOrder:
		return fmt.Sprintf("its terms go backwards after entry %d, from %d to %d", r.Snapshot.Index, r.Snapshot.Term, r.Term)
	default:
		return fmt.Sprintf("entries %d-%d are neither in its log nor in a snapshot that checks out",
			r.Missing.First, r.Missing.Last)
	}
}

// CheckStart returns why the node must not start from a snapshot and its log, or nil. It
// takes no account of damage to the log.
func (n Node) CheckStart(from Snapshot) *Refusal {
	if refusal := n.checkTerms(from); refusal != nil {
		return refusal
	}
	reach, end := n.Reach(from), n.End(from)
	if reach >= end {
		return nil
	}
	// Name a gap if there is one, and otherwise all that the log cannot be trusted with.
	first := reach + 1
	for _, run := range n.Runs {
		if run.First > first {
			return &Refusal{Reason: EntriesMissing, Missing: Range{first, run.First - 1}}
		}
		first = max(first, run.Last+1)
	}
	return &Refusal{Reason: EntriesMissing, Missing: Range{reach + 1, end}}
}

// BootstrapTerm has no leader. A snapshot of that term was made by hand, to seed a node.
const BootstrapTerm = 1

// CheckTerm is for a caller who knows that the node has no other stable store. It refuses a term
// that is behind the log or the snapshots, with which the node could vote twice in one term.
func (n Node) CheckTerm() *Refusal {
	reached, _ := n.TermAt(n.last())
	for _, s := range n.Snapshots {
		if s.Term > BootstrapTerm {
			reached = max(reached, s.Term)
		}
	}
	if n.Term >= reached {
		return nil
	}
	return &Refusal{Reason: TermLost, Snapshot: Snapshot{Term: reached}, Term: n.Term}
}

// OutOfOrder refuses a log in which the entry at index, of a term, is followed by one of the lower term next.
func OutOfOrder(index, term, next uint64) *Refusal {
	return &Refusal{Reason: TermsOutOfOrder, Snapshot: Snapshot{index, term}, Term: next}
}

func (n Node) checkTerms(from Snapshot) *Refusal {
	// Raft stores a term before any entry or snapshot of that term. So a term that is
	// behind the log is not the one in use: the stable store has moved elsewhere.
	lastTerm, _ := n.TermAt(n.last())
	termInUse := n.HasTerm && n.Term >= lastTerm
	for _, s := range n.Snapshots {
		if termInUse && s.Term > max(n.Term, BootstrapTerm) {
			return &Refusal{Reason: TermBehind, Snapshot: s, Term: n.Term}
		}
		// An abandoned snapshot does no harm unless the node stands on it.
		standsOn := s == from || n.fit(s) == Agrees
		for _, earlier := range n.Snapshots {
			if standsOn && s.Abandoned([]Snapshot{earlier}) {
				return &Refusal{Reason: TermFell, Snapshot: earlier, Term: s.Term}
			}
		}
	}
	// An old log of an earlier term may outlast an install, but it did not begin there.
	next, ok := n.TermAt(from.Index + 1)
	if ok && next < from.Term && n.Runs[0].First == from.Index+1 && n.Marks == (format.Marks{}) {
		return &Refusal{Reason: TermFell, Snapshot: from, Term: next}
	}
	return nil
}

// Reach returns the last index that the unbroken log leads to from a snapshot.
func (n Node) Reach(from Snapshot) uint64 {
	next := from.Index + 1
	if next < n.Barrier() || n.Supersedes(from) {
		return from.Index
	}
	for _, run := range n.Runs {
		if run.First <= next && next <= run.Last {
			return run.Last
		}
	}
	return from.Index
}

// End returns the highest index that a node which starts from a snapshot ought to have.
func (n Node) End(from Snapshot) uint64 {
	// Only a snapshot moves a mark, so the marks tell of one that has left no other trace.
	end := max(from.Index, Covered(n.Snapshots), max(n.believe(n.Marks.Requested), n.Barrier(), 1)-1)
	switch {
	case len(n.Runs) == 0 && end == 0:
		return n.LastMembership // the history outlasts a log that was compacted to nothing
	case len(n.Runs) == 0, n.Supersedes(from) && n.Runs[len(n.Runs)-1].First <= from.Index+1:
		return end
	}
	return max(end, n.last())
}

// Barrier returns the index below which the log may never have been committed, so that no
// older snapshot may be continued through it. A store that is not given the snapshots
// does not record all of that in its marks.
func (n Node) Barrier() uint64 {
	barrier := n.believe(n.Marks.Barrier)
	for _, s := range n.Snapshots {
		if !s.Abandoned(n.Snapshots) && n.replaces(s) {
			barrier = max(barrier, s.Index+1)
		}
	}
	return barrier
}

// believe returns a mark, or zero if it was set for a snapshot that has been abandoned.
func (n Node) believe(mark uint64) uint64 {
	if slices.ContainsFunc(n.Snapshots, func(s Snapshot) bool { return mark == s.Index+1 && s.Abandoned(n.Snapshots) }) {
		return 0
	}
	return mark
}

// replaces reports whether the log has another term at a snapshot's index. The node then
// installed it, over entries that were never committed.
func (n Node) replaces(s Snapshot) bool { return s.Index > 0 && n.fit(s) == Differs }

func (n Node) fit(s Snapshot) Fit {
	term, ok := n.TermAt(s.Index)
	if !ok {
		return Absent
	}
	return s.Against(term, nil)
}

// Supersedes reports whether the entries after a snapshot are of another history: they are
// of an earlier term, or from the leader whose entry it replaced. They were then never
// committed, and the snapshot came from a leader in their place.
func (n Node) Supersedes(s Snapshot) bool {
	next, ok := n.TermAt(s.Index + 1)
	own, _ := n.TermAt(s.Index)
	return ok && (next < s.Term || n.replaces(s) && own == next)
}

func (n Node) last() uint64 {
	if len(n.Runs) == 0 {
		return 0
	}
	return n.Runs[len(n.Runs)-1].Last
}
