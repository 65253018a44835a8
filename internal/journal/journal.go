// Package journal is the physical log. It writes frames to segments, flushes them,
// starts new segments, and finds the log again after a crash. It decides nothing
// about what to keep: its callers say which frames to write.
//
// It offers three things apart, so that a caller can put other work between them:
//
//   - [Journal.Append] and a [Tx] add frames (write.go, roll.go).
//   - [Journal.Await] waits until they are durable (flush.go).
//   - [Reader] reads the log, and pins a state of it (reader.go).
//
// Each of those files opens with its protocol and invariants, as does recover.go.
//
// The locks, in the order in which they are taken, are the write lock, the flush
// lock and the lock on the pins. Only the first is held across I/O, and a read takes
// none of them.
//
// An ordinary write waits for no other lock whose holder does I/O. A roll, and the
// first write after a clean close, can wait for an update of the meta file, such as a
// vote. On a full disk a roll can also wait for the allocator's work on a spare.
package journal

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/metrics"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

// Config is what a journal keeps for life.
type Config struct {
	// The files, the logger and the wall clock are the allocator's too.
	allocator.Config
	// Life ends when the store begins to close.
	Life context.Context
	// Lazy makes Await return without a flush.
	Lazy           bool
	MaxMappedBytes int64
	Random         func() uint64
	Metrics        metrics.Reporter
	// OnFailure is called once, on its own goroutine, when writes stop for good.
	OnFailure func(error)
}

// Journal is a log that is open for writing.
type Journal struct {
	Reader
	// Allocator has the files that hold no segment.
	Allocator *allocator.Allocator

	head    atomic.Pointer[written]
	failure atomic.Pointer[error]
	staged  atomic.Uint64 // the commit index for the next batch
	nonce   uint64
	clock   clock

	corrector corrector
	indexer   *vfs.Task
	flusher   flusher

	writing, flushing stopwatch

	write struct {
		mu            vfs.FairMutex // the write lock
		confdb        *confdb.DB
		spareWantedIn uint64 // the last segment whose successor was asked for
		// gapped are the tables that have an extent with gaps in the active segment's
		// checkpoint. Replay may have to search their slots, so their files must
		// stay until the next checkpoint, even if all their entries are deleted.
		gapped []*index.Table
	}

	lastAppend                    atomic.Int64 // by the clock
	frames, writtenBytes, flushes atomic.Uint64
	droppedTail                   int64
	halfRemoved                   []string // names that Open found
}

// written is a state with the writer of its active segment.
type written struct {
	logstate.State
	writer *segment.Writer
}

// Head is the log as it is written, which may be ahead of what is durable.
func (j *Journal) Head() *logstate.State { return &j.head.Load().State }

// Err returns the failure that stopped writes, or nil.
func (j *Journal) Err() error {
	if failure := j.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Writable returns why the journal takes no write, or nil.
func (j *Journal) Writable() error {
	if err := j.Closed(); err != nil {
		return err
	}
	return j.Err()
}

// StopIfFailed returns err. If that is an errs.ErrFailed, which means that the
// disk's contents are unknown, it first stops all writes.
func (j *Journal) StopIfFailed(err error) error {
	if !errors.Is(err, errs.ErrFailed) {
		return err
	}
	failure := err // a copy, so that err does not escape to the heap on every call
	if j.failure.CompareAndSwap(nil, &failure) {
		j.config.Logger.Error("the store has failed", "path", j.dir.Path, "error", err)
		if j.config.OnFailure != nil {
			go j.config.OnFailure(errs.Wrap(err))
		}
	}
	return err
}

// fail stops all writes because of err, unless that is nil.
func (j *Journal) fail(err error) error { return j.StopIfFailed(errs.Failed(err)) }

// Counters are what a journal has done since Open.
type Counters struct {
	Frames, WrittenBytes, Flushes, MissedSpares uint64
	DroppedTailBytes                            int64
}

// Counters does no I/O.
func (j *Journal) Counters() Counters {
	return Counters{j.frames.Load(), j.writtenBytes.Load(), j.flushes.Load(), j.Allocator.Stats().Missed, j.droppedTail}
}

// Close flushes the log and closes its files. Config.Life must have ended.
func (j *Journal) Close() error {
	j.indexer.Stop()
	j.write.mu.Lock()
	defer j.write.mu.Unlock()
	return errors.Join(j.recordCleanEndLocked(), j.release())
}

// recordCleanEndLocked leaves the log so that the next Open has nothing to replay.
func (j *Journal) recordCleanEndLocked() error {
	if j.flusher.timer != nil {
		j.flusher.timer.Stop()
	}
	head := j.head.Load()
	err := j.flush(head.End)
	if err != nil && j.config.Lazy {
		return err // writes that returned nil may not be on the disk
	}
	if j.Err() != nil || head.Active == nil {
		return nil
	}
	if head.Clock >= j.corrector.opened { // a step since the last append re-dates the entries of this Open
		j.correctLocked()
	}
	if err := j.write.confdb.Save(head.History); err != nil {
		return err
	}
	// The end is on record first, so no index file describes a frame that
	// recovery could still drop.
	if err := j.Meta().UpdateEnd(func(end *format.LogEnd) { end.Flushed, end.Clean = head.End, true }); err != nil {
		return err
	}
	j.SaveIndexes()
	j.saveIndex(head.Active, index.Closing{Checkpoint: head.Checkpoint().Append(nil), Chain: head.writer.Chain()})
	return nil
}

// release closes what is open. It also serves an Open that failed half way.
func (j *Journal) release() (err error) {
	j.dir.Mappings.Spare.Close()
	head := j.head.Load()
	if head.writer != nil {
		err = head.writer.Close()
	}
	err = errors.Join(err, closeTables(&head.State))
	if j.Allocator != nil {
		err = errors.Join(err, j.Allocator.Close())
	}
	return errors.Join(err, j.write.confdb.Close())
}

func closeTables(s *logstate.State) (err error) {
	for _, table := range s.Tables {
		err = errors.Join(err, table.Close())
	}
	return err
}
