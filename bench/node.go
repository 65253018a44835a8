package main

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
)

const (
	unwrappedName = "lowtide, no wrapper"
	tunedName     = "raft-wal, tuned"
)

// A nodeKind is a contender in a cluster: a store, and how raft is wired to it.
type nodeKind struct {
	engine
	wrapped bool // in Store.Transport
	cached  bool // behind a LogCache
	tuned   bool // with the largest MaxAppendEntries that raft allows
}

var nodeKinds = []nodeKind{
	{engine: lowtideWith(lowtide.Options{}), wrapped: true},
	{engine: engine{unwrappedName, lowtideWith(lowtide.Options{}).open}},
	{engine: engine{boltName, openBolt}, cached: true},
	{engine: engine{walName, openWAL}, cached: true},
	{engine: engine{tunedName, openWAL}, cached: true, tuned: true},
}

// A NodeSpec is what a node needs to know of its cluster.
type NodeSpec struct {
	ID        raft.ServerID
	Kind      int // in nodeKinds
	RoundTrip time.Duration
	Unbatched bool
	Patient   bool
}

// A node is one server, which lasts until its env's scope ends. Its exported methods have
// the form that net/rpc asks for, because a follower's are called from another process.
type node struct {
	*raft.Raft
	env       *env
	kind      nodeKind
	conf      *raft.Config
	log       *raftLog
	transport raft.Transport
	fsm       tallyFSM
}

// none stands for an argument or a reply that a method has no use for.
type none = struct{}

// Open makes an empty store and a transport.
func (n *node) Open(spec NodeSpec, server *raft.Server) (err error) {
	n.kind = nodeKinds[spec.Kind]
	n.conf = spec.config()
	n.log, err = n.env.newLog(n.kind.engine)
	if err != nil {
		return err
	}
	n.transport, err = n.env.newTransport(spec.RoundTrip)
	if err != nil {
		return err
	}
	*server = raft.Server{ID: spec.ID, Address: n.transport.LocalAddr()}
	return nil
}

func (s NodeSpec) config() *raft.Config {
	conf := raft.DefaultConfig()
	conf.LocalID, conf.Logger = s.ID, hclog.NewNullLogger()
	conf.SnapshotThreshold = math.MaxUint64 // by default, one would fall in some turn every few minutes
	conf.BatchApplyCh = !s.Unbatched
	if s.Patient {
		conf.HeartbeatTimeout, conf.ElectionTimeout, conf.LeaderLeaseTimeout = patience, patience, patience
	}
	if nodeKinds[s.Kind].tuned {
		conf.MaxAppendEntries = 1024
	}
	return conf
}

// A History is what a log holds at the start: a membership, then so many entries of a size.
type History struct {
	Membership    raft.Configuration
	Entries, Size int
}

// Fill writes the history to the empty store.
func (n *node) Fill(h History, _ *none) error {
	err := raft.BootstrapCluster(n.conf, n.log.store, n.log.store, raft.NewInmemSnapshotStore(), n.transport, h.Membership)
	if err != nil {
		return err
	}
	n.log.last.Store(1) // the membership
	return n.env.fill(n.log, h.Entries, h.Size)
}

// Start runs raft.
func (n *node) Start(none, *none) (err error) {
	transport := n.transport
	var logs raft.LogStore = n.log.store
	if n.kind.cached {
		// Consul and Nomad cache 512 entries. A tuned raft needs room for larger batches.
		logs, err = raft.NewLogCache(max(512, 2*n.conf.MaxAppendEntries), logs)
		if err != nil {
			return err
		}
	}
	if n.kind.wrapped {
		transport = n.lowtide().Transport(transport, lowtide.TransportOptions{})
	}
	n.Raft, err = raft.NewRaft(n.conf, &n.fsm, logs, n.log.store, raft.NewInmemSnapshotStore(), transport)
	if err != nil {
		return err
	}
	n.env.atEnd(func() error { return n.Shutdown().Error() })
	if n.kind.wrapped {
		return n.lowtide().AttachRaft(n.Raft)
	}
	return nil
}

func (n *node) lowtide() *lowtide.Store { return n.log.store.(*lowtide.Store) }

// Applied tells what the state machine has applied.
func (n *node) Applied(_ none, sum *Total) error { //nolint:unparam // net/rpc needs the result
	*sum = n.fsm.total()
	return nil
}

// AwaitApplied tells when the state machine got to so many commands.
func (n *node) AwaitApplied(commands uint64, at *time.Time) (err error) {
	*at, err = await(n.env, "the state machine", n.fsm.reaching(commands))
	return err
}

// AwaitCommitted tells when lowtide's Committed yielded the entry at index.
func (n *node) AwaitCommitted(index uint64, at *time.Time) (err error) {
	for _, err = range n.lowtide().Committed(n.env.ctx, index) {
		*at = time.Now()
		break
	}
	return err
}

// Settle finishes what the process has left undone, so that it falls in nobody's turn.
func (n *node) Settle(quiet time.Duration, _ *none) error { //nolint:unparam // net/rpc needs the result
	n.env.quiet = quiet
	n.env.settle()
	return nil
}

// A Total stands for a set of commands, in any order.
type Total struct{ Entries, Checksum uint64 }

func (t Total) String() string {
	return fmt.Sprintf("%d commands with checksum %x", t.Entries, t.Checksum)
}

// A tally keeps a total for many goroutines.
type tally struct {
	mu      sync.Mutex
	sum     Total
	awaited uint64
	reached chan time.Time
}

func (t *tally) add(data []byte) {
	checksum := crc32.ChecksumIEEE(data)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sum.Entries++
	t.sum.Checksum += uint64(checksum)
	if t.sum.Entries == t.awaited {
		t.reached <- time.Now()
	}
}

func (t *tally) total() Total {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sum
}

// reaching returns a channel for the time at which the tally is first seen to have so many
// entries. It replaces the channel before.
func (t *tally) reaching(entries uint64) <-chan time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.awaited, t.reached = entries, make(chan time.Time, 1)
	if t.sum.Entries >= entries {
		t.reached <- time.Now()
	}
	return t.reached
}

// tallyFSM is a state machine that only adds up its commands.
type tallyFSM struct{ tally }

func (f *tallyFSM) Apply(entry *raft.Log) any {
	f.add(entry.Data)
	return nil
}

func (*tallyFSM) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }
func (*tallyFSM) Restore(io.ReadCloser) error         { return errors.ErrUnsupported }
