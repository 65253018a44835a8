// Package logstate says what the log is after each of its frames.
//
// [Summary.Apply] is the one place that knows what a frame means. A write, the
// replay after a crash and the survey of a damaged store all call it, so they
// cannot disagree. A [State] is the result for an open store. It is immutable once
// it is shared, so the package has no lock.
//
// Invariants of every State:
//
//   - S1. The extents ascend and do not overlap, and each table's live count is
//     the sum of its extents.
//   - S2. Every live entry's table is among Tables.
//   - S3. No entry is live below the effective mark, and that mark is never above
//     the requested one.
//   - S4. The history was last changed no later than End.
package logstate

import (
	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/segment"
)

// Summary is all that the frames decide, apart from which entries are live.
type Summary struct {
	Marks   format.Marks
	History confdb.History
	Commit  uint64 // raft's commit index
	Clock   int64  // of the newest frame
	End     format.Position
}

// Entries is the set of live entries that frames change. An open store keeps it as
// an index, and a survey as spans that may be in doubt.
type Entries interface {
	// Bounds returns the lowest and the highest index. ok is false for an empty log.
	Bounds() (first, last uint64, ok bool)
	// Insert adds the frame's records, in place of any with the same indexes.
	Insert(*segment.Frame) error
	// Delete removes an inclusive range, which is empty if from is above to.
	Delete(from, to uint64) error
}

// Apply changes s and entries by the next frame of segment number seq. For a
// deletion that does not decode it changes nothing and gives format.ErrInvalid.
func (s *Summary) Apply(entries Entries, seq uint64, frame *segment.Frame) (err error) {
	end := format.Position{Seq: seq, Offset: frame.End}
	switch frame.Kind {
	case format.KindBatch:
		first, _, exists := entries.Bounds()
		gapEnd := gapEnd(entries, frame.Slots, func(slot format.Slot) uint64 { return slot.Index })
		s.Marks = s.Marks.Lowered(frame.Slots[0].Index)
		s.Marks.Barrier = max(s.Marks.Barrier, gapEnd)
		s.History = s.History.Appended(confdb.Batch{
			End: end, Slots: frame.Slots, Memberships: frame.Memberships,
			InLog: func(index uint64) bool { return exists && index >= first },
		})
		err = entries.Insert(frame)
	case format.KindMove:
		err = entries.Insert(frame)
	case format.KindDeletion:
		var d format.Deletion
		d, err = format.DecodeDeletion(frame.Message)
		if err != nil {
			return err
		}
		s.Marks = d.Marks
		if d.Revokes {
			s.History = s.History.Revoked(end, d.From, d.To)
		}
		err = entries.Delete(d.From, d.To)
	}
	s.End, s.Commit, s.Clock = end, frame.Commit, max(s.Clock, frame.Clock)
	return err
}

// gapEnd returns the index that follows the last gap which an ascending batch would
// open beyond the end of the log, or zero if it would open none.
func gapEnd[T any](entries Entries, batch []T, indexOf func(T) uint64) (end uint64) {
	_, last, exists := entries.Bounds()
	for _, entry := range batch {
		index := indexOf(entry)
		if exists && index > last && index-last > 1 {
			end = index
		}
		last, exists = max(last, index), true
	}
	return end
}
