package raftnode_test

import (
	"encoding/json"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/raftnode"
)

// list is a state machine that keeps every command.
type list struct {
	mu    sync.Mutex
	items []string
}

func (l *list) Apply(entry *raft.Log) any {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, string(entry.Data))
	return nil
}

func (l *list) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

func (l *list) Snapshot() (raft.FSMSnapshot, error) { return listSnapshot(l.all()), nil }

func (l *list) Restore(state io.ReadCloser) error {
	data, err := io.ReadAll(state)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = nil
	return json.Unmarshal(data, &l.items)
}

type listSnapshot []string

func (s listSnapshot) Persist(sink raft.SnapshotSink) error { return json.NewEncoder(sink).Encode(s) }

func (listSnapshot) Release() {}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// newConfig elects a lone node quickly, and keeps no entry behind a snapshot but the last.
func newConfig(id raft.ServerID) *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID, config.LogOutput, config.TrailingLogs = id, io.Discard, 1
	config.HeartbeatTimeout = 20 * time.Millisecond
	config.ElectionTimeout, config.LeaderLeaseTimeout = config.HeartbeatTimeout, config.HeartbeatTimeout
	return config
}

func newTransport() *raft.InmemTransport {
	_, transport := raft.NewInmemTransport("a")
	return transport
}

var alone = raft.Configuration{Servers: []raft.Server{{ID: "a", Address: "a"}}}

// lead makes a node the leader of a cluster of its own, and waits until it has applied its log.
func lead(t *testing.T, r *raft.Raft) {
	t.Helper()
	if r.LastIndex() == 0 {
		must(t, r.BootstrapCluster(alone).Error())
	}
	eventually(t, "the node leads", func() bool { return r.Barrier(0).Error() == nil })
}

// startAlone starts the only node of a cluster.
func startAlone(t *testing.T, dir string, transport raft.Transport, opts raftnode.Options) (*raftnode.Node, *list) {
	t.Helper()
	fsm := new(list)
	node, err := raftnode.Start(dir, newConfig("a"), fsm, transport, opts)
	must(t, err)
	t.Cleanup(func() { node.Close() })
	lead(t, node.Raft)
	return node, fsm
}

func apply(t *testing.T, r *raft.Raft, commands ...string) {
	t.Helper()
	for _, command := range commands {
		must(t, r.Apply([]byte(command), 0).Error())
	}
}

func wantItems(t *testing.T, fsm *list, want ...string) {
	t.Helper()
	if got := fsm.all(); !slices.Equal(got, want) {
		t.Fatalf("the state machine has %q, want %q", got, want)
	}
}
