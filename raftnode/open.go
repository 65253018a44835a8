package raftnode

import (
	"context"
	"errors"
	"io"
	"path/filepath"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/migrate"
	"github.com/lowtide/lowtide/snapstore"
)

const logName = "raft.db"

type world = private.World[lowtide.Store, lowtide.Options, snapstore.Store, snapstore.Options]

// worldOf returns transport if a test has made it a world, and otherwise the real one around it.
func worldOf(transport raft.Transport) *world {
	if given, ok := transport.(*world); ok {
		return given
	}
	return &world{
		Transport: transport, FS: vfs.OS{},
		OpenStore: lowtide.Open, OpenSnapshots: snapstore.Open, NewRaft: raft.NewRaft,
	}
}

// openSnapshots opens the snapshots under the log's lock. They have none of their own, and
// opening them would remove the one that a node running in dir is writing.
func openSnapshots(world *world, dir string, opts Options) (*snapstore.Store, error) {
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
func openStore(world *world, dir string, opts lowtide.Options) (*lowtide.Store, error) {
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
