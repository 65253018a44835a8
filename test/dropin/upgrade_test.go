package dropin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	v2 "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/migrate"
	"github.com/lowtide/lowtide/raftboltdb"
)

const patience = 2 * time.Minute

// set is an FSM that remembers every write.
type set struct {
	mu     sync.Mutex
	writes map[string]bool
}

func (s *set) add(write string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writes[write] = true
}

func (s *set) all() map[string]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.writes)
}

func (s *set) Apply(entry *raft.Log) any           { s.add(string(entry.Data)); return nil }
func (s *set) Snapshot() (raft.FSMSnapshot, error) { return snapshot(s.all()), nil }

func (s *set) Restore(r io.ReadCloser) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.writes)
	return json.NewDecoder(r).Decode(&s.writes)
}

type snapshot map[string]bool

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	return errors.Join(json.NewEncoder(sink).Encode(s), sink.Close())
}

func (snapshot) Release() {}

type node struct {
	server    raft.Server
	path      string
	snapshots raft.SnapshotStore
	transport *raft.InmemTransport
	store     store
	fsm       *set
	raft      atomic.Pointer[raft.Raft]
}

type cluster []*node

func onBolt(path string) (store, error)    { return v2.NewBoltStore(path) }
func onLowtide(path string) (store, error) { return raftboltdb.NewBoltStore(path) }

func (n *node) open(t *testing.T, open func(string) (store, error)) {
	var err error
	n.store, err = open(n.path)
	require.NoError(t, err)
}

func (c cluster) start(t *testing.T, n *node) {
	_, n.transport = raft.NewInmemTransport(n.server.Address)
	for _, peer := range c {
		if peer.transport != nil {
			n.transport.Connect(peer.server.Address, peer.transport)
			peer.transport.Connect(n.server.Address, n.transport)
		}
	}
	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.TrailingLogs = n.server.ID, hclog.NewNullLogger(), 50
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = 300*time.Millisecond, 300*time.Millisecond, 300*time.Millisecond
	n.fsm = &set{writes: map[string]bool{}}
	r, err := raft.NewRaft(config, n.fsm, n.store, n.store, n.snapshots, unpipelined{n.transport})
	require.NoError(t, err)
	n.raft.Store(r)
}

// unpipelined avoids InmemTransport's pipelines, which can block a Connect.
type unpipelined struct{ *raft.InmemTransport }

func (unpipelined) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

func (n *node) stop(t *testing.T) {
	if r := n.raft.Swap(nil); r != nil {
		require.NoError(t, errors.Join(r.Shutdown().Error(), n.store.Close()))
	}
}

// stored is the term and the log. A peer would make up for what a node lost, so
// each is checked before it meets them.
func (n *node) stored(t *testing.T) (lines []string) {
	term, err := n.store.GetUint64([]byte("CurrentTerm"))
	require.NoError(t, err)
	first, _ := n.store.FirstIndex()
	last, _ := n.store.LastIndex()
	for index := first; index <= last; index++ {
		var entry raft.Log
		if err := n.store.GetLog(index, &entry); !errors.Is(err, raft.ErrLogNotFound) {
			require.NoError(t, err)
			lines = append(lines, fmt.Sprint(entry.Index, entry.Term, entry.Type, string(entry.Data)))
		}
	}
	return append(lines, fmt.Sprint(term))
}

// write tries each node, and reports whether one acknowledged.
func (c cluster) write(ctx context.Context, data string) bool {
	for _, n := range c {
		r := n.raft.Load()
		if r == nil || r.State() != raft.Leader {
			continue
		}
		// Raft can leave a future unanswered when it shuts down.
		answer := make(chan error, 1)
		go func() { answer <- r.Apply([]byte(data), time.Second).Error() }()
		select {
		case err := <-answer:
			return err == nil
		case <-time.After(2 * time.Second):
		case <-ctx.Done():
		}
	}
	return false
}

func TestARollingUpgradeAndARollbackLoseNoAcknowledgedWrite(t *testing.T) {
	var c cluster
	var members raft.Configuration
	for _, name := range []string{"a", "b", "c"} {
		snapshots, err := raft.NewFileSnapshotStore(t.TempDir(), 2, io.Discard)
		require.NoError(t, err)
		n := &node{server: raft.Server{ID: raft.ServerID(name), Address: raft.ServerAddress(name)}, path: newPath(t), snapshots: snapshots}
		c, members.Servers = append(c, n), append(members.Servers, n.server)
	}
	for _, n := range c {
		n.open(t, onBolt)
		c.start(t, n)
		defer n.stop(t)
	}
	require.NoError(t, c[0].raft.Load().BootstrapCluster(members).Error())

	acknowledged := &set{writes: map[string]bool{}}
	load, endLoad := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer endLoad()
	for client := range 4 {
		clients.Go(func() {
			for i := 0; load.Err() == nil; i++ {
				if data := fmt.Sprintf("%d/%d", client, i); c.write(load, data) {
					acknowledged.add(data)
				}
				time.Sleep(2 * time.Millisecond)
			}
		})
	}
	goOn := func() {
		goal := len(acknowledged.all()) + 80
		require.Eventually(t, func() bool { return len(acknowledged.all()) >= goal }, patience, 10*time.Millisecond)
	}
	catchUp := func(n *node) {
		missing := acknowledged.all()
		require.Eventually(t, func() bool {
			applied := n.fsm.all()
			maps.DeleteFunc(missing, func(write string, _ bool) bool { return applied[write] })
			return len(missing) == 0
		}, patience, 10*time.Millisecond, "node %s lacks acknowledged writes", n.server.ID)
	}
	change := func(n *node, from, to func(string) (store, error)) {
		n.stop(t)
		n.open(t, from)
		before := n.stored(t)
		require.NoError(t, n.store.Close())
		goOn()
		n.open(t, to)
		require.Equal(t, before, n.stored(t))
		c.start(t, n)
		catchUp(n)
		goOn()
	}

	goOn()
	catchUp(c[1])
	require.NoError(t, c[1].raft.Load().Snapshot().Error()) // one log is compacted
	for _, n := range c {
		change(n, onBolt, onLowtide)
		require.DirExists(t, n.path)
	}
	change(c[1], onLowtide, func(path string) (store, error) {
		require.NoError(t, migrate.ToBolt(t.Context(), path, migrate.Options{}))
		return onBolt(path)
	})
	endLoad()
	clients.Wait()
	for _, n := range c {
		catchUp(n)
	}
}
