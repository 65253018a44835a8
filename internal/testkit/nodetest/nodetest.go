// Package nodetest lets a test run raftnode.Start on another file layer or clock:
//
//	world := nodetest.World(transport, storetest.Env{FS: disk, Random: random})
//	node, err := nodetest.Start(".", config, fsm, world, raftnode.Options{})
package nodetest

import (
	"cmp"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/raftnode"
)

// blockSize is small, so that a state of a few dozen writes takes several blocks.
const blockSize = 1024

// Transport is one with a world around it.
type Transport struct {
	raft.Transport
	storetest.Env
}

// World returns what to give Start in place of transport, so that the store,
// the snapshots and every look at the directory are in env.
func World(transport raft.Transport, env storetest.Env) *Transport {
	env.BlockSize = blockSize
	return &Transport{transport, env}
}

// Start is raftnode.Start, in the World that transport is, if it is one.
func Start(dir string, config *raft.Config, fsm raft.FSM, transport raft.Transport, opts raftnode.Options) (*raftnode.Node, error) {
	if w, ok := transport.(*Transport); ok {
		transport = w.Transport
		opts.Store.Logger = storetest.In(w.Env, cmp.Or(opts.Store.Logger, config.Logger))
		opts.Snapshots.Logger = storetest.In(w.Env, cmp.Or(opts.Snapshots.Logger, config.Logger))
	}
	return raftnode.Start(dir, config, fsm, transport, opts)
}
