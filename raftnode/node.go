// Package raftnode starts a whole hashicorp/raft node on lowtide in one call:
//
//	node, err := raftnode.Start("data", config, fsm, transport, raftnode.Options{})
//	if err != nil {
//		return err
//	}
//	defer node.Close()
//
// That takes the place of lowtide.Open, snapstore.Open, Store.Transport, raft.NewRaft,
// Store.AttachRaft and Store.RunMetrics. A [Node] has the methods of raft.Raft, so a new
// cluster begins with node.BootstrapCluster.
package raftnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/backup"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/replication"
	"github.com/lowtide/lowtide/snapstore"
)

// Node is a running raft with its stores, which Close closes. It is safe for concurrent use.
//
// If a write or a flush fails, the store takes no more and the node shuts raft down, so that
// the cluster goes on without it. Raft's calls then give raft.ErrRaftShutdown, and Store.Err
// has the cause. Close the node and start it again; Options.Store.OnFailure says when.
type Node struct {
	*raft.Raft
	// Store has the log and the stable keys.
	Store *lowtide.Store
	// Snapshots has the snapshots. Store.SetRetention needs it in Retention.Snapshots.
	Snapshots *snapstore.Store

	transport raft.Transport // the store's wrapper, once there is a store
	metrics   sync.WaitGroup

	stopping sync.Once
	stopped  raft.Future
	closing  sync.Once
}

// Start runs raft on dir/raft.db and dir/snapshots, and makes them if need be. It owns
// transport from then on, and closes it even if it fails. A failed Start leaves nothing open.
//
// A raft-boltdb file at dir/raft.db is migrated, as package migrate describes. So is a raft-wal
// directory in dir, such as dir/wal, if there is no raft.db: it keeps its name, and is the log
// from then on. The stores log where raft does, and report their gauges to raft's metrics sink.
//
// Start refuses a node whose term, log and snapshots do not belong together, and a dir that
// has a log under another name: either would make the node forget what it has promised.
// Errors match those of package lowtide, such as lowtide.ErrLocked and lowtide.ErrWrongKey.
func Start(dir string, config *raft.Config, fsm raft.FSM, transport raft.Transport, opts Options) (*Node, error) {
	n := &Node{transport: transport}
	err := n.start(dir, config, fsm, opts)
	if err != nil {
		return nil, fmt.Errorf("raftnode: %w", errors.Join(err, n.Close()))
	}
	return n, nil
}

func (n *Node) start(dir string, config *raft.Config, fsm raft.FSM, opts Options) error {
	err := check(dir, config, fsm, n.transport, opts)
	if err != nil {
		return err
	}
	env := ondisk.EnvOf(opts.Store.Logger)
	files, err := offline.FindNode(env.FS, dir)
	if err != nil {
		return err
	}
	config = withLogger(*config)
	opts = opts.filled(config.Logger)

	started := make(chan struct{})
	defer close(started)
	opts.Store.OnFailure = n.shutDownThen(opts.Store.OnFailure, started)
	err = n.open(files, opts)
	if err != nil {
		return err
	}

	// The wrapper holds back what other nodes send until AttachRaft.
	n.transport = n.Store.Transport(n.transport, opts.Transport)
	replication.PromiseAttach(n.transport)
	n.Raft, err = n.newRaft(env, config, fsm)
	if err != nil {
		return fmt.Errorf("raft cannot start on %s: %w", dir, err)
	}
	err = n.Store.AttachRaft(n.Raft)
	if err != nil {
		return err
	}
	n.metrics.Go(func() { n.Store.RunMetrics(context.Background(), 0) })
	return nil
}

// newRaft is raft.NewRaft, which panics with an error when it cannot read an entry or
// store its term. Any other panic is a bug, perhaps the state machine's, and goes on.
func (n *Node) newRaft(env ondisk.Env, config *raft.Config, fsm raft.FSM) (r *raft.Raft, err error) {
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		failure, isError := cause.(error)
		_, isBug := cause.(runtime.Error)
		if !isError || isBug {
			_ = n.Close() // the panic says more
			panic(cause)
		}
		err = failure
	}()
	snapshots := &guardedSnapshots{SnapshotStore: n.Snapshots, store: n.Store}
	defer snapshots.started.Store(true)
	r, err = env.NewRaft(config, fsm, n.Store, n.Store, snapshots, n.transport)
	if err != nil {
		return nil, cmp.Or(snapshots.refusal, err)
	}
	return r, nil
}

// shutDownThen returns the store's OnFailure. Raft on a failed store would go on answering
// for a log that cannot grow, and panic at the next term.
func (n *Node) shutDownThen(notify func(error), started <-chan struct{}) func(error) {
	return func(err error) {
		<-started
		if n.Raft != nil {
			go n.Shutdown().Error() //nolint:errcheck // always nil; waiting is what closes the transport
		}
		if notify != nil {
			notify(err)
		}
	}
}

// Backup writes a backup of the running node to w. It is backup.Write, and backup.Restore
// makes a new cluster from the result.
func (n *Node) Backup(ctx context.Context, w io.Writer) error {
	return backup.Write(ctx, w, n.Store, n.Snapshots)
}

// Shutdown is raft's, except that the future of every call waits for raft to stop, and
// not only that of the first. The stores stay open until Close.
func (n *Node) Shutdown() raft.Future {
	n.stopping.Do(func() { n.stopped = n.Raft.Shutdown() })
	return n.stopped
}

// Close shuts raft down and waits for it, closes the transport, and then closes the stores.
// Closing again waits for the first call, and returns nil.
func (n *Node) Close() (err error) {
	n.closing.Do(func() { err = n.close() })
	return err
}

// close also serves a Start that got only part of the way.
func (n *Node) close() error {
	var problems []error
	if n.Raft != nil {
		problems = append(problems, n.Shutdown().Error())
	}
	// Raft leaves the transport open when it has shut itself down, on leaving the cluster.
	if transport, ok := n.transport.(raft.WithClose); ok {
		problems = append(problems, transport.Close())
	}
	if n.Store != nil {
		problems = append(problems, n.Store.Close())
	}
	n.metrics.Wait()
	if n.Snapshots != nil {
		problems = append(problems, n.Snapshots.Close())
	}
	return errors.Join(problems...)
}
