package lowtide

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/metrics"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/replication"
	"github.com/lowtide/lowtide/internal/retention"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Store is a raft.LogStore and a raft.StableStore in one directory. It is safe
// for concurrent use.
type Store struct {
	path    string
	dir     io.Closer // the open directory, with its lock if the store writes
	logger  hclog.Logger
	metrics metrics.Reporter
	halt    func(error) // stands in for the end of the process, unless it is nil

	// log reads the entries in their stored form, and leads to the stable keys and the
	// holds. It is a part of journal or of readOnly, and the other of those is nil.
	log      *journal.Reader
	journal  *journal.Journal
	readOnly *journal.ReadOnly

	// These are nil in a read-only store.
	retention   *retention.Keeper
	replication *replication.Node

	// sealer is nil unless the store is encrypted and has its key. A read-only store has
	// lazyOpener instead. With neither, reads give the stored form.
	sealer     atomic.Pointer[seal.Sealer]
	lazyOpener seal.Opener
	ringAtOpen []byte     // of a read-only store
	resealing  *resealing // nil unless the store writes and has a key
	keys       KeyWrapper // for a backup
	beside     beside

	verifying sync.WaitGroup // for Options.VerifyInterval
	verified  atomic.Pointer[verified]

	life    context.Context // ends when Close begins
	endLife context.CancelFunc
	closing sync.Once
}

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
	opts.Logger = errs.LoggerOrStderr(opts.Logger)
	s, err := open(path, opts, private.Env{})
	return s, errs.Wrap(err)
}

func open(path string, opts Options, env private.Env) (*Store, error) {
	if path == "" {
		return nil, errors.New("the path is empty")
	}
	if err := opts.validate(); err != nil {
		return nil, err
	}
	config := opts.journalConfig(path, env)
	s := &Store{path: config.Dir, logger: config.Logger, metrics: config.Metrics, halt: env.Halt, keys: opts.Keys}
	s.life, s.endLife = context.WithCancel(context.Background())
	config.Life, s.beside.fs = s.life, config.FS

	openParts := s.openForWriting
	if opts.ReadOnly {
		openParts = s.openForReading
	}
	if err := openParts(config, opts, env); err != nil {
		s.endLife()
		return nil, err
	}
	if s.log.Meta().KeyRing() != nil && !env.Keyless && !env.Eager { // a tool's copy has no node around it
		s.lookBeside()
	}
	if !env.Manual {
		s.startBackground(opts)
	}
	return s, nil
}

// startBackground starts every goroutine and timer that the store has of its own accord.
func (s *Store) startBackground(opts Options) {
	if s.readOnly == nil {
		var flushAfter time.Duration
		if opts.Sync == SyncPeriodic {
			flushAfter = cmp.Or(opts.SyncInterval, defaultSyncInterval)
		}
		s.journal.Start(flushAfter)
		s.retention.Start()
	}
	if s.resealing != nil {
		s.beside.watching.Go(s.watchBeside)
	}
	if opts.VerifyInterval > 0 {
		s.verifying.Go(func() { s.verifyEvery(opts.VerifyInterval) })
	}
}

func (s *Store) openForReading(config journal.Config, opts Options, env private.Env) error {
	dir, err := storedir.Open(config.FS, s.path)
	if err != nil {
		return err
	}
	config.FS, s.dir = dir, dir
	s.readOnly, err = journal.OpenReadOnly(config)
	if err != nil {
		return errors.Join(err, dir.Close())
	}
	s.log = &s.readOnly.Reader
	s.ringAtOpen = s.log.Meta().KeyRing()
	if !env.Keyless {
		err = s.unlockForReading(opts.Keys)
	}
	if err == nil && opts.VerifyOnOpen {
		err = s.verifyEntries(s.life, nil)
	}
	if err != nil {
		return errors.Join(err, s.closeParts(), dir.Close())
	}
	return nil
}

func (s *Store) openForWriting(config journal.Config, opts Options, env private.Env) error {
	dir, isNew, err := storedir.Claim(config.FS, s.path, opts.LockTimeout)
	if err != nil {
		return err
	}
	config.FS, s.dir, s.beside.dir = dir.FS, dir, dir.FS
	if !dir.FS.FlushesNames() {
		s.logger.Warn("this file system cannot flush a directory: "+
			"new files survive a power cut only if it keeps their names by itself", "path", s.path)
	}
	files, err := s.openMeta(config, opts, isNew, env.Keyless)
	if err != nil {
		return errors.Join(err, dir.Abandon())
	}
	s.journal, err = journal.Open(config, files, opts.limits())
	if err != nil {
		return errors.Join(err, files.Close(), dir.Abandon())
	}
	s.log = &s.journal.Reader
	s.replication = replication.New(s.journal, s.logger, s.life.Done())
	var chore retention.Chore
	if s.resealing != nil {
		chore = s.resealing
	}
	s.retention = retention.New(retention.Config{
		Life: s.life, Journal: s.journal, Cluster: s.replication, Pool: opts.pool(), Limits: opts.limits(),
		Chore: chore, Logger: s.logger, Metrics: s.metrics,
	})
	if err := s.start(opts); err != nil {
		return errors.Join(err, s.closeParts(), dir.Abandon())
	}
	return nil
}

// openMeta opens or makes the files of the stable keys. It refuses a wrong key, and a new
// store beside the snapshots of an earlier one, before anything is written.
func (s *Store) openMeta(config journal.Config, opts Options, isNew, keyless bool) (*meta.Files, error) {
	unlock := func(ring []byte) error {
		if keyless {
			return nil
		}
		return s.unlockForWriting(ring, opts.Keys)
	}
	if !isNew {
		return meta.OpenIf(config.FS, s.path, unlock)
	}
	if err := errors.Join(retention.CheckNew(s.path, opts.Retention.Snapshots), unlock(nil)); err != nil {
		return nil, err
	}
	return meta.Create(config.FS, s.path, config.Random())
}

// start checks a log that has been recovered for writing, and applies the options to it.
func (s *Store) start(opts Options) error {
	if opts.VerifyOnOpen {
		if err := s.verifyEntries(s.life, nil); err != nil {
			return err
		}
	}
	if err := s.setRetention(opts.Retention); err != nil {
		return err
	}
	return s.startSealing()
}

// Close flushes the log and releases the store. It may run beside other calls,
// which then finish or give ErrClosed. Closing again does nothing.
func (s *Store) Close() (err error) {
	s.closing.Do(func() { err = errors.Join(s.closeParts(), s.dir.Close()) }) // the lock goes last
	return errs.Wrap(err)
}

func (s *Store) closeParts() error {
	s.endLife()
	s.verifying.Wait()
	s.beside.watching.Wait()
	if s.readOnly != nil {
		return s.readOnly.Close()
	}
	s.retention.Stop()
	return errors.Join(s.journal.Close(), s.log.Meta().Close())
}

// Err returns the failure that stopped writes, or nil. It matches ErrFailed.
// raft.LogCache flattens errors to text, so ask here.
func (s *Store) Err() error {
	if s.readOnly != nil {
		return nil
	}
	return errs.Wrap(s.journal.Err())
}

// writable returns, as users get it, why the store takes no write now.
func (s *Store) writable() error {
	if s.readOnly != nil {
		return errs.Wrap(cmp.Or(s.log.Closed(), ErrReadOnly))
	}
	return errs.Wrap(s.journal.Writable())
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
