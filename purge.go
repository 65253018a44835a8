package lowtide

import (
	"context"
	"errors"
	"math"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/retention"
	"github.com/lowtide/lowtide/segment"
)

// This file moves the low water mark. Raft's compaction sets the requested mark,
// the rules place the effective one, and a deletion frame records both.

// Purge runs one whole cleaning pass now, whatever the Cleaner's pace and
// window. It applies the retention policy and returns all the space that it can,
// spares included. If a ceiling needs a snapshot it asks raft at once, and does
// not wait for the answer.
func (s *Store) Purge(ctx context.Context) error {
	_, err := s.clean(ctx, pass{Pass: unlimited, purge: true})
	return wrap(err)
}

// facts are what the rules need that takes I/O or time to learn. They are
// gathered before the commit lock is taken.
type facts struct {
	policy    *Retention
	snapshots []*raft.SnapshotMeta
	oldest    uint64
	overhead  int64
	free      int64 // on the disk now
	tidyFree  int64 // once the store has freed what it can
}

func (s *Store) gatherFacts() facts {
	f := facts{policy: s.policy.Load(), free: math.MaxInt64, tidyFree: math.MaxInt64}
	f.snapshots, f.oldest = s.snapshots.current()
	if f.policy.MaxBytes > 0 {
		// A dead start, an unwritten end and a spare.
		f.overhead = s.smallFileBytes() + 3*s.allocatorLimits().Size
	}
	if f.policy.MinFreeDisk > 0 {
		if free, err := s.dir.FS.Free(s.dir.Path); err != nil {
			s.opts.Logger.Warn("MinFreeDisk cannot be checked", "error", err)
		} else {
			f.free, f.tidyFree = free, free+s.reclaimable()
		}
	}
	return f
}

// stageDeletion carries out DeleteRange. The caller holds the commit lock.
func (s *Store) stageDeletion(from, to uint64, f facts) error {
	v := s.head.Load()
	first, last := v.log.First(), v.log.Last()
	d := format.Deletion{From: from, To: to, Revokes: true, Marks: v.marks}
	switch {
	case v.log.Empty() || to < first || from > last:
		return nil
	case from <= first && to >= last: // a wipe
		d.Revokes, d.Marks = false, format.Marks{}
		return s.overrunHolds(max(last, last+1), func() error { return s.writeDeletion(d) })
	case to >= last: // a truncation
		d.Marks = d.Marks.Lowered(from)
	case from <= max(first, v.marks.Requested): // a compaction
		d.Marks.Requested = max(d.Marks.Requested, to+1)
		_, err := s.moveMark(d.Marks, f)
		return err
	default: // the middle, which adds an extent to the checkpoint
		if err := s.growReserves(1); err != nil && !onlyFull(err) {
			return err
		}
	}
	return s.writeDeletion(d)
}

// moveMark runs the rules on the given marks and records the outcome. The caller
// holds the commit lock.
func (s *Store) moveMark(marks format.Marks, f facts) (retention.Decision, error) {
	s.holdsMu.Lock()
	defer s.holdsMu.Unlock()
	v := s.head.Load()
	barrier, err := v.barrierFrom(f.snapshots)
	if err != nil {
		return retention.Decision{}, err
	}
	marks.Barrier = max(marks.Barrier, barrier)
	if marks.Barrier > v.marks.Barrier && !v.log.Empty() {
		if err := s.loseHolds(marks.Barrier); err != nil {
			return retention.Decision{}, err
		}
	}
	decision := s.decide(v, marks, f)
	if marks.Effective = decision.Mark; marks == v.marks || v.log.Empty() {
		return decision, nil
	}

	d := format.Deletion{From: 1, To: 0, Marks: marks}
	if marks.Effective > v.log.First() {
		d.From, d.To = 0, marks.Effective-1
	}
	first, _, err := v.next(marks.Effective)
	if err == nil {
		err = s.loseHolds(max(first, marks.Effective))
	}
	if err != nil {
		return decision, err
	}
	return decision, s.writeDeletion(d)
}

// decide runs the rules, and gives their reason to Stats.
func (s *Store) decide(v *view, marks format.Marks, f facts) retention.Decision {
	decision := retention.Decide(f.policy.rules(), retention.State{
		Log: &v.log, Marks: marks, Holds: s.meta.Load().Holds(), Clock: s.clock.now(),
		OldestSnapshot: f.oldest, Overhead: f.overhead, FreeDisk: f.tidyFree,
	})
	s.health.keptBy.Store(&decision.KeptBy)
	return decision
}

func (s *Store) writeDeletion(d format.Deletion) error {
	v := s.head.Load()
	err := s.write(segment.Op{Kind: format.KindDeletion, Message: d.Append(nil), Clock: v.clock, Commit: v.commit})
	if err == nil && (len(s.head.Load().dead()) > 0 || s.health.noSpace.Load()) {
		s.member.Wake()
	}
	return err
}

// barrierFrom returns the barrier that the snapshots call for. One that is past
// the log, or disagrees with it, came from another node. The entries up to it
// are then this node's own, and may never have been committed. A damaged entry
// counts as disagreeing, so that it cannot block its own deletion.
func (v *view) barrierFrom(snapshots []*raft.SnapshotMeta) (barrier uint64, err error) {
	for _, snapshot := range snapshots {
		if snapshot.Index < max(barrier, v.marks.Barrier, v.log.First()) {
			continue
		}
		var entry raft.Log
		_, err := v.read(snapshot.Index, &entry)
		if err != nil && !errors.Is(err, raft.ErrLogNotFound) && !errors.Is(err, ErrCorrupt) {
			return 0, err
		}
		if err != nil || entry.Term != snapshot.Term {
			barrier = max(snapshot.Index, snapshot.Index+1)
		}
	}
	return barrier, nil
}

// dropStale deletes what floors and holds were keeping, before an append opens a
// gap. Raft does that after it installs a snapshot. With the start of the log
// still there, it could later send the uncommitted entries before the gap to a
// new member.
func (s *Store) dropStale(gapEnd uint64) error {
	marks := s.head.Load().marks
	if gapEnd == 0 || marks.Effective == marks.Requested {
		return nil
	}
	marks.Barrier = max(marks.Barrier, gapEnd)
	_, err := s.moveMark(marks, facts{policy: &Retention{}})
	return err
}

// settleRetention does what cannot wait for the first pass after Open or
// SetRetention: it finds a barrier that a crash kept from being recorded, and the
// holds that the log no longer reaches.
func (s *Store) settleRetention() error {
	s.listSnapshots()
	f := s.gatherFacts()
	return s.commit(func() error {
		v := s.head.Load()
		if v.log.Empty() {
			return nil
		}
		if err := s.overrunHolds(max(v.log.First(), v.marks.Barrier), func() error { return nil }); err != nil {
			return err
		}
		barrier, err := v.barrierFrom(f.snapshots)
		if barrier > v.marks.Barrier {
			_, err = s.moveMark(v.marks, f)
		} else if v.marks.Effective < v.marks.Requested {
			s.decide(v, v.marks, f)
		}
		return err
	})
}
