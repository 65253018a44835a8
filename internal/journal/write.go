package journal

import (
	"cmp"
	"errors"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/segment"
)

// Each change of the log is one write and one flush:
//
//  1. Under the write lock, write the frame at the end of the active segment.
//  2. Apply it to a copy of the head, and make that copy the head.
//  3. Free the lock, and flush (flush.go). Callers that arrive meanwhile write
//     their frames and share the next flush.
//  4. Show the new state to readers.
//
// Nothing else is written. The index and the history can be rebuilt from the
// frames, so they are saved later, when the segment is finished.
//
// Invariants:
//
//   - C1. Frames are written one at a time, and the head is the log after the last.
//   - C2. No frame is written while the meta file says that the log has a clean end.
//   - C3. After a failed write or flush, no frame is written.
//   - C4. Before a batch is written, both reserves can hold the checkpoint that
//     follows it. So a deletion never needs new space.

// ReserveRoom is what a reserve holds beyond a checkpoint.
const ReserveRoom = 32 << 10

// ErrGap is how Append refuses a batch that does not continue the log, because
// the log is empty or the batch opens a gap. That concerns whoever keeps entries,
// who then stores the batch with Tx.Append.
var ErrGap = errors.New("the batch does not continue the log")

// Store writes a batch that continues the log, and waits until it is durable.
func (j *Journal) Store(b logstate.Batch) error {
	written, err := j.Append(b)
	if err != nil {
		return err
	}
	return j.Await(written.End)
}

// Append is the first half of Store. It returns the log with the batch, which is durable after Await.
func (j *Journal) Append(b logstate.Batch) (*logstate.State, error) {
	tx, err := j.Begin()
	if err != nil {
		return nil, err
	}
	defer tx.End()
	if !b.Continues(tx.State()) {
		return nil, ErrGap
	}
	err = tx.Append(b)
	return tx.State(), err
}

// StageCommitIndex sets raft's commit index for the batches from now on.
func (j *Journal) StageCommitIndex(index uint64) { j.staged.Store(index) }

// Tx holds the write lock, and writes frames. Until End or Finish, its owner must not wait for a
// lock whose holder does I/O.
type Tx struct{ j *Journal }

// Begin takes the write lock, unless the journal takes no write.
func (j *Journal) Begin() (Tx, error) {
	j.write.mu.Lock()
	if err := j.Writable(); err != nil {
		j.write.mu.Unlock()
		return Tx{}, err
	}
	j.writing.start()
	return Tx{j}, nil
}

// End frees the write lock, and returns the position for Await.
func (tx Tx) End() format.Position {
	defer tx.j.write.mu.Unlock()
	tx.j.writing.stop()
	return tx.State().End
}

// Finish is End and then Await. It waits even if it is given an error to return, since frames
// may have been written before that.
func (tx Tx) Finish(err error) error { return cmp.Or(err, tx.j.Await(tx.End())) }

// State is the head, which only this Tx can change.
func (tx Tx) State() *logstate.State { return tx.j.Head() }

// Append writes any batch.
func (tx Tx) Append(b logstate.Batch) error {
	j, head := tx.j, tx.State()
	if err := j.growReservesLocked(b.Extents(head)); err != nil {
		return err
	}
	now := j.correctLocked()
	j.lastAppend.Store(now)
	clock := max(head.Clock, min(now, b.NotAfter))
	return tx.Write(segment.Op{Kind: format.KindBatch, Entries: b.Entries, Clock: clock, Commit: j.staged.Load()})
}

// Delete writes a deletion. It works on a full disk, and with no free descriptor.
func (tx Tx) Delete(d format.Deletion) error {
	head := tx.State()
	if d.From > head.Log.First() && d.From <= d.To && d.To < head.Log.Last() {
		// A hole in the middle adds an extent. The reserves have room for hundreds.
		err := tx.j.growReservesLocked(1)
		if err != nil && !errs.OnlyFull(err) {
			return err
		}
	}
	op := segment.Op{Kind: format.KindDeletion, Message: d.Append(nil), Clock: head.Clock, Commit: head.Commit}
	wait := tx.j.dir.Mappings.Spare.Wait()
	err := tx.Write(op)
	for wait.Again(err) {
		err = tx.j.Writable() // it may have changed meanwhile
		if err == nil {
			err = tx.Write(op)
		}
	}
	return err
}

// Write writes a frame that needs no more room in the reserves, such as a move.
func (tx Tx) Write(op segment.Op) error { return tx.j.StopIfFailed(tx.j.writeLocked(op)) }

// Roll finishes the active segment. The next one starts with op, if that is not nil.
func (tx Tx) Roll(op *segment.Op) error { return tx.j.StopIfFailed(tx.j.rollLocked(op)) }

// growReservesLocked keeps C4 for a log with added more extents.
func (j *Journal) growReservesLocked(added int) error {
	return j.StopIfFailed(j.Allocator.GrowReserves(segment.Overhead(j.Head().CheckpointSize(added)) + ReserveRoom))
}

// writeLocked is steps 1 and 2. A frame that does not fit starts a new segment.
func (j *Journal) writeLocked(op segment.Op) error {
	next, size := *j.head.Load(), op.Size()
	if next.writer == nil || size > next.writer.Room() || op.Kind.HasRecords() && next.Active.Segment.File.IsReserve() {
		return j.rollLocked(&op)
	}
	if err := next.Active.Load(); err != nil {
		return err
	}
	if j.Meta().End().Clean {
		if err := j.Meta().UpdateEnd(func(end *format.LogEnd) { end.Clean = false }); err != nil {
			return err
		}
	}

	frame, err := next.writer.Write(op)
	if err == nil {
		err = next.Apply(frame)
	}
	if err != nil {
		return j.fail(err)
	}
	j.publishLocked(&next, size)

	// The next segment is asked for late, because a dead one may come back first,
	// and because a quiet store needs none.
	nearlyFull := next.writer.Room() < next.Active.Segment.Size/3
	if nearlyFull && op.Kind == format.KindBatch && size < segment.FillBelow && j.write.spareWantedIn != next.End.Seq {
		j.write.spareWantedIn = next.End.Seq
		j.Allocator.Want()
	}
	return nil
}

// publishLocked makes next the head, after size bytes were written.
func (j *Journal) publishLocked(next *written, size int64) {
	if errs.CheckInvariants {
		next.Check()
		errs.Require(j.Head().End.Before(next.End) && next.End.Offset == next.Active.Segment.Size-next.writer.Room(), "C1")
		errs.Require(!j.Meta().End().Clean, "C2")
		errs.Require(next.Log.Entries() <= j.Head().Log.Entries() ||
			j.Allocator.Stats().ReserveBytes >= 2*segment.Overhead(next.CheckpointSize(0)), "C4")
	}
	j.head.Store(next)
	if j.config.Lazy {
		j.visible.Store(&next.State)
	}
	j.startTimerLocked()
	j.frames.Add(1)
	j.writtenBytes.Add(uint64(size))
}
