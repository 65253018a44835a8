// Package raftboltdb is the API of github.com/hashicorp/raft-boltdb, v1 and v2,
// on lowtide. Change the import line and restart: the first writable open turns
// the bolt file into a lowtide store at the same path, which is then a directory.
//
// The old file is kept as <path>.stale-<last index>. Never put it back, which
// would undo votes: the way back is "lowtide export" or migrate.ToBolt.
// With Options.Lowtide.Keys the old file, which is plain, is removed instead.
package raftboltdb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"time"

	"github.com/hashicorp/go-hclog"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Options configures a BoltStore.
type Options struct {
	// Path is a lowtide store, a raft-boltdb file, or where to make a new store.
	Path string
	// BoltOptions may be nil, and two of its fields have an effect. Timeout is how long to
	// wait for the lock, and zero is for ever. ReadOnly waits for the writer to
	// close, keeps the next one out, and reads a bolt file without migrating it.
	BoltOptions *bbolt.Options
	// NoSync leaves flushing the log to Sync, as lowtide.SyncNever does. It is
	// unsafe for raft.
	NoSync bool
	// MsgpackUseNewTimeFormat records in a writable store that an export should
	// write msgpack's new time format. Without it, an export writes the format that
	// was recorded earlier or that was migrated. A migration reads both.
	MsgpackUseNewTimeFormat bool

	// Lowtide sets what raft-boltdb has no option for. Its LockTimeout and
	// ReadOnly act as those of BoltOptions. Its Logger also hears of the
	// migration. With none set, the store logs to standard error, as raft does;
	// hclog.NewNullLogger silences it.
	Lowtide lowtide.Options
	// LeaveBuckets is migrate.Options.LeaveBuckets. Without it, a bolt file that also has
	// buckets of the program's own is refused.
	LeaveBuckets bool
}

// NewBoltStore is New with only a path.
func NewBoltStore(path string) (*BoltStore, error) { return New(Options{Path: path}) }

// New opens the store at options.Path. If the wait for the lock times out, the
// error is bbolt.ErrTimeout itself.
func New(options Options) (*BoltStore, error) {
	bolt, opts := *cmp.Or(options.BoltOptions, new(bbolt.Options)), options.Lowtide
	timeout := cmp.Or(bolt.Timeout, opts.LockTimeout, math.MaxInt64)
	opts.LockTimeout, opts.ReadOnly = 0, opts.ReadOnly || bolt.ReadOnly
	if opts.Logger == nil {
		opts.Logger = defaultLogger()
	}
	if options.NoSync {
		opts.Sync = lowtide.SyncNever
	}
	open := options.openForWriting
	if opts.ReadOnly {
		open = openForReading
	}

	// Each try looks at the path afresh: whoever has the lock may be migrating it.
	var b *BoltStore
	err := storedir.Await(context.Background(), timeout, func() (err error) {
		b, err = open(options.Path, opts)
		return err
	})
	if errors.Is(err, lowtide.ErrLocked) {
		return nil, bbolt.ErrTimeout
	}
	if err == nil && options.MsgpackUseNewTimeFormat && !opts.ReadOnly {
		if err := ondisk.Of(b.Store()).RaiseFlags(format.FlagNewTimeFormat); err != nil {
			return nil, errors.Join(errs.Wrap(err), b.Close())
		}
	}
	return b, err
}

// defaultLogger is for a program that has changed only its import line. It has set
// no logger, and would otherwise see neither the migration nor any warning.
func defaultLogger() hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Name: "lowtide", Level: hclog.Info, Output: os.Stderr})
}

func (o Options) openForWriting(path string, opts lowtide.Options) (*BoltStore, error) {
	store, err := lowtide.Open(path, opts)
	if errors.Is(err, lowtide.ErrNotStore) {
		// It may be a store after all, if another process has just migrated it.
		failure := offline.Migration{
			Files: offline.Files{FS: vfs.OS{}, Path: path}, Logger: opts.Logger, LeaveBuckets: o.LeaveBuckets,
			To: offline.StoreOutput{SegmentSize: opts.SegmentSize, Keys: opts.Keys},
		}.ToStore(context.Background(), offline.BoltFormat)
		switch {
		case failure == nil:
			store, err = lowtide.Open(path, opts)
		case !errors.Is(failure, lowtide.ErrNotStore): // else Open has said what is there
			err = fmt.Errorf("migrate: %w", failure)
		}
	}
	if err != nil {
		return nil, err
	}
	return &BoltStore{backend: store}, nil
}

func openForReading(path string, opts lowtide.Options) (*BoltStore, error) {
	disk := vfs.OS{}
	if path != "" {
		path = storedir.Resolve(disk, path)
	}
	if storedir.IsBolt(disk, path) {
		file, err := boltfile.Open(path, false)
		if err != nil {
			return nil, err
		}
		return &BoltStore{door: file.Door(), backend: file, readOnly: true}, nil
	}
	lock, err := storedir.Lock(disk, path, true)
	if err != nil {
		return nil, err
	}
	store, err := lowtide.Open(path, opts)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return &BoltStore{backend: store, readOnly: true, readLock: lock}, nil
}

// MigrateToV2 copies the bolt file at source into a new store at destination,
// which must not exist, and opens it. It waits up to a minute for source's lock
// and leaves source as it is.
func MigrateToV2(source, destination string) (*BoltStore, error) {
	if _, err := os.Stat(destination); err == nil {
		return nil, fmt.Errorf("file exists in destination %s: %w", destination, fs.ErrExist)
	}
	old, err := New(Options{Path: source, BoltOptions: &bbolt.Options{ReadOnly: true, Timeout: time.Minute}})
	if err != nil {
		return nil, fmt.Errorf("failed opening source database: %w", err)
	}
	defer old.Close()
	if old.Store() != nil {
		return nil, fmt.Errorf("%s is a lowtide store already: open it with New", source)
	}
	migration := offline.Migration{Files: offline.Files{FS: vfs.OS{}, Path: destination}, Logger: defaultLogger()}
	open := func() (*offline.Source, error) { return offline.BoltSource(boltfile.Of(old)), nil }
	if err := migration.FromElsewhere(context.Background(), open); err != nil {
		return nil, fmt.Errorf("migrate: %w", err)
	}
	return NewBoltStore(destination)
}
