package journal

import (
	"errors"
	"slices"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

// A roll finishes the active segment and starts the next. The new segment begins with
// a checkpoint of the whole state, so recovery never has to read the older ones.
// The order is the same under every sync policy:
//
//  1. Flush the old segment.
//  2. Save the history, since the old segment's frames will not be replayed again.
//  3. Write the new segment's header, its checkpoint and the frame that did not
//     fit, and flush them.
//  4. Name the new segment in the meta file.
//
// Invariants:
//
//   - R1. A checkpoint describes only durable frames.
//   - R2. A segment is part of the log only once the meta file names it. A crash
//     before step 4 leaves the old log, and a file to recycle.
//   - R3. A reserve holds no entries, so it can be used again at once.

func (j *Journal) rollLocked(op *segment.Op) error {
	old := j.head.Load()
	if err := j.flush(old.End); err != nil {
		return err
	}
	if err := j.write.confdb.Save(old.History); err != nil {
		return err
	}
	checkpoint := segment.Op{
		Kind: format.KindCheckpoint, Message: old.Checkpoint().Append(nil), Clock: old.Clock, Commit: old.Commit,
	}
	file, err := j.fileForLocked(checkpoint, op)
	if err != nil {
		return err
	}

	seg := j.dir.Segment(format.SegmentHeader{
		Store: j.Meta().ID(), Salt: j.config.Random(), Seq: old.End.Seq + 1, File: file.Number, Size: file.Size,
	})
	writer, frame, err := seg.Begin(file.Handle, file.Fresh && !j.config.Lazy, j.nonce, checkpoint, op)
	if err != nil {
		j.Allocator.Release(file.Number, file.Size)
		if errors.Is(err, vfs.ErrNoSpace) {
			return err
		}
		return j.fail(err)
	}
	next := &written{State: old.State, writer: writer}
	next.Active = index.NewTable(seg, file.Residue, j.indexer.Kick)
	next.Tables = append(slices.Clip(old.Tables), next.Active)
	err = next.Apply(frame)
	if err == nil {
		err = j.Meta().UpdateEnd(func(end *format.LogEnd) {
			*end = format.LogEnd{File: seg.File, Salt: seg.Salt, Flushed: next.End, Residue: file.Residue}
		})
	}
	if err != nil {
		return j.fail(errors.Join(err, writer.Close()))
	}
	j.finishRollLocked(old, next)
	return nil
}

// fileForLocked finds the file for the next segment. One that starts without entries
// gets a reserve, so that a deletion works on a full disk.
func (j *Journal) fileForLocked(checkpoint segment.Op, op *segment.Op) (allocator.File, error) {
	head, need := j.Head(), format.SegmentHeaderSize+checkpoint.Size()
	if op != nil {
		need += op.Size()
	}
	if op != nil && op.Kind.HasRecords() {
		return j.Allocator.Take(need, allocator.Log{Bytes: head.Log.Weight(), Checkpoint: checkpoint.Size()})
	}
	return j.Allocator.TakeReserve(head.Active.Segment.File, need)
}

// finishRollLocked makes next the head, and lets go of the old segment's writer.
func (j *Journal) finishRollLocked(old, next *written) {
	if old.Active != nil && old.Active.Segment.File.IsReserve() {
		next.Tables = slices.DeleteFunc(next.Tables, func(table *index.Table) bool { return table == old.Active })
		defer old.Active.Close() // so that Verify does not take the file's next use for damage
	}
	next.writer.Map()
	j.write.gapped = tablesWithGaps(&old.Log)

	// Under the flush lock, so that no flush finds a head that is durable already.
	j.flusher.mu.Lock()
	if errs.CheckInvariants {
		errs.Require(j.flusher.durable == old.End, "R1")
		errs.Require(j.Meta().End().Salt == next.Active.Segment.Salt, "R2")
		errs.Require(!next.Active.Segment.File.IsReserve() || next.ActiveRecords == 0, "R3")
	}
	j.setDurableLocked(next)
	j.publishLocked(next, next.End.Offset)
	j.flusher.mu.Unlock()
	j.flushes.Add(1)

	if old.writer != nil {
		_ = old.writer.Close() // flushed, so closing it can lose nothing
	}
	j.dir.Mappings.Spare.Refill()
	j.indexer.Kick()
}

func tablesWithGaps(log *index.Map) (tables []*index.Table) {
	for e := range log.All() {
		if !e.Dense() {
			tables = append(tables, e.Table)
		}
	}
	return tables
}

// RetryIndexes runs SaveIndexes in the background.
func (j *Journal) RetryIndexes() { j.indexer.Kick() }

// SaveIndexes moves the slots of finished segments from the heap to their files.
func (j *Journal) SaveIndexes() {
	head := j.head.Load()
	if head == nil {
		return // Open is still recovering; the first cleaning pass or Close calls again
	}
	for _, table := range head.Tables {
		if table != head.Active && head.Log.Live(table) > 0 {
			j.saveIndex(table, index.Closing{})
		}
	}
}

func (j *Journal) saveIndex(table *index.Table, closing index.Closing) {
	if err := table.Save(closing); err != nil {
		j.config.Logger.Debug("an index file was not saved and will be rebuilt", "error", err)
	}
}
