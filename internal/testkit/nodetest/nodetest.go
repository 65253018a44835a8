// Package nodetest lets a test run raftnode.Start on another file layer or clock:
//
//	world := nodetest.World(transport, storetest.Env{FS: disk, Random: random})
//	world.NewRaft = newWatchedRaft // optional
//	node, err := raftnode.Start(".", config, fsm, world, raftnode.Options{})
package nodetest

import (
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/snapstore"
)

// blockSize is small, so that a state of a few dozen writes takes several blocks.
const blockSize = 1024

type world = private.World[lowtide.Store, lowtide.Options, snapstore.Store, snapstore.Options]

// World returns what to give raftnode.Start in place of transport, so that the store,
// the snapshots and every look at the directory are in env.
func World(transport raft.Transport, env storetest.Env) *world {
	world := &world{Transport: transport, FS: env.Filled().FS, NewRaft: raft.NewRaft}
	world.OpenStore = func(path string, opts lowtide.Options) (*lowtide.Store, error) {
		store, err := storetest.Open(path, opts, env)
		if err != nil {
			return nil, err
		}
		return store.Store, nil
	}
	world.OpenSnapshots = func(dir string, opts snapstore.Options) (*snapstore.Store, error) {
		snapshots, err := snapdir.Open(world.FS, dir, snapdir.Options{
			Retain: opts.Retain, Compress: opts.Compress, Keys: opts.Keys, Logger: opts.Logger, BlockSize: blockSize,
		})
		if err != nil {
			return nil, err
		}
		return snapdir.Public(snapshots).(*snapstore.Store), nil
	}
	return world
}
