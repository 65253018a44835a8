package lowtide

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/engine"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/logstate"
)

// Where each call goes from here, under internal/:
//
//	StoreLogs    journal/commit.go writes a frame, and journal/flush.go flushes it.
//	             replication/overlap.go decides whether to wait for that.
//	GetLog       engine/read.go, journal/reader.go, then packages index and segment.
//	DeleteRange  retention/mark.go decides what goes, and journal/commit.go writes that.
//
// s.write (store.go) only checks that the store takes writes, and hands over its parts.
// With Options.Keys, w.Seal and engine/read.go encrypt and decrypt on the way. Without,
// they pass the entries through.

// StoreLogs stores all of the entries or none, with one write and one flush.
// They may leave gaps, and replace entries with the same index. They are
// neither changed nor kept. They are durable when it returns, except on a leader that
// uses Transport.
//
// In raft's log (see IsMonotonic), a gap before the batch means that a snapshot has
// replaced the entries below, and they are deleted. After a truncation, a batch that
// follows on from the deleted entries is refused.
func (s *Store) StoreLogs(logs []*raft.Log) error {
	return s.write(func(w *engine.Writer) error {
		start := time.Now()
		batch, err := logstate.NewBatch(logs)
		if err != nil || len(logs) == 0 {
			return err
		}
		err = w.Seal(batch, func(stored logstate.Batch) (err error) {
			if err = commit(w, stored); errs.OnlyFull(err) && w.Cleaner.MakeRoom() {
				err = commit(w, stored)
			}
			return err
		})
		if w.Cleaner.Appended(err); err == nil {
			report := s.engine().Metrics()
			report.Since("storeLogs", start)
			report.Sample("logsPerBatch", float32(len(batch.Entries)))
			report.Sample("logBatchSize", float32(batch.Bytes))
		}
		return err
	})
}

// commit writes a batch and waits for its flush, unless that can run beside the
// followers'. Retention hears of the batch only if it does not simply continue the log:
// it then shows what a snapshot has replaced, and may skip entries that a hold waits for.
func commit(w *engine.Writer, batch logstate.Batch) error {
	if err := w.Replication.CheckAppend(batch.Entries[0].Index); err != nil {
		return err
	}
	if !w.Retention.AtRest(batch.Entries[0].Index) {
		return w.Retention.Append(batch)
	}
	written, err := w.Journal.Append(batch)
	switch {
	case err == nil:
		return w.Replication.Await(batch, written)
	case errors.Is(err, journal.ErrJump):
		return w.Retention.Append(batch)
	}
	return err
}

// StoreLog is StoreLogs for one entry.
func (s *Store) StoreLog(log *raft.Log) error { return s.StoreLogs([]*raft.Log{log}) }

// GetLog sets every field of log to the entry at index, or returns
// raft.ErrLogNotFound. The result shares no memory with the store. It checks
// the entry's checksum, allocates once, and never waits for a write.
//
// In raft's log (see IsMonotonic) it does not find entries below a gap, unless the store
// is read-only: they may never have been committed.
func (s *Store) GetLog(index uint64, log *raft.Log) error {
	if log == nil {
		return errs.Wrap(errors.New("GetLog needs a raft.Log to fill"))
	}
	if rand.Uint32()%1024 == 0 { // timing every read would cost more than the reads do
		defer s.engine().Metrics().Since("getLog", time.Now())
	}
	err := s.engine().ReadForRaft(index, log)
	if err == nil || errors.Is(err, raft.ErrLogNotFound) {
		return err // raft compares it with ==
	}
	return s.readError(err)
}

// FirstIndex returns the lowest index in the log, or 0 if it is empty.
func (s *Store) FirstIndex() (uint64, error) { return s.unlessClosed(s.log().Visible().Log.First()) }

// LastIndex returns the highest index in the log, or 0 if it is empty.
func (s *Store) LastIndex() (uint64, error) {
	if w, _ := s.engine().Writer(); w != nil {
		w.Replication.LookedUp()
	}
	return s.unlessClosed(s.log().Visible().Log.Last())
}

func (s *Store) unlessClosed(index uint64) (uint64, error) {
	if err := s.log().Closed(); err != nil {
		return 0, errs.Wrap(err)
	}
	return index, nil
}

// DeleteRange deletes the entries in an inclusive range. It writes one
// small frame however many they are, works on a full disk, and leaves the
// freeing of space to the cleaner.
//
// A range that starts at or below the first index or Stats.RequestedMark, and
// ends before the last index, is raft's compaction. It moves the low water mark,
// and Retention and holds may keep some of its entries for longer. Any other
// range goes at once, except for the wipe that follows IsMonotonic.
//
// If it fails to delete the last entry of raft's log, it ends the process with a panic,
// unless raft uses Transport. Raft would go on, and apply entries that were never committed.
func (s *Store) DeleteRange(from, to uint64) error {
	err := s.write(func(w *engine.Writer) error {
		if from > to || w.Replication.PretendsToDelete(from) {
			return nil
		}
		defer s.engine().Metrics().Since("deleteRange", time.Now())
		return w.Retention.DeleteRange(from, to)
	})
	if err != nil {
		s.engine().FailedToDelete(from, to, err)
	}
	return err
}

// IsMonotonic returns true, and is for raft alone to call. Raft does so when it has
// installed or restored a snapshot, and then deletes the whole log, though it may still
// need part of it. So the store puts that DeleteRange off until the next append shows
// whether the snapshot has replaced the log.
//
// A log counts as raft's once it has been asked this, if the store has the key
// CurrentTerm, or if it has had a configuration entry. Any other log is a plain map.
func (s *Store) IsMonotonic() bool {
	if w, _ := s.engine().Writer(); w != nil {
		w.Retention.ExpectWipe()
	}
	return true
}

// Sync makes every earlier write durable. Under SyncAlways they already are.
func (s *Store) Sync() error {
	return s.write(func(w *engine.Writer) error { return w.Journal.Sync() })
}

// StageCommitIndex sets the commit index that the next StoreLogs makes durable.
// Releases of raft after v1.7.3 call it and GetCommitIndex; you need not.
func (s *Store) StageCommitIndex(index uint64) error {
	return s.write(func(w *engine.Writer) error { w.Journal.StageCommitIndex(index); return nil })
}

// GetCommitIndex returns the commit index stored with the latest batch, or the
// last index if that is lower. Unless the store is ReadOnly, it also stops before the
// log's first membership entry and after its first 8,192 entries. Told of more, raft's
// RestoreCommittedLogs forgets the membership or hangs.
func (s *Store) GetCommitIndex() (uint64, error) { return s.unlessClosed(s.engine().ReplayableIndex()) }
