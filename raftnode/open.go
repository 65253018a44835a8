package raftnode

import (
	"context"
	"errors"
	"io"
	"path/filepath"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/migrate"
	"github.com/lowtide/lowtide/snapstore"
)

const logName = "raft.db"

// openSnapshots opens the snapshots under the log's lock. They have none of their own, and
// opening them would remove the one that a running node is writing.
func openSnapshots(fsys vfs.FS, path string, opts Options) (*snapstore.Store, error) {
	var lock io.Closer
	err := storedir.Await(context.Background(), opts.Store.LockTimeout, func() (err error) {
		lock, err = fsys.Lock(lockOf(fsys, path), true)
		return err
	})
	if errors.Is(err, lowtide.ErrLocked) {
		return nil, err
	}
	if err == nil { // otherwise there is no log yet, or openStore will say what is wrong with it
		defer lock.Close()
	}
	return snapstore.Open(filepath.Dir(path), opts.Snapshots)
}

// lockOf returns what a node that runs on the log at path has locked.
func lockOf(fsys vfs.FS, path string) string {
	if storedir.IsWAL(fsys, path) {
		return filepath.Join(path, storedir.WALMetaName)
	}
	return path
}

// openStore opens the log, which it first migrates if it is raft-boltdb's or raft-wal's.
func openStore(fsys vfs.FS, path string, opts Options) (*lowtide.Store, error) {
	store, err := lowtide.Open(path, opts.Store)
	if !errors.Is(err, lowtide.ErrNotStore) {
		return store, err
	}
	from := migrate.FromBolt
	if storedir.IsWAL(fsys, path) {
		from = migrate.FromWAL
	} else if !storedir.IsBolt(fsys, path) {
		return nil, err
	}
	err = from(context.Background(), path, migrate.Options{
		LockTimeout: opts.Store.LockTimeout, SegmentSize: opts.Store.SegmentSize, KeyWrapper: opts.Keys,
		Logger: opts.Store.Logger, LeaveBuckets: opts.LeaveBuckets,
	})
	if err != nil {
		return nil, err
	}
	return lowtide.Open(path, opts.Store)
}
