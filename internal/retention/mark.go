package retention

import (
	"cmp"
	"errors"
	"math"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/journal"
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

// DeleteRange deletes an inclusive range, or as much of it as may go now. Whatever it
// deletes of that is one frame, from journal.Tx.Delete, and change waits until it is durable.
func (k *Keeper) DeleteRange(from, to uint64) error {
	return k.change(k.listSnapshotsLocked, func(tx journal.Tx, out outside) error {
		s, believed := tx.State(), k.belief.Load()
		first, last := s.Log.First(), s.Log.Last()
		if s.Log.Empty() || to < first || from > last {
			return nil
		}
		if err := k.dropBelowLocked(tx, believed.hidden); err != nil { // B3
			return err
		}
		if to < tx.State().Log.First() {
			return nil
		}
		d := format.Deletion{From: from, To: to, Revokes: true, Marks: tx.State().Marks}
		isWipe := from <= first && to >= last
		switch {
		case isWipe && believed.wipe == wipeExpected: // B1
			if _, err := k.moveMarkLocked(tx, d.Marks, out); err != nil { // for the barrier
				return err
			}
			k.believe(belief.putOffWipe)
			return nil
		case isWipe:
			return k.wipeLocked(tx, d)
		case to >= last: // a truncation
			d.Marks = d.Marks.Lowered(from)
			if k.IsRafts() {
				k.believe(func(b belief) belief { return b.truncatedThrough(to) })
			}
		case from <= max(first, d.Marks.Requested): // a compaction
			d.Marks.Requested = max(d.Marks.Requested, to+1)
			_, err := k.moveMarkLocked(tx, d.Marks, out)
			return err
		}
		return tx.Delete(d)
	})
}

// moveMark is the first step of a pass. It runs the rules, and records the outcome.
func (k *Keeper) moveMark() (g goal, err error) {
	err = k.change(k.listNewSnapshotsLocked, func(tx journal.Tx, out outside) (err error) {
		g.policy = k.policy.Load()
		g.diskShort = out.free < g.policy.MinFreeDisk
		g.Decision, err = k.moveMarkLocked(tx, tx.State().Marks, out)
		return err
	})
	return g, err
}

// settleLocked runs at Open and whenever the policy is replaced, since two things cannot
// wait for a pass: to record a barrier that a crash kept from being recorded, and to
// mark lost the holds that the log no longer reaches.
func (k *Keeper) settleLocked(tx journal.Tx, out outside) error {
	s := tx.State()
	barrier, err := k.snapshots.barrier(s)
	err = cmp.Or(err, k.clearOfHolds(max(s.Log.First(), s.Marks.Barrier)))
	switch {
	case err != nil:
	case barrier > s.Marks.Barrier:
		_, err = k.moveMarkLocked(tx, s.Marks, out)
	case s.Marks.Effective < s.Marks.Requested:
		k.decideLocked(s, s.Marks, out) // only for Status
	}
	return err
}

// moveMarkLocked runs the rules on the given marks and records the outcome.
func (k *Keeper) moveMarkLocked(tx journal.Tx, marks format.Marks, out outside) (Decision, error) {
	s := tx.State()
	barrier, err := k.snapshots.barrier(s)
	marks.Barrier = max(marks.Barrier, barrier)
	if err := cmp.Or(err, k.clearOfHolds(marks.Barrier)); err != nil {
		return Decision{}, err
	}
	decision := k.decideLocked(s, marks, out)
	marks.Effective = decision.Mark
	if marks == s.Marks || s.Log.Empty() {
		return decision, nil
	}
	if errs.CheckInvariants {
		errs.Require(marks.Effective <= marks.Requested, "M1")
		errs.Require(marks.Effective >= min(marks.Barrier, marks.Requested), "M2")
	}

	if err := k.clearOfHoldsFrom(s, marks.Effective); err != nil {
		return decision, err
	}
	d := format.Deletion{From: 1, To: 0, Marks: marks} // an empty range
	if marks.Effective > s.Log.First() {
		d.From, d.To = 0, marks.Effective-1
	}
	return decision, tx.Delete(d)
}

// clearOfHoldsFrom is clearOfHolds for where s will start once the entries below end are gone.
func (k *Keeper) clearOfHoldsFrom(s *logstate.State, end uint64) error {
	first, err := s.Next(end)
	if errors.Is(err, raft.ErrLogNotFound) {
		first, err = end, nil
	}
	return cmp.Or(err, k.clearOfHolds(first))
}

func (k *Keeper) decideLocked(s *logstate.State, marks format.Marks, out outside) Decision {
	out.Log, out.Marks, out.Clock = &s.Log, marks, k.journal.Now()
	out.Holds, out.OldestSnapshot = k.journal.Meta().Holds(), k.snapshots.oldest
	decision := Decide(*k.policy.Load(), out.State)
	k.reportKeptLocked(decision.KeptBy, marks.Requested-decision.Mark)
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

// change is how the Keeper changes the log. Under the Keeper's lock it runs prepare,
// which may do I/O, and then stage under the write lock too. If stage finds a hold
// in its way, the hold is marked lost with the write lock free, so that appends do
// not wait for that, and stage runs again.
func (k *Keeper) change(prepare func(), stage func(journal.Tx, outside) error) error {
	k.mu.Lock()
	prepare()
	out, before := k.lookOutside(), k.journal.Head()
	var end format.Position
	var err error
	for {
		end, err = k.journal.Write(func(tx journal.Tx) error { return stage(tx, out) })
		below, inTheWay := errors.AsType[overrun](err)
		if inTheWay {
			err = k.loseHoldsLocked(below)
		}
		if !inTheWay || err != nil {
			break
		}
	}
	after := k.journal.Head()
	if errs.CheckInvariants && err == nil && after.Marks != before.Marks {
		errs.Require(k.clearOfHolds(max(after.Log.First(), after.Marks.Barrier)) == nil, "M3")
	}
	k.mu.Unlock()

	err = cmp.Or(err, k.journal.Await(end))
	if after.Marks != before.Marks || after.Log.Entries() < before.Log.Entries() {
		k.deleted()
	}
	return err
}

// outside is what the rules need to know beyond the log. It takes I/O or time to learn,
// so it is looked up before the write lock is taken.
type outside struct {
	State       // without the fields that describe the log
	free  int64 // on the disk now
}

func (k *Keeper) lookOutside() outside {
	p, out := k.policy.Load(), outside{State: State{FreeDisk: math.MaxInt64}, free: math.MaxInt64}
	if p.KeepForFollowers > 0 {
		out.Follower, out.Needs = k.cluster.Neediest(p.KeepForFollowers)
	}
	if p.MaxBytes > 0 {
		// Three segments: the log's dead start, its unwritten end and a spare.
		out.Overhead = k.journal.Space().Fixed + 3*p.tighten(k.config.Limits).Size
	}
	if p.MinFreeDisk > 0 {
		if free, err := k.journal.FreeDisk(); err != nil {
			k.config.Logger.Warn("MinFreeDisk cannot be checked", "error", err)
		} else {
			out.free, out.FreeDisk = free, free+k.journal.Space().Reclaimable()
		}
	}
	return out
}
