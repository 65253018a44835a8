package lowtide

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/metrics"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/replication"
	"github.com/lowtide/lowtide/internal/retention"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Store is a raft.LogStore and a raft.StableStore in one directory. It is safe
// for concurrent use.
type Store struct {
	door
	contents *ondisk.Store
	// These are parts of contents.
	log     *journal.Reader
	metrics *metrics.Reporter

	// These are nil in a read-only store.
	journal     *journal.Journal
	retention   *retention.Keeper
	replication *replication.Node

	halt    func(error) // ends the process
	closing sync.Once
}

// door is how packages backup, migrate and raftnode get from a Store to its contents.
type door = ondisk.Door

var (
	_ raft.MonotonicLogStore = (*Store)(nil)
	_ raft.LogStore          = (*Store)(nil)
	_ raft.StableStore       = (*Store)(nil)
	_ io.Closer              = (*Store)(nil)
)

// Open opens the store at path, which is a directory that holds everything. If
// path does not exist, or is an empty file or directory, it becomes a new store;
// its parent must exist. After a crash, Open recovers the log.
//
// It makes no store in a directory that has another log, database or snapshots in it,
// and gives ErrNotStore.
func Open(path string, opts Options) (*Store, error) {
	if path == "" {
		return nil, errs.Wrap(errors.New("the path is empty"))
	}
	if err := opts.validate(); err != nil {
		return nil, errs.Wrap(err)
	}
	open, env := ondisk.Open, ondisk.EnvOf(opts.Logger)
	if opts.ReadOnly {
		open = ondisk.OpenReadOnly
	}
	opened, err := open(opts.config(path, env))
	if err != nil {
		return nil, errs.Wrap(err)
	}
	s := &Store{door: opened.Door(), contents: opened, halt: env.Halt}
	s.log, s.journal, s.metrics = opened.Log, opened.Journal, &opened.Config.Metrics
	if err := s.prepare(opts); err != nil {
		return nil, errs.Wrap(errors.Join(err, opened.Abandon()))
	}
	if opened.Log.Meta().KeyRing() != nil {
		opened.LookBeside()
	}
	if !env.Manual {
		s.startBackground(opts)
	}
	return s, nil
}

// prepare checks the contents, and gives a writable store its other parts.
func (s *Store) prepare(opts Options) error {
	if opts.VerifyOnOpen {
		if err := s.contents.VerifyEntries(); err != nil {
			return err
		}
	}
	if opts.ReadOnly {
		return nil
	}
	s.replication = replication.New(s.contents.Config.Life, s.journal, s.contents.Config.Lazy, s.contents.Config.Logger)
	s.retention = retention.New(s.contents, s.replication, opts.pool())
	if err := s.setRetention(opts.Retention); err != nil {
		return err
	}
	s.retention.MakeRoomInRing()
	return s.contents.StartSealing()
}

// startBackground starts every goroutine and timer that the store has of its own accord.
func (s *Store) startBackground(opts Options) {
	if opts.VerifyInterval > 0 {
		s.contents.VerifyEvery(opts.VerifyInterval)
	}
	if opts.ReadOnly {
		return
	}
	var flushAfter time.Duration
	if opts.Sync == SyncPeriodic {
		flushAfter = cmp.Or(opts.SyncInterval, defaultSyncInterval)
	}
	s.journal.Start(flushAfter)
	s.retention.Start()
	if opts.Keys != nil {
		s.contents.WatchBeside()
	}
}

// Close flushes the log and releases the store. It may run beside other calls,
// which then finish or give ErrClosed. Closing again does nothing.
func (s *Store) Close() (err error) {
	s.closing.Do(func() {
		s.contents.Stop()
		if !s.readOnly() {
			s.retention.Stop()
		}
		err = s.contents.Close()
	})
	return errs.Wrap(err)
}

// Verify reads every live entry, every frame of the segments that hold them, and
// the stable keys. It returns the first damage as a *CorruptError, and mends
// index files as it goes. It runs beside other calls and blocks none.
func (s *Store) Verify(ctx context.Context) error { return s.readError(s.contents.Verify(ctx)) }

// Err returns the failure that stopped writes, or nil. It matches ErrFailed.
// raft.LogCache flattens errors to text, so ask here.
func (s *Store) Err() error {
	if s.readOnly() {
		return nil
	}
	return errs.Wrap(s.journal.Err())
}

func (s *Store) readOnly() bool { return s.journal == nil }

// writable returns why the store takes no write now, or nil.
func (s *Store) writable() error {
	if s.readOnly() {
		return cmp.Or(s.log.Closed(), ErrReadOnly)
	}
	return s.journal.Writable()
}

// write calls do if the store is writable, and returns the error as users get it.
func (s *Store) write(do func() error) error {
	err := s.writable()
	if err == nil {
		err = do()
	}
	return errs.Wrap(err)
}

// readError wraps a read's error. Close does not wait for reads, so one that it overtook
// may have found the directory closed.
func (s *Store) readError(err error) error {
	if errors.Is(err, fs.ErrClosed) {
		err = cmp.Or(s.log.Closed(), err)
	}
	return errs.Wrap(err)
}

// Test for these with errors.Is.
var (
	// ErrKeyNotFound is returned, unwrapped, for a stable key that was never
	// set. Its text is "not found", which raft relies on.
	ErrKeyNotFound = errs.ErrKeyNotFound
	// ErrClosed is returned by calls after Close.
	ErrClosed = errs.ErrClosed
	// ErrLocked is returned by Open while another writer has the store.
	ErrLocked = vfs.ErrLocked
	// ErrReadOnly is returned by writes to a store opened with ReadOnly.
	ErrReadOnly = errs.ErrReadOnly
	// ErrTooLarge is returned, with nothing stored, for an entry over 1 GiB, a
	// batch over 2 GiB, a key over 32 KiB or a value over 16 MiB.
	ErrTooLarge = errs.ErrTooLarge
	// ErrNoSpace is returned when the disk has no room for the store to grow.
	// Nothing is lost, and the call works again once there is room.
	ErrNoSpace = vfs.ErrNoSpace
	// ErrFailed is returned by every write after a write or a flush has failed,
	// until the store is reopened. Reads go on.
	ErrFailed = errs.ErrFailed
	// ErrCorrupt is matched by every CorruptError, and by the refusal of a node whose term,
	// log and snapshots do not belong together.
	ErrCorrupt = errs.ErrCorrupt
	// ErrNotStore is returned by Open for a path that holds something else, such
	// as a raft-boltdb file.
	ErrNotStore = errs.ErrNotStore
	// ErrNewerFormat is returned by Open for a store that needs a later lowtide.
	ErrNewerFormat = errs.ErrNewerFormat
)

// CorruptError says where a store is damaged. Its fields are:
//
//	File                  string // the damaged file's path
//	Offset                int64  // the place in it
//	FirstIndex, LastIndex uint64 // the entries affected; zero if none or unknown
//
// Use errors.As with a *CorruptError.
type CorruptError = errs.CorruptError
