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
// opening them would remove the one that a running node is writing.
func openSnapshots(world *world, path string, opts Options) (*snapstore.Store, error) {
	var lock io.Closer
	err := storedir.Await(context.Background(), opts.Store.LockTimeout, func() (err error) {
		lock, err = world.FS.Lock(lockOf(world.FS, path), true)
		return err
	})
	if errors.Is(err, lowtide.ErrLocked) {
		return nil, err
	}
	if err == nil { // otherwise there is no log yet, or openStore will say what is wrong with it
		defer lock.Close()
	}
	return world.OpenSnapshots(filepath.Dir(path), opts.Snapshots)
}

// lockOf returns what a node that runs on the log at path has locked.
func lockOf(fsys vfs.FS, path string) string {
	if storedir.IsWAL(fsys, path) {
		return filepath.Join(path, storedir.WALMetaName)
	}
	return path
}

// openStore opens the log, which it first migrates if it is raft-boltdb's or raft-wal's.
func openStore(world *world, path string, opts Options) (*lowtide.Store, error) {
	store, err := world.OpenStore(path, opts.Store)
	if !errors.Is(err, lowtide.ErrNotStore) {
		return store, err
	}
	from := migrate.FromBolt
	if storedir.IsWAL(world.FS, path) {
		from = migrate.FromWAL
	} else if !storedir.IsBolt(world.FS, path) {
		return nil, err
	}
	err = from(private.WithFS(context.Background(), world.FS), path, migrate.Options{
		LockTimeout: opts.Store.LockTimeout, SegmentSize: opts.Store.SegmentSize, KeyWrapper: opts.Keys,
		Logger: opts.Store.Logger, LeaveBuckets: opts.LeaveBuckets,
	})
	if err != nil {
		return nil, err
	}
	return world.OpenStore(path, opts.Store)
}
