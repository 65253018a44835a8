package retention

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/vfs"
)

// The steps that a Chore can take on the log. They need the pass lock, which Chore.Step has.

// A step delays the commit that meets it, and few commits may be delayed (see chore.go). So it
// is larger than a piece of a pass, or the work would take too long.
const (
	stepBytes  = 1 << 20
	stepFrames = 1024
)

var (
	errStillInUse = errors.New("a file with old entries is still in use, " +
		"by a backup or because the disk is full: purge again later")
	errReused = fmt.Errorf("%w: the log has had to reuse a file with old entries: make room, and purge again", vfs.ErrNoSpace)
)

// Change gives an entry another stored form, and reports whether it did. An error means
// that the entry is damaged.
type Change func(*raft.Log) (bool, error)

// RewriteSome passes some of the live entries from from to last through change, and returns where
// to go on. It uses moves, so the entries keep their ages, and the marks and the holds are not
// touched. It reads and changes them before it takes the write lock.
func (k *Keeper) RewriteSome(from, last uint64, change Change) (next uint64, done bool, err error) {
	var runs []run
	s, budget := k.journal.Head(), int64(stepBytes)
	for next = from; !done && budget > 0 && len(runs) < stepFrames; {
		r, err := nextRun(s, next, last, budget, change)
		if err != nil {
			return from, false, err
		}
		done = len(r.op.Entries) == 0
		if !done {
			done, next, budget = r.last() == last, max(r.last(), r.last()+1), budget-r.op.Size()
		}
		if r.changed {
			runs = append(runs, r)
		}
	}
	if len(runs) == 0 {
		return next, done, nil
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

// Erasure is the removal of every file that may hold a record which was dead when it began. The
// zero Erasure has not begun.
type Erasure struct{ emptying }

// EraseSome takes the next step of e.
func (k *Keeper) EraseSome(e *Erasure) (done bool, err error) {
	if e.sources == nil {
		e.sources, _, err = worthMoving(k.journal.Head(), spaceNeed{Erase: true})
		if err != nil {
			return false, err
		}
	}
	if !e.done { // the next step begins by removing the files that this one empties
		return false, k.journal.WriteAndAwait(func(tx journal.Tx) error { return e.movePiece(tx, stepBytes, stepFrames) })
	}
	// A pin keeps a segment, and on a full disk an append takes any file there is.
	_, err = k.journal.Write(func(tx journal.Tx) (err error) {
		for _, table := range tx.State().Tables {
			if !e.sources[table] && table.Ref().Residue && !table.Segment.File.IsReserve() {
				e.sources[table], e.from, e.done = true, 0, false
				err = errReused
			}
			if e.sources[table] {
				err = cmp.Or(err, errStillInUse)
			}
		}
		return err
	})
	err = cmp.Or(err, k.journal.FlushRemovals())
	return err == nil, err
}
