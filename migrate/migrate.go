// Package migrate moves a node's log and stable keys between raft-boltdb and
// lowtide, and into lowtide from raft-wal or any other store.
//
// Every migration locks its source, checks for room, builds a copy beside the
// path, reads the copy back to compare every entry and key, and only then swaps
// it in. An error before the swap leaves the source as it was. After a crash at
// any step the path holds all of the data in one form or the other, or the next
// writable open puts it there.
//
// The source is kept as <path>.stale-<last index>. Never put it back once the
// node has run: that would undo its votes. The way back is ToBolt.
// With Options.KeyWrapper that source, which is plain, is removed after the swap.
package migrate

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/ondisk"
)

// FromBolt replaces the file that raft-boltdb v1 or v2 wrote at path with a
// lowtide store. It returns nil if path is a store already. A damaged file gives
// lowtide.ErrCorrupt, and too little room lowtide.ErrNoSpace. A file that also has
// the program's own buckets is refused without Options.LeaveBuckets.
func FromBolt(ctx context.Context, path string, opts Options) error {
	return wrap(opts.plan(path).ToStore(ctx, offline.BoltFormat))
}

// FromWAL replaces the directory that raft-wal wrote at path with a lowtide store, whose Get
// and GetUint64 give what raft-wal's gave for every key that is set. A program that still opens
// path with raft-wal then fails. It returns nil if path is a store already. Damage gives
// lowtide.ErrCorrupt, and a custom codec errors.ErrUnsupported.
func FromWAL(ctx context.Context, path string, opts Options) error {
	return wrap(opts.plan(path).ToStore(ctx, offline.WALFormat))
}

// ToBolt replaces the lowtide store at path with a raft-boltdb file, in the time
// format that came in (see Options.TimeFormat). It returns nil if path is a bolt
// file already. Holds and the history of the membership have no place in that file.
func ToBolt(ctx context.Context, path string, opts Options) error {
	return wrap(opts.plan(path).ToBolt(ctx))
}

// FromStores makes a lowtide store at path from any other store, which raft must
// not be using. It copies the log, the term and the vote, and the keys named in opts. From a
// lowtide.Store or a raftboltdb.BoltStore it copies every key. If path holds anything, it gives fs.ErrExist.
func FromStores(ctx context.Context, path string, logs raft.LogStore, stable raft.StableStore, opts Options) error {
	if logs == nil || stable == nil {
		return wrap(errors.New("FromStores needs a LogStore and a StableStore"))
	}
	open := func() (*offline.Source, error) { return opts.openStores(ctx, logs, stable) }
	return wrap(opts.plan(path).FromElsewhere(ctx, open))
}

// Merge replaces the log at path with one lowtide store that also has all keys of the node's
// stable store. Each of the two is a raft-boltdb file or a lowtide store. It returns nil if path
// has those keys already, and refuses a stable store whose term is behind.
//
// The stable store stays as it is, and is stale once the node has run on the result alone.
// Options.KeyWrapper opens both stores, and encrypts the result.
func Merge(ctx context.Context, path, stable string, opts Options) error {
	m := opts.plan(path)
	m.Stable = stable
	return wrap(m.Merge(ctx))
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("migrate: %w", err)
}

func (o Options) plan(path string) offline.Migration {
	m := offline.Migration{
		Files:       offline.Files{FS: ondisk.EnvOf(o.Logger).FS, Path: path},
		To:          offline.StoreOutput{SegmentSize: o.SegmentSize, Keys: o.KeyWrapper},
		LockTimeout: o.LockTimeout, Logger: o.Logger, DryRun: o.DryRun, TimeFormat: string(o.TimeFormat),
		LeaveBuckets: o.LeaveBuckets, Keys: o.Keys, Uint64Keys: o.Uint64Keys,
	}
	if o.Progress != nil {
		m.Report = func(s offline.Status) {
			o.Progress(Progress{
				Stage: Stage(s.Stage), Done: s.Done, FirstIndex: s.FirstIndex, LastIndex: s.LastIndex, Entries: s.Entries,
				Keys: s.Keys, NeededBytes: s.NeededBytes, FreeBytes: s.FreeBytes, Kept: s.Kept,
			})
		}
	}
	return m
}
