package retention

import (
	"cmp"
	"fmt"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/logstate"
)

// When raft installs or restores a snapshot it wipes the log, and its next append jumps
// to the entry after the snapshot.
//
// Raft v1.7.3 goes on believing in the last entry that it wiped. If the log reached past
// the snapshot, it can then acknowledge entries that follow that one, with the entries
// before them missing, and the node can never start again. The store prevents that as
// far as it can tell where the snapshot ends.

// wipeLocked carries out d, which covers the whole log.
func (k *Keeper) wipeLocked(tx journal.Tx, d format.Deletion, out outside) error {
	s := tx.State()
	last := s.Log.Last()
	if installed := k.config.Cluster.Installing(); installed != 0 && installed+1 >= s.Log.First() && installed < last {
		// The entries past the snapshot stay, since raft goes on believing in them.
		// The leader replaces those that are wrong.
		marks := s.Marks
		marks.Requested, marks.Barrier = max(marks.Requested, installed+1), max(marks.Barrier, installed+1)
		_, err := k.moveMarkLocked(tx, marks, out)
		return err
	}
	// Raft's next append comes after the snapshot. So a hold is lost if it is in the log,
	// and also if it waits past the log's end for an entry that the snapshot covers.
	barrier, err := k.snapshots.barrier(s)
	if err := cmp.Or(err, k.clearOfHolds(max(last, last+1, barrier))); err != nil { // last+1 may overflow
		return err
	}
	d.Revokes, d.Marks, k.wipedThrough = false, k.snapshots.marksAfterWipe(), last
	return tx.Delete(d)
}

// Jump stores a batch that may not continue the log. What floors and holds keep before
// a gap is given up first.
func (k *Keeper) Jump(b logstate.Batch) error {
	var refusal error
	return k.commit(func() { refusal = k.checkResumeLocked(b.Entries[0].Index) }, func(tx journal.Tx, _ outside) error {
		s := tx.State()
		gapEnd := b.GapEnd(s)
		if s.Log.Empty() || gapEnd > 0 {
			if err := cmp.Or(refusal, k.clearOfHolds(max(b.Entries[0].Index, gapEnd))); err != nil {
				return err
			}
		}
		if marks := s.Marks; gapEnd > 0 && marks.Effective < marks.Requested {
			marks.Barrier, marks.Effective = max(marks.Barrier, gapEnd), marks.Requested
			if err := tx.Delete(format.Deletion{To: marks.Effective - 1, Marks: marks}); err != nil {
				return err
			}
		}
		err := tx.Append(b)
		if err == nil {
			k.wipedThrough = 0
		}
		return err
	})
}

// checkResumeLocked refuses an append that follows on from wiped entries which no
// snapshot covers. The leader then backs off, and in the end sends a newer snapshot.
func (k *Keeper) checkResumeLocked(first uint64) error {
	if k.wipedThrough == 0 || first != k.wipedThrough+1 || !k.journal.Head().Log.Empty() {
		return nil
	}
	if covered := k.newestSnapshotLocked(); covered != 0 && covered < k.wipedThrough {
		return fmt.Errorf("entry %d cannot be stored: raft has deleted entries %d-%d, and its snapshot does not cover them", first, covered+1, k.wipedThrough)
	}
	return nil
}
