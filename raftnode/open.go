package raftnode

import (
	"context"
	"errors"
	"io"
	"path/filepath"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/migrate"
	"github.com/lowtide/lowtide/snapstore"
)

const logName = "raft.db"

// openSnapshots opens the snapshots under the log's lock. They have none of their own, and
// opening them would remove the one that a node running in dir is writing.
func openSnapshots(world *private.World, dir string, opts Options) (*snapstore.Store, error) {
	var lock io.Closer
	err := storedir.Await(context.Background(), opts.Store.LockTimeout, func() (err error) {
		lock, err = world.FS.Lock(filepath.Join(dir, logName), true)
		return err
	})
	if errors.Is(err, lowtide.ErrLocked) {
		return nil, err
	}
	if err == nil { // otherwise there is no log yet, or openStore will say what is wrong with it
		defer lock.Close()
	}
	return world.OpenSnapshots(dir, opts.Snapshots)
}

// openStore opens the log, which it first migrates if it is raft-boltdb's.
func openStore(world *private.World, dir string, opts lowtide.Options) (*lowtide.Store, error) {
	path := filepath.Join(dir, logName)
	store, err := world.OpenStore(path, opts)
	if !errors.Is(err, lowtide.ErrNotStore) || !storedir.IsBolt(world.FS, path) {
		return store, err
	}
	err = migrate.FromBolt(context.Background(), path, migrate.Options{
		LockTimeout: opts.LockTimeout, SegmentSize: opts.SegmentSize, KeyWrapper: opts.Keys, Logger: opts.Logger,
	})
	if err != nil {
		return nil, err
	}
	return world.OpenStore(path, opts)
}
