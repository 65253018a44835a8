package retention

import (
	"cmp"
	"fmt"
	"sort"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
)

// This file carries out what belief.go decides: about wipes, and about the appends that
// follow an installed snapshot or a truncation.

// believe takes a step of the state machine.
func (k *Keeper) believe(step func(belief) belief) {
	for {
		before := k.belief.Load()
		after := step(*before)
		if k.belief.CompareAndSwap(before, &after) {
			return
		}
	}
}

// beliefAtOpen keeps B3. Only a gap that an append left counts, as the barrier shows.
func (k *Keeper) beliefAtOpen() *belief {
	if !k.isStoredAsRafts() {
		return &belief{}
	}
	s := k.journal.Head()
	return &belief{closesGaps: true, hidden: min(lastGapEnd(s), s.Marks.Barrier)}
}

// lastGapEnd returns the index that follows the log's last gap, or zero if it has none.
func lastGapEnd(s *logstate.State) uint64 {
	entries, last := s.Log.Entries(), s.Log.Last()
	if s.Log.Empty() || entries-1 == last-s.Log.First() {
		return 0
	}
	below := sort.Search(int(entries), func(n int) bool { return last-s.Log.AfterEntries(uint64(n)) == entries-uint64(n)-1 })
	return s.Log.AfterEntries(uint64(below))
}

// IsRafts reports whether the log is raft's, and not a plain map.
func (k *Keeper) IsRafts() bool { return k.belief.Load().closesGaps || k.isStoredAsRafts() }

func (k *Keeper) isStoredAsRafts() bool {
	if k.journal.Meta().Flags().Has(format.FlagRafts) || len(k.journal.Visible().History.Items) > 0 {
		return true
	}
	_, err := k.journal.Meta().Get(format.TermKey)
	return err == nil
}

// ExpectWipe is called for IsMonotonic. A member that joins by a snapshot, and keeps its term in
// another store, has nothing else to show after a restart that its log is raft's.
//
// restored says that the snapshot is that of raft's Restore. The wipe is then not put off, or the leader
// could have its followers apply the writes that it has just aborted.
func (k *Keeper) ExpectWipe(restored bool) {
	k.believe(belief.askedIsMonotonic)
	if restored {
		k.believe(belief.superseded)
	}
	if k.journal.Writable() == nil && !k.isStoredAsRafts() {
		_ = k.journal.StopIfFailed(k.journal.Meta().RaiseFlags(format.FlagRafts)) // the next write reports it
	}
}

// Hides reports whether raft must not find the entry at index, though the log may have it.
func (k *Keeper) Hides(index uint64) bool { return index < k.belief.Load().hidden }

// IsOrdinary reports whether b simply continues the log, and so may go straight to the journal.
// Any other batch must go through Append.
func (k *Keeper) IsOrdinary(b logstate.Batch) bool {
	return k.belief.Load().atRest(b.Entries[0].Index) && b.Continues(k.journal.Head())
}

// Append stores any batch, and waits until it is durable.
func (k *Keeper) Append(b logstate.Batch) error {
	first := b.Entries[0].Index
	// Before any wait: a new leader reads entries for its followers during its first append.
	k.planAppend(first, k.journal.Head(), 0)

	c := k.begin()
	var snapshot uint64
	if k.belief.Load().resumes(first) {
		snapshot = k.newestSnapshotLocked()
	}
	for c.attempt() {
		c.err = c.append(b, k.planAppend(first, c.tx.State(), snapshot))
	}
	err := c.finish()
	if err != nil && k.IsRafts() {
		k.believe(func(b belief) belief { return b.failedToAppend(first) })
	}
	return err
}

// planAppend is belief.plan, and at once hides the entries that are to be dropped.
func (k *Keeper) planAppend(first uint64, s *logstate.State, snapshot uint64) appendPlan {
	plan := k.belief.Load().plan(first, bounds{s.Log.Last(), !s.Log.Empty()}, snapshot)
	if plan == dropBelow {
		k.believe(func(b belief) belief { return b.hiding(first) })
	}
	return plan
}

func (c *change) append(b logstate.Batch, plan appendPlan) error {
	if err := c.makeWay(b, plan); err != nil {
		return err
	}
	if err := c.tx.Append(b); err != nil {
		return err
	}
	first := b.Entries[0].Index
	c.believe(func(b belief) belief { return b.appended(first) })
	return nil
}

// makeWay deletes what must go before b. That comes first, since b may need its space.
func (c *change) makeWay(b logstate.Batch, plan appendPlan) error {
	s, first := c.tx.State(), b.Entries[0].Index
	switch plan {
	case refuse:
		return fmt.Errorf("entry %d cannot be stored: raft has deleted the entry before it, "+
			"and no snapshot is known to cover that", first)
	case dropBelow:
		if err := c.dropBelow(first); err != nil {
			return err
		}
	case wipeFirst:
		if err := c.wipe(format.Deletion{To: s.Log.Last()}); err != nil {
			return err
		}
	}

	s = c.tx.State()
	gapEnd := b.GapEnd(s)
	if !s.Log.Empty() && gapEnd == 0 {
		return nil
	}
	if err := c.clearOfHolds(max(first, gapEnd)); err != nil {
		return err
	}
	marks := s.Marks
	if gapEnd == 0 || marks.Effective == marks.Requested {
		return nil
	}
	// Even in a log that keeps its gaps, no floor keeps anything below one.
	marks.Barrier, marks.Effective = max(marks.Barrier, gapEnd), marks.Requested
	return c.tx.Delete(format.Deletion{To: marks.Effective - 1, Marks: marks})
}

// wipe carries out d, which covers the whole log.
func (c *change) wipe(d format.Deletion) error {
	s := c.tx.State()
	last := s.Log.Last()
	// Raft's next append comes after the snapshot. So a hold is lost if it is in the log,
	// and also if it waits past the log's end for an entry that the snapshot covers.
	barrier, err := c.snapshots.barrier(s)
	if err := cmp.Or(err, c.clearOfHolds(max(last, last+1, barrier))); err != nil { // last+1 may overflow
		return err
	}
	d.Revokes, d.Marks = false, c.snapshots.marksAfterWipe()
	if err := c.tx.Delete(d); err != nil {
		return err
	}
	c.believe(func(b belief) belief { return b.wiped(last) })
	return nil
}

// dropBelow deletes the entries below end, which a snapshot has replaced, whatever
// floors and holds say.
func (c *change) dropBelow(end uint64) error {
	s := c.tx.State()
	if s.Log.Empty() || s.Log.First() >= end {
		return nil
	}
	if err := c.clearOfHoldsFrom(s, end); err != nil {
		return err
	}
	marks := format.Marks{Requested: max(s.Marks.Requested, end), Effective: end, Barrier: max(s.Marks.Barrier, end)}
	return c.tx.Delete(format.Deletion{To: end - 1, Marks: marks})
}

// Supersede is told the last entry of the snapshot that raft goes on from. If the log does not
// lead up to that entry, the snapshot is another node's, and the entries that it covers go.
// Those past it stay, since raft believes in them. The leader replaces the ones that are wrong.
func (k *Keeper) Supersede(index, term uint64) error {
	c := k.begin()
	for c.attempt() {
		c.err = c.supersede(logstate.Snapshot{Index: index, Term: term})
	}
	return c.finish()
}

func (c *change) supersede(last logstate.Snapshot) error {
	fit, _ := c.tx.State().Fit(last) // an entry that cannot be read proves nothing
	if fit == logstate.Absent || fit == logstate.Differs {
		if err := c.dropBelow(max(last.Index, last.Index+1)); err != nil { // the sum may overflow
			return err
		}
	}
	c.believe(belief.superseded)
	return nil
}
