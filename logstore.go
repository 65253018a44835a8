package lowtide

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/logstate"
)

// StoreLogs stores all of the entries or none, with one write and one flush.
// They may leave gaps, and replace entries with the same index. They are
// neither changed nor kept. They are durable when it returns, except on a leader that
// uses Transport.
//
// In raft's log (see IsMonotonic), a gap before the batch means that a snapshot has
// replaced the entries below, and they are deleted. After a truncation, a batch that
// follows on from the deleted entries is refused.
func (s *Store) StoreLogs(logs []*raft.Log) error {
	if err := s.writable(); err != nil {
		return errs.Wrap(err)
	}
	start := time.Now()
	batch, err := logstate.NewBatch(logs)
	if err != nil || len(logs) == 0 {
		return errs.Wrap(err)
	}
	err = s.append(batch)
	if errs.OnlyFull(err) && s.retention.MakeRoom() {
		err = s.append(batch)
	}
	s.retention.Appended(err)
	if err != nil {
		return errs.Wrap(err)
	}
	s.metrics.Since("storeLogs", start)
	s.metrics.Sample("logsPerBatch", float32(len(batch.Entries)))
	s.metrics.Sample("logBatchSize", float32(batch.Bytes))
	return nil
}

// append encrypts a batch if there is a key, and picks its way down. Each way ends in the journal.
func (s *Store) append(batch logstate.Batch) error {
	batch, buffer, err := s.contents.Sealer().SealBatch(batch)
	if err != nil {
		return err
	}
	defer buffer.Release()
	overlaps, err := s.replication.Prepare(batch)
	if err != nil {
		return err
	}
	if err := s.retention.CheckTerm(batch.Entries); err != nil {
		return err
	}
	switch {
	case !s.retention.IsOrdinary(batch): // it may show what a snapshot has replaced, or overrun a hold
		return s.retention.Append(batch)
	case overlaps:
		err = s.replication.Append(batch)
	default:
		err = s.journal.Store(batch)
	}
	if errors.Is(err, journal.ErrGap) { // another goroutine has just deleted the log's end
		return s.retention.Append(batch)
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
//
// If raft fails to read an entry that it compares with a new leader's, GetLog tries again for ten seconds,
// and then ends the process with a panic, unless raft uses Transport. Any other read returns its error.
func (s *Store) GetLog(index uint64, log *raft.Log) error {
	if log == nil {
		return errs.Wrap(errors.New("GetLog needs a raft.Log to fill"))
	}
	if rand.Uint32()%1024 == 0 { // timing every read would cost more than the reads do
		defer s.metrics.Since("getLog", time.Now())
	}
	if !s.readOnly() {
		hidden := s.retention.Hides(index)
		if standIn := s.replication.StandIn(index, hidden); standIn != nil {
			*log = *standIn
			return nil
		}
		if hidden {
			return cmp.Or(errs.Wrap(s.log.Closed()), raft.ErrLogNotFound)
		}
	}
	err := s.contents.Read(index, log)
	if err == nil {
		return nil
	}
	err = s.failedToRead(index, log, err)
	if errors.Is(err, raft.ErrLogNotFound) {
		return raft.ErrLogNotFound // as it is, since raft compares it with ==
	}
	return s.readError(err)
}

const readPatience, readRetry = 10 * time.Second, 100 * time.Millisecond

// failedToRead keeps a failure from a follower that may have entries to drop. It would report that as
// a mismatch, with the harm of failedToDelete. That holds for a committed entry too.
func (s *Store) failedToRead(index uint64, log *raft.Log, err error) error {
	var deadline time.Time // set late, since every read that misses comes here
	for s.wouldMislead(err) {
		deadline = cmp.Or(deadline, time.Now().Add(readPatience))
		if time.Now().After(deadline) {
			s.halt(fmt.Errorf("raft cannot go on safely with a log that it fails to compare with its leader's: "+
				"mend the disk or repair the store, and restart: %w", errs.Wrap(err)))
		}
		time.Sleep(readRetry)
		err = s.contents.Read(index, log)
	}
	return err
}

func (s *Store) wouldMislead(err error) bool {
	if err == nil || errors.Is(err, raft.ErrLogNotFound) || s.readOnly() || s.log.Closed() != nil {
		return false
	}
	return !s.replication.HasWrapper() && !s.retention.HasPresentTerm() && isWithinRaft("appendEntries")
}

// isWithinRaft reports whether the caller is that method of raft's, for the two rare calls that nothing
// else tells from others. Under a raft that has renamed it, the store is no less safe than raft-boltdb.
func isWithinRaft(method string) bool {
	return bytes.Contains(debug.Stack(), []byte("hashicorp/raft.(*Raft)."+method+"("))
}

// FirstIndex returns the lowest index in the log, or 0 if it is empty.
func (s *Store) FirstIndex() (uint64, error) { return s.unlessClosed(s.log.Visible().Log.First()) }

// LastIndex returns the highest index in the log, or 0 if it is empty.
func (s *Store) LastIndex() (uint64, error) {
	if !s.readOnly() {
		s.replication.LookedUp()
	}
	return s.unlessClosed(s.log.Visible().Log.Last())
}

func (s *Store) unlessClosed(index uint64) (uint64, error) {
	if err := s.log.Closed(); err != nil {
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
	err := s.writable()
	if err == nil && from <= to && !s.replication.PretendsToDelete(from) {
		defer s.metrics.Since("deleteRange", time.Now())
		err = s.retention.DeleteRange(from, to)
	}
	if err != nil {
		s.failedToDelete(from, to, errs.Wrap(err))
	}
	return errs.Wrap(err)
}

// failedToDelete ends the process if raft cannot go on safely. A follower reports a failed
// truncation as a mismatch. Its leader then backs off to entries that match, and the follower
// applies the ones that it failed to drop, also after a restart. One answer is enough for that,
// so it must give none. The wrapper prevents the harm in another way.
func (s *Store) failedToDelete(from, to uint64, err error) {
	if s.readOnly() || errors.Is(err, ErrClosed) || s.replication.Wrapped() || !s.retention.IsRafts() {
		return
	}
	log := s.log.Visible().Log
	if log.Empty() || from > log.Last() || to < log.Last() {
		return
	}
	s.halt(fmt.Errorf("raft cannot go on safely with entries that it failed to delete: mend the disk, and restart: %w", err))
}

// IsMonotonic returns true, and is for raft alone to call. Raft does so when it has
// installed or restored a snapshot, and then deletes the whole log, though it may still
// need part of it. So the store puts that DeleteRange off until the next append shows
// whether the snapshot has replaced the log. After raft's Restore it always has.
//
// A log counts as raft's once it has been asked this, if the store has the key
// CurrentTerm, or if it has had a configuration entry. Any other log is a plain map.
func (s *Store) IsMonotonic() bool {
	if !s.readOnly() {
		s.retention.ExpectWipe(isWithinRaft("restoreUserSnapshot"))
	}
	return true
}

// Sync makes every earlier write durable. Under SyncAlways they already are.
func (s *Store) Sync() error {
	return s.write(func() error { return s.journal.Sync() })
}

// StageCommitIndex sets the commit index that the next StoreLogs makes durable.
// Releases of raft after v1.7.3 call it and GetCommitIndex; you need not.
// With Transport, the store sets it by itself, to what the attached raft has committed.
func (s *Store) StageCommitIndex(index uint64) error {
	if err := s.writable(); err != nil {
		return errs.Wrap(err)
	}
	s.journal.StageCommitIndex(index)
	return nil
}

// GetCommitIndex returns the commit index stored with the latest batch, or the
// last index if that is lower. Unless the store is ReadOnly, it also stops before the
// log's first membership entry and after its first 8,192 entries. Told of more, raft's
// RestoreCommittedLogs forgets the membership or hangs.
func (s *Store) GetCommitIndex() (uint64, error) { return s.unlessClosed(s.contents.ReplayableIndex()) }

// Configuration is the cluster's membership as of one log entry.
type Configuration struct {
	Index, Term uint64
	Servers     []raft.Server
}

// ConfigurationHistory returns the membership entries that the log has or had,
// oldest first. It outlives compaction, and keeps the newest 32 KiB of them.
//
// The last item may be uncommitted, or older than the configuration in a
// snapshot that the node installed.
func (s *Store) ConfigurationHistory() ([]Configuration, error) {
	if err := s.log.Closed(); err != nil {
		return nil, errs.Wrap(err)
	}
	var history []Configuration
	for _, item := range s.log.Visible().History.Items {
		if configuration, ok := confdb.Decode(item.Data); ok {
			history = append(history, Configuration{Index: item.Index, Term: item.Term, Servers: configuration.Servers})
		}
	}
	return history, nil
}
