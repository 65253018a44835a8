package retention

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

var errStillInUse = errors.New("a file with old entries is still in use, " +
	"by a backup or because the disk is full: purge again later")

// Change gives an entry another stored form, and reports whether it did.
type Change func(*raft.Log) (bool, error)

// Rewrite passes every live entry up to index last through change, and then removes every
// file that may have an earlier form of one, or any deleted entry. It uses moves, so the
// entries keep their ages, and the marks and the holds are not touched.
func (k *Keeper) Rewrite(ctx context.Context, last uint64, change Change) error {
	k.passMu.Lock()
	defer k.passMu.Unlock()
	k.journal.Allocator.StopRecycling(true)
	defer k.journal.Allocator.StopRecycling(false)
	for from, done := uint64(0), false; !done; {
		// The old segments go as they empty, so that the log never needs room twice.
		err := cmp.Or(k.journal.Writable(), ctx.Err(), k.removeUnused())
		if err == nil {
			from, done, err = k.rewritePiece(from, last, change)
		}
		if err != nil {
			return err
		}
	}
	return k.erase(ctx)
}

func (k *Keeper) removeUnused() error {
	if err := k.journal.Recycle(); err != nil {
		return err
	}
	freed, err := k.journal.Allocator.Trim(true, unlimited.Allow)
	k.freedBytes.Add(uint64(freed))
	return err
}

// rewritePiece rewrites some of the entries from from to last, and returns where to go on.
// It reads and changes them before it takes the write lock.
func (k *Keeper) rewritePiece(from, last uint64, change Change) (next uint64, done bool, err error) {
	var runs []run
	s, budget := k.journal.Head(), int64(moveBytes)
	for next = from; !done && budget > 0 && len(runs) < moveFrames; {
		r, err := nextRun(s, next, last, budget, change)
		if err != nil {
			return from, false, err
		}
		done = len(r.op.Entries) == 0
		if !done {
			done, next, budget = r.last() == last, r.last()+1, budget-r.op.Size()
		}
		if r.changed {
			runs = append(runs, r)
		}
	}
	err = k.journal.WriteAndAwait(func(tx journal.Tx) error {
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
func (k *Keeper) erase(ctx context.Context) error {
	need := spaceNeed{Erase: true}
	old, _, err := worthMoving(k.journal.Head(), need)
	if err == nil {
		_, err = k.moveLive(ctx, need)
	}
	if err == nil {
		err = k.removeUnused()
	}
	if err != nil {
		return err
	}
	// A pin keeps a segment, and on a full disk an append takes any file there is.
	_, err = k.journal.Write(func(tx journal.Tx) error {
		if slices.ContainsFunc(tx.State().Tables, func(t *index.Table) bool {
			return old[t] || t.Ref().Residue && !t.Segment.File.IsReserve()
		}) {
			return errStillInUse
		}
		return nil
	})
	return cmp.Or(err, k.journal.FlushRemovals())
}
