package lowtide

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/engine"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/journal"
)

// Store is a raft.LogStore and a raft.StableStore in one directory. It is safe
// for concurrent use.
type Store engine.Store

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
	s, err := engine.Open(path, opts.forEngine(), engine.Env{})
	return (*Store)(s), errs.Wrap(err)
}

// Close flushes the log and releases the store. It may run beside other calls,
// which then finish or give ErrClosed. Closing again does nothing.
func (s *Store) Close() error { return errs.Wrap(s.engine().Close()) }

// Err returns the failure that stopped writes, or nil. It matches ErrFailed.
// raft.LogCache flattens errors to text, so ask here.
func (s *Store) Err() error {
	if w, _ := s.engine().Writer(); w != nil {
		return errs.Wrap(w.Journal.Err())
	}
	return nil
}

// Verify reads every live entry, every frame of the segments that hold them, and
// the stable keys. It returns the first damage as a *CorruptError, and mends
// index files as it goes. It runs beside other calls and blocks none.
func (s *Store) Verify(ctx context.Context) error { return s.readError(s.engine().Verify(ctx)) }

func (s *Store) engine() *engine.Store { return (*engine.Store)(s) }

func (s *Store) log() *journal.Reader { return s.engine().Log() }

// readError wraps a read's error. Close does not wait for reads, so one that it overtook
// may have found the directory closed.
func (s *Store) readError(err error) error {
	if errors.Is(err, fs.ErrClosed) {
		err = cmp.Or(s.log().Closed(), err)
	}
	return errs.Wrap(err)
}

// write calls do with the parts that write, unless the store is closed, read-only or
// has failed.
func (s *Store) write(do func(*engine.Writer) error) error {
	w, err := s.engine().Writer()
	if err == nil {
		err = do(w)
	}
	return errs.Wrap(err)
}
