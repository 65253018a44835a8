package main

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
)

const (
	unwrappedName = "lowtide, no wrapper"
	tunedName     = "raft-wal, tuned"

	// patience is raft's timeouts and our own. It is so long that a stalled disk does not
	// depose the leader.
	patience = 30 * time.Second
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

// A setup is what the contenders' clusters have in common.
type setup struct {
	nodes     int
	roundTrip time.Duration // added between any two nodes
	unbatched bool          // BatchApplyCh is off, as it is by default
	history   shape         // what the log holds at the start
}

// A cluster is a leader and its followers, and a record of the writes that it has taken.
type cluster struct {
	setup
	kind         nodeKind
	members      []*node // the first is the leader
	started      int     // nodes, with those that have left
	issued       atomic.Uint64
	acknowledged tally
}

type node struct {
	*raft.Raft
	server    raft.Server
	log       *raftLog
	transport raft.Transport
	fsm       tallyFSM
}

func (c *cluster) leader() *node { return c.members[0] }

// startCluster returns a cluster that has a leader, and lasts until the scope ends.
func (e *env) startCluster(kind nodeKind, s setup) (*cluster, error) {
	c := &cluster{setup: s, kind: kind}
	var membership raft.Configuration
	for range s.nodes {
		n, err := e.newNode(c)
		if err != nil {
			return nil, err
		}
		c.members = append(c.members, n)
		membership.Servers = append(membership.Servers, n.server)
	}
	for _, n := range c.members {
		err := raft.BootstrapCluster(c.config(n), n.log.store, n.log.store, raft.NewInmemSnapshotStore(), n.transport, membership)
		if err != nil {
			return nil, err
		}
		n.log.last.Store(1) // the membership
		err = e.fill(n.log, s.history.entries, s.history.size)
		if err != nil {
			return nil, err
		}
		err = e.startRaft(c, n)
		if err != nil {
			return nil, err
		}
	}
	for i := range uint64(s.history.entries) {
		c.acknowledged.add(payload(2+i, s.history.size))
	}

	// The election timeout is too long to wait for, so the first node is told to stand.
	request := raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}
	first := c.leader().server
	err := c.members[1].transport.TimeoutNow(first.ID, first.Address, &request, new(raft.TimeoutNowResponse))
	if err != nil {
		return nil, err
	}
	_, err = await(e, "a leader", c.leader().LeaderCh())
	if err != nil {
		return nil, err
	}
	return c, e.confirm(c)
}

// newNode returns an empty store and a transport, which last until the scope ends.
func (e *env) newNode(c *cluster) (*node, error) {
	log, err := e.newLog(c.kind.engine)
	if err != nil {
		return nil, err
	}
	transport, err := e.newTransport(c.roundTrip)
	if err != nil {
		return nil, err
	}
	c.started++
	server := raft.Server{ID: raft.ServerID(strconv.Itoa(c.started)), Address: transport.LocalAddr()}
	return &node{server: server, log: log, transport: transport}, nil
}

func (c *cluster) config(n *node) *raft.Config {
	conf := raft.DefaultConfig()
	conf.LocalID, conf.Logger = n.server.ID, hclog.NewNullLogger()
	conf.HeartbeatTimeout, conf.ElectionTimeout, conf.LeaderLeaseTimeout = patience, patience, patience
	conf.SnapshotThreshold = math.MaxUint64 // by default, one would fall in some turn every few minutes
	conf.BatchApplyCh = !c.unbatched
	if c.kind.tuned {
		conf.MaxAppendEntries = 1024
	}
	return conf
}

// startRaft runs raft on the node until the scope ends.
func (e *env) startRaft(c *cluster, n *node) (err error) {
	conf, transport := c.config(n), n.transport
	var logs raft.LogStore = n.log.store
	if c.kind.cached {
		// Consul and Nomad cache 512 entries. A tuned raft needs room for larger batches.
		logs, err = raft.NewLogCache(max(512, 2*conf.MaxAppendEntries), logs)
		if err != nil {
			return err
		}
	}
	if c.kind.wrapped {
		transport = n.lowtide().Transport(transport, lowtide.TransportOptions{})
	}
	n.Raft, err = raft.NewRaft(conf, &n.fsm, logs, n.log.store, raft.NewInmemSnapshotStore(), transport)
	if err != nil {
		return err
	}
	e.atEnd(func() error { return n.Shutdown().Error() })
	if c.kind.wrapped {
		return n.lowtide().AttachRaft(n.Raft)
	}
	return nil
}

func (n *node) lowtide() *lowtide.Store { return n.log.store.(*lowtide.Store) }

// write applies one command, and waits for the result.
func (c *cluster) write(size int) error {
	data := payload(c.issued.Add(1), size)
	err := c.leader().Apply(data, 0).Error()
	if err == nil {
		c.acknowledged.add(data)
	}
	return err
}

// confirm brings the followers level, and checks that every node has applied the writes
// that were acknowledged, and no others.
func (e *env) confirm(c *cluster) error {
	want := c.acknowledged.total()
	isBehind := func(n *node) bool { return n.fsm.total().entries < want.entries }
	deadline := time.Now().Add(patience)
	for slices.ContainsFunc(c.members, isBehind) && time.Now().Before(deadline) {
		// A barrier carries the commit index, which would else wait for raft's CommitTimeout.
		err := errors.Join(c.leader().Barrier(0).Error(), e.sleep(time.Millisecond))
		if err != nil {
			return err
		}
	}
	for _, n := range c.members {
		err := c.checkApplied(n)
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) checkApplied(n *node) error {
	got, want := n.fsm.total(), c.acknowledged.total()
	if got != want {
		return fmt.Errorf("node %s has applied %v, but the clients wrote %v", n.server.ID, got, want)
	}
	return nil
}

// await receives from ch, unless that takes too long or the run is interrupted.
func await[T any](e *env, what string, ch <-chan T) (v T, err error) {
	select {
	case v = <-ch:
		return v, nil
	case <-time.After(patience):
		return v, fmt.Errorf("waited %v for %s", patience, what)
	case <-e.ctx.Done():
		return v, e.ctx.Err()
	}
}

// A total stands for a set of commands, in any order.
type total struct{ entries, checksum uint64 }

func (t total) String() string {
	return fmt.Sprintf("%d commands with checksum %x", t.entries, t.checksum)
}

// A tally keeps a total for many goroutines.
type tally struct {
	mu      sync.Mutex
	sum     total
	awaited uint64
	reached chan time.Time
}

func (t *tally) add(data []byte) {
	checksum := crc32.ChecksumIEEE(data)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sum.entries++
	t.sum.checksum += uint64(checksum)
	if t.sum.entries == t.awaited {
		t.reached <- time.Now()
	}
}

func (t *tally) total() total {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sum
}

// reaching returns a channel for the time at which the tally, which has fewer now, gets to
// so many entries. It replaces the channel before.
func (t *tally) reaching(entries uint64) <-chan time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.awaited, t.reached = entries, make(chan time.Time, 1)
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
