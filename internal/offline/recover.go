package offline

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// RecoveredSuffix is what the names of the old store, and of the snapshots past the cut, gain.
const RecoveredSuffix = storedir.RecoveredSuffix

// flushAside keeps the snapshots past the cut out of sight before the log is cut.
// Otherwise raft would start from one, with all that was to be dropped.
const flushAside vfs.Flush = "snapshots set aside"

// Recovery is the plan for a survivor. It is a repair that ends the log early if need be,
// and adds the new membership.
type Recovery struct {
	Repair
	// Dropped are the entries after the last that is kept, or nil.
	Dropped *Range
	// Aside has the IDs of the snapshots that raft must no longer start from.
	Aside []string

	// Added is the new membership.
	Added     *raft.Log
	Snapshots *Snapshots
	// Stable raises the term in a stable store that lies apart, and is otherwise nil.
	Stable *Build
}

// PlanRecovery plans the recovery of a surveyed store that has no damage.
func (s *Source) PlanRecovery(ctx context.Context, target Target) (Recovery, error) {
	if err := target.validate(); err != nil {
		return Recovery{}, err
	}
	survey := s.Survey
	snapshots, err := s.ownSnapshots()
	if err != nil {
		return Recovery{}, err
	}
	if err := s.checkOutside(snapshots.Dir, "recover"); err != nil {
		return Recovery{}, err
	}
	aside, err := setAsideBefore(s.FS, snapshots.Dir, storedir.AsideSuffix(survey.ID))
	if err != nil {
		return Recovery{}, err
	}
	node, err := s.node(snapshots)
	if err := cmp.Or(s.checkIsLog(node), err); err != nil {
		return Recovery{}, err
	}
	node.Snapshots = append(node.Snapshots, aside...)
	if target.goesBack() {
		doubtShortLog(&node)
	}
	p := planner{ctx, s, snapshots, node, target, s.stage("checking the snapshot")}
	base, last, err := p.choose()
	if err != nil {
		return Recovery{}, err
	}
	// Missing entries are dropped, with the operator's consent. Two histories cannot be mended.
	refusal := node.CheckStart(base.Last())
	if refusal == nil || refusal.Reason == logstate.EntriesMissing {
		refusal, err = s.checkOrder(base.Last(), last)
	}
	if err != nil {
		return Recovery{}, err
	}
	refusal = cmp.Or(refusal, node.CheckTerm())
	if refusal != nil {
		return Recovery{}, fmt.Errorf("%w: %s. Use another survivor, or a backup", errs.ErrCannotStart, cause(refusal))
	}
	lastTerm, _ := s.knownTerm(last)
	r := Recovery{
		Repair: Repair{Cut: s.Cut(base), From: s, Snapshot: base},
		Added:  target.founding(last, max(node.Term, lastTerm, base.Term)), Snapshots: snapshots,
	}
	if end := p.node.End(base.Last()); last < end {
		r.Dropped = &Range{First: last + 1, Last: end}
	}
	r.cut(last)
	r.Aside = newerThan(snapshots, base)
	r.footing = &Footing{From: base.Last(), Term: r.Added.Term}
	for _, listed := range snapshots.Listed {
		if !slices.Contains(r.Aside, listed.ID) {
			r.footing.Snapshots = append(r.footing.Snapshots, listed.Last())
		}
	}
	if s.Apart != nil {
		r.Stable, err = s.Apart.Rewrite(ctx, RecoveredSuffix)
	}
	return r, err
}

// doubtShortLog gives up a log that ends before a snapshot does. The node installed that
// snapshot, and nothing shows which of its own entries were committed.
func doubtShortLog(node *logstate.Node) {
	if n := len(node.Runs); n > 0 && node.Runs[n-1].Last < logstate.Covered(node.Snapshots) {
		node.Marks.Barrier = max(node.Marks.Barrier, node.Runs[n-1].Last+1)
	}
}

// cut ends the kept log at last. The owner of a hold beyond that has seen dropped entries.
func (r *Recovery) cut(last uint64) {
	if r.Keep != nil && r.Keep.First <= last {
		r.Keep.Last = last
	} else {
		r.Keep = nil
	}
	for i, hold := range r.Holds {
		if !hold.Lost && hold.Index > last+1 && r.Dropped != nil {
			r.Holds[i].Lost = true
			r.Overrun = append(r.Overrun, Name(hold.Name))
		}
	}
}

// newerThan returns the IDs of the snapshots that raft would try before base, newest first.
func newerThan(snapshots *Snapshots, base Snapshot) (ids []string) {
	for _, s := range snapshots.Listed {
		if s.ID == base.ID {
			break
		}
		ids = append(ids, s.ID)
	}
	for _, s := range snapshots.Rejected {
		if name, _ := snapdir.ParseName(s.ID); name.Index >= base.Index && !slices.Contains(ids, s.ID) {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

type planner struct {
	ctx       context.Context
	src       *Source
	snapshots *Snapshots
	node      logstate.Node
	target    Target
	progress  Progress
}

// choose returns the snapshot to start from, which is the zero value for none, and the
// last entry to keep.
func (p planner) choose() (base Snapshot, last uint64, err error) {
	if !p.target.goesBack() {
		base, err = p.snapshots.newestSound(p.ctx, p.progress)
		last = p.node.Reach(base.Last())
		if err == nil && last == 0 {
			err = fmt.Errorf("%w: it has no snapshot that checks out, and its log does not start at 1. "+
				"Use another survivor, or a backup", errs.ErrCannotStart)
		}
		return base, last, err
	}
	last, err = p.point()
	if err != nil {
		return base, 0, err
	}
	for _, s := range p.snapshots.Listed {
		if !p.leadsTo(s, last) {
			continue
		}
		sound, err := p.snapshots.check(p.ctx, s, p.progress)
		if sound || err != nil {
			return s, last, err
		}
	}
	if last > 0 && p.leadsTo(base, last) {
		return base, last, nil
	}
	return base, 0, p.tooFar()
}

// point returns the index to go back to.
func (p planner) point() (uint64, error) {
	var newest Snapshot
	if len(p.snapshots.Listed) > 0 {
		newest = p.snapshots.Listed[0]
	}
	last := p.node.End(newest.Last())
	if p.target.ToIndex > last {
		return 0, fmt.Errorf("this node ends at index %d, before %s", last, p.target.point())
	} else if p.target.ToIndex != 0 {
		return p.target.ToIndex, nil
	}
	err := p.src.walk(Range{First: p.node.Barrier(), Last: last}, func(entry Entry) error {
		if !p.target.passes(entry.Log, entry.Stored) {
			return p.ctx.Err()
		}
		last = entry.Index - 1
		return ErrEnough
	})
	return last, err
}

// leadsTo reports whether s and the log after it give the state as of the entry at last.
// Where the log lacks that entry, only the snapshot's ID tells the time.
func (p planner) leadsTo(s Snapshot, last uint64) bool {
	if s.Index != last {
		return s.Index < last && p.node.Reach(s.Last()) >= last
	}
	term, ok := p.src.knownTerm(last)
	return ok && term == s.Term && last >= p.node.Barrier() || p.target.takenBy(s.ID)
}

// tooFar says where the node can go back to.
func (p planner) tooFar() error {
	var spans []Range // oldest first
	for _, s := range slices.Backward(append(slices.Clip(p.snapshots.Listed), Snapshot{})) {
		span := Range{First: max(s.Index, 1), Last: p.node.Reach(s.Last())}
		rejected := slices.ContainsFunc(p.snapshots.Rejected, func(r Rejected) bool { return r.ID == s.ID })
		if span.Last > 0 && !rejected && (len(spans) == 0 || spans[len(spans)-1].Last < span.Last) {
			spans = append(spans, span)
		}
	}
	var options []string
	for _, span := range spans {
		options = append(options, p.describe(span))
	}
	return fmt.Errorf("%s is too far back for this node's snapshots and log. It can go back to %s. "+
		"For more, restore a backup", p.target.point(), cmp.Or(strings.Join(options, ", or to "), "nothing"))
}

func (p planner) describe(span Range) string {
	var when string
	_ = p.src.walk(Range{First: span.First, Last: span.First}, func(entry Entry) error { // the time is only a help
		if entry.Index >= p.node.Barrier() {
			when = " (" + entry.Stored.UTC().Format(time.RFC3339Nano) + ")"
		}
		return nil
	})
	if span.First == span.Last {
		return fmt.Sprintf("exactly index %d%s", span.First, when)
	}
	return fmt.Sprintf("any index from %d%s to %d", span.First, when, span.Last)
}

// Apply builds the new store, sets the snapshots aside, and swaps the store in. It returns where
// the old store and those snapshots are kept.
func (r Recovery) Apply(ctx context.Context) (kept string, aside []string, err error) {
	b := r.build(RecoveredSuffix)
	b.To = StoreOutput{SegmentSize: restoredSegmentSize} // a second survey would double the memory
	b.Ending = Ending{Added: r.Added, Term: r.Added.Term}
	if r.Stable != nil {
		r.Stable.Ending.Term, b.Ending.Term = r.Added.Term, 0
	}
	defer b.abort(&err)
	err = b.prepare(ctx, r.From.FS, r.From.Path)
	if err == nil && r.Stable != nil { // the term goes first: alone, a higher one only costs the node an election
		err = r.Stable.Run(ctx, r.From.FS, r.From.Stable)
	}
	if err == nil {
		aside, err = r.setAside(r.From.FS)
	}
	if err == nil {
		err = b.swapIn()
	}
	if err != nil && len(aside) > 0 {
		err = fmt.Errorf("%w. The newest snapshots are set aside already, so run this again before the node starts", err)
	}
	return b.Kept, aside, err
}

// setAside gives each snapshot a name that ends as a temporary one does, so that no store
// lists it, and that starts with no snapshot's ID alone, so that none removes it.
func (r Recovery) setAside(fsys vfs.FS) (paths []string, err error) {
	for _, id := range r.Aside {
		from := filepath.Join(r.Snapshots.Dir, id)
		to, err := storedir.FreeName(fsys, from+storedir.AsideSuffix(r.From.Survey.ID), snapdir.TempSuffix)
		if err == nil {
			err = fsys.Rename(from, to)
		}
		if err != nil {
			return paths, err
		}
		paths = append(paths, to)
	}
	// Also with nothing to rename: an interrupted run may have left its renames unflushed.
	return paths, fsys.SyncDir(r.Snapshots.Dir, flushAside)
}

// setAsideBefore returns the snapshots that an interrupted recovery of this store has set
// aside, so that the next run decides as that one did.
func setAsideBefore(fsys vfs.FS, dir, suffix string) (snapshots []logstate.Snapshot, err error) {
	files, err := fsys.List(dir)
	for _, file := range files {
		id, _, aside := strings.Cut(file.Name, suffix)
		if name, ok := snapdir.ParseName(id); aside && ok {
			snapshots = append(snapshots, logstate.Snapshot{Index: name.Index, Term: name.Term})
		}
	}
	return snapshots, err
}
