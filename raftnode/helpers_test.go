package raftnode_test

import (
	"bytes"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/nodetest"
	"github.com/lowtide/lowtide/migrate"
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
		require.NoError(t, r.BootstrapCluster(alone).Error())
	}
	eventually(t, "the node leads", func() bool { return r.Barrier(0).Error() == nil })
}

// startAlone starts the only node of a cluster.
func startAlone(t *testing.T, dir string, transport raft.Transport, opts raftnode.Options) (*raftnode.Node, *list) {
	t.Helper()
	fsm := new(list)
	node, err := nodetest.Start(dir, newConfig("a"), fsm, transport, opts)
	require.NoError(t, err)
	t.Cleanup(func() { node.Close() })
	lead(t, node.Raft)
	return node, fsm
}

func apply(t *testing.T, r *raft.Raft, commands ...string) {
	t.Helper()
	for _, command := range commands {
		require.NoError(t, r.Apply([]byte(command), 0).Error())
	}
}

// closable is a transport that counts how often it is closed.
type closable struct {
	*raft.InmemTransport
	closes atomic.Int32
}

func (c *closable) Close() error {
	c.closes.Add(1)
	return c.InmemTransport.Close()
}

// refusal returns the error of a Start that must fail.
func refusal(t *testing.T, dir string, transport raft.Transport, opts raftnode.Options) error {
	t.Helper()
	node, err := raftnode.Start(dir, newConfig("a"), new(list), transport, opts)
	if err == nil {
		node.Close()
		t.Fatal("the node started")
	}
	return err
}

func newKeys(t *testing.T, fill byte) lowtide.KeyWrapper {
	t.Helper()
	keys, err := lowtide.StaticKeys(bytes.Repeat([]byte{fill}, 32))
	require.NoError(t, err)
	return keys
}

// files returns the contents of all that is under dir, by name. A directory's are empty.
func files(t *testing.T, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var data []byte
		if err == nil && !entry.IsDir() {
			data, err = os.ReadFile(path)
		}
		all[path] = string(data)
		return err
	}))
	return all
}

// writeBolt makes a raft-boltdb file. A zero term is left out.
func writeBolt(t *testing.T, path string, term uint64, entries ...*raft.Log) {
	t.Helper()
	made := filepath.Join(t.TempDir(), "made")
	store, err := lowtide.Open(made, lowtide.Options{})
	require.NoError(t, err)
	require.NoError(t, store.StoreLogs(entries))
	if term > 0 {
		require.NoError(t, store.SetUint64([]byte("CurrentTerm"), term))
	}
	require.NoError(t, store.Close())
	require.NoError(t, migrate.ToBolt(t.Context(), made, migrate.Options{}))
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.Rename(made, path))
}

// logOf returns the log of a cluster of one that has had commands in term 1.
func logOf(commands ...string) []*raft.Log {
	entries := []*raft.Log{{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(alone)}}
	for i, command := range commands {
		entries = append(entries, &raft.Log{Index: uint64(i + 2), Term: 1, Data: []byte(command)})
	}
	return entries
}
