package retention

import (
	"cmp"
	"errors"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
)

// Raft's compaction deletes nothing by itself. It raises the requested mark, the
// rules place the effective mark at or below that, and one deletion frame records
// both and removes the entries below the effective one. Each cleaning pass runs the
// rules again, so that what a floor or a hold kept goes when its time is up.
//
// The barrier is the index below which entries may never have been committed. It
// rises when the node turns out to have installed another node's snapshot: a listed
// snapshot disagrees with the log, or an append opens a gap.
//
// Invariants:
//
//   - M1. The effective mark never passes the requested one, so nothing is deleted
//     that raft has not given up.
//   - M2. No floor or hold keeps an entry below the barrier. If this node came to
//     lead, it would send such entries to others as committed.
//   - M3. A hold is durably marked lost before any frame that overruns it is
//     written. So no crash leaves a hold that looks honoured and is not.

// DeleteRange deletes an inclusive range, or as much of it as may go now, and waits until that is durable.
func (k *Keeper) DeleteRange(from, to uint64) error {
	c := k.begin()
	k.listSnapshotsLocked()
	for c.attempt() {
		c.err = c.deleteRange(from, to)
	}
	return c.finish()
}

// deleteRange tells a compaction from a truncation or a wipe. What it deletes of the range is one frame.
func (c *change) deleteRange(from, to uint64) error {
	s, believed := c.tx.State(), c.belief.Load()
	first, last := s.Log.First(), s.Log.Last()
	if s.Log.Empty() || to < first || from > last {
		return nil
	}
	if err := c.dropBelow(believed.hidden); err != nil { // B3
		return err
	}
	if to < c.tx.State().Log.First() {
		return nil
	}
	d := format.Deletion{From: from, To: to, Revokes: true, Marks: c.tx.State().Marks}
	isWipe := from <= first && to >= last
	switch {
	case isWipe && believed.wipe == wipeExpected: // B1
		if _, err := c.placeMark(d.Marks); err != nil { // for the barrier
			return err
		}
		c.believe(belief.putOffWipe)
		return nil
	case isWipe:
		return c.wipe(d)
	case to >= last: // a truncation
		d.Marks = d.Marks.Lowered(from)
		if c.IsRafts() {
			c.believe(func(b belief) belief { return b.truncatedThrough(to) })
		}
	case from <= max(first, d.Marks.Requested): // a compaction
		d.Marks.Requested = max(d.Marks.Requested, to+1)
		_, err := c.placeMark(d.Marks)
		return err
	}
	return c.tx.Delete(d)
}

// moveMark is the first step of a pass. It runs the rules, and records the outcome.
func (k *Keeper) moveMark() (goal, error) {
	c := k.begin()
	k.listNewSnapshotsLocked()
	g := goal{policy: k.policy.Load()}
	for c.attempt() {
		g.diskShort = c.out.free < g.policy.MinFreeDisk
		g.Decision, c.err = c.placeMark(c.tx.State().Marks)
	}
	return g, c.finish()
}

// settle runs at Open and whenever the policy is replaced, since two things cannot
// wait for a pass: to record a barrier that a crash kept from being recorded, and to
// mark lost the holds that the log no longer reaches.
func (c *change) settle() error {
	s := c.tx.State()
	barrier, err := c.snapshots.barrier(s)
	err = cmp.Or(err, c.clearOfHolds(max(s.Log.First(), s.Marks.Barrier)))
	switch {
	case err != nil:
	case barrier > s.Marks.Barrier:
		_, err = c.placeMark(s.Marks)
	case s.Marks.Effective < s.Marks.Requested:
		c.decide(s, s.Marks) // only for Status
	}
	return err
}

// placeMark runs the rules on the given marks and records the outcome.
func (c *change) placeMark(marks format.Marks) (Decision, error) {
	s := c.tx.State()
	barrier, err := c.snapshots.barrier(s)
	marks.Barrier = max(marks.Barrier, barrier)
	if err := cmp.Or(err, c.clearOfHolds(marks.Barrier)); err != nil {
		return Decision{}, err
	}
	decision := c.decide(s, marks)
	marks.Effective = decision.Mark
	if marks == s.Marks || s.Log.Empty() {
		return decision, nil
	}
	if errs.CheckInvariants {
		errs.Require(marks.Effective <= marks.Requested, "M1")
		errs.Require(marks.Effective >= min(marks.Barrier, marks.Requested), "M2")
	}

	if err := c.clearOfHoldsFrom(s, marks.Effective); err != nil {
		return decision, err
	}
	d := format.Deletion{From: 1, To: 0, Marks: marks} // an empty range
	if marks.Effective > s.Log.First() {
		d.From, d.To = 0, marks.Effective-1
	}
	return decision, c.tx.Delete(d)
}

// clearOfHoldsFrom is clearOfHolds for where s will start once the entries below end are gone.
func (k *Keeper) clearOfHoldsFrom(s *logstate.State, end uint64) error {
	first, err := s.Next(end)
	if errors.Is(err, raft.ErrLogNotFound) {
		first, err = end, nil
	}
	return cmp.Or(err, k.clearOfHolds(first))
}

func (c *change) decide(s *logstate.State, marks format.Marks) Decision {
	facts := c.out.State
	facts.Log, facts.Marks, facts.Clock = &s.Log, marks, c.journal.Now()
	facts.Holds, facts.OldestSnapshot = c.journal.Meta().Holds(), c.snapshots.oldest
	decision := Decide(*c.policy.Load(), facts)
	c.reportKeptLocked(decision.KeptBy, marks.Requested-decision.Mark)
	return decision
}

// reportKeptLocked says how many entries a floor or a hold keeps, and that the one before it keeps none.
func (k *Keeper) reportKeptLocked(by Rule, entries uint64) {
	before := Rule(k.keptBy.Load())
	k.keptBy.Store(string(by))
	if before != "" && before != by {
		k.config.Metrics.By(string(before)).Gauge("keptEntries", 0)
	}
	if by != "" {
		k.config.Metrics.By(string(by)).Gauge("keptEntries", float32(entries))
	}
}
