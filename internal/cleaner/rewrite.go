package cleaner

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/logstate"
)

var errStillInUse = errors.New("a file with old entries is still in use, by a backup or because the disk is full: purge again later")

// Change gives an entry another stored form, and reports whether it did.
type Change func(*raft.Log) (bool, error)

// Rewrite passes every live entry up to index last through change, and then removes every
// file that may have an earlier form of one, or any deleted entry. It uses moves, so the
// entries keep their ages, and the marks and the holds are not touched.
func (c *Cleaner) Rewrite(ctx context.Context, last uint64, change Change) error {
	c.passMu.Lock()
	defer c.passMu.Unlock()
	c.Journal.Allocator.StopRecycling(true)
	defer c.Journal.Allocator.StopRecycling(false)
	for from, done := uint64(0), false; !done; {
		// The old segments go as they empty, so that the log never needs room twice.
		err := cmp.Or(c.Journal.Writable(), ctx.Err(), c.removeUnused())
		if err == nil {
			from, done, err = c.rewritePiece(from, last, change)
		}
		if err != nil {
			return err
		}
	}
	return c.erase(ctx)
}

func (c *Cleaner) removeUnused() error {
	if err := c.Journal.Recycle(); err != nil {
		return err
	}
	freed, err := c.Journal.Allocator.Trim(true, unlimited.Allow)
	c.freedBytes.Add(uint64(freed))
	return err
}

// rewritePiece rewrites some of the entries from from to last, and returns where to go on.
// It reads and changes them before it takes the commit lock.
func (c *Cleaner) rewritePiece(from, last uint64, change Change) (next uint64, done bool, err error) {
	var runs []run
	s, budget := c.Journal.Head(), int64(moveBytes)
	for next = from; !done && budget > 0 && len(runs) < moveFrames; {
		r, err := nextRun(s, next, last, budget, change)
		if err != nil {
			return from, false, err
		}
		if done = len(r.op.Entries) == 0; !done {
			done, next, budget = r.last() == last, r.last()+1, budget-r.op.Size()
		}
		if r.changed {
			runs = append(runs, r)
		}
	}
	err = c.Journal.Commit(func(tx journal.Tx) error {
		for _, r := range runs {
			if !r.liveIn(tx.State()) {
				next, done = r.op.Entries[0].Index, false
				return nil
			}
			r.op.Commit = tx.State().Commit
			if err := tx.Move(r.op); err != nil {
				return err
			}
		}
		return nil
	})
	return next, done, err
}

func (r run) last() uint64 { return r.op.Entries[len(r.op.Entries)-1].Index }

// liveIn reports whether none of the run's entries has been deleted or overwritten in s.
func (r run) liveIn(s *logstate.State) bool {
	e := s.Log.Seek(r.last())
	return e != nil && e.Table == r.table && e.Slot <= r.slot && r.slot+uint32(len(r.op.Entries)) <= e.Slot+e.Count
}

// erase removes every file that may hold a record which is dead now.
func (c *Cleaner) erase(ctx context.Context) error {
	effort := Effort{Erase: true}
	old, _, err := worthMoving(c.Journal.Head(), effort)
	if err == nil {
		_, err = c.moveLive(ctx, effort)
	}
	if err == nil {
		err = c.removeUnused()
	}
	if err != nil {
		return err
	}
	// A pin keeps a segment, and on a full disk an append takes any file there is.
	_, err = c.Journal.Write(func(tx journal.Tx) error {
		if slices.ContainsFunc(tx.State().Tables, func(t *index.Table) bool {
			return old[t] || t.Ref().Residue && !t.Segment.File.IsReserve()
		}) {
			return errStillInUse
		}
		return nil
	})
	return cmp.Or(err, c.Journal.FlushRemovals())
}
