//go:build linux || darwin

package migrations

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/migrate"
	"github.com/lowtide/lowtide/raftnode"
)

// commands is a state machine that keeps each command once, since a client that tries again may repeat it.
type commands struct {
	mu   sync.Mutex
	list []string
}

func (c *commands) Apply(entry *raft.Log) any {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.list = slices.Compact(append(c.list, string(entry.Data)))
	return nil
}

func (c *commands) all() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.list)
}

func (c *commands) Snapshot() (raft.FSMSnapshot, error)  { return &commands{list: c.all()}, nil }
func (c *commands) Persist(sink raft.SnapshotSink) error { return json.NewEncoder(sink).Encode(c.list) }
func (c *commands) Release()                             {}

func (c *commands) Restore(state io.ReadCloser) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return json.NewDecoder(state).Decode(&c.list)
}

func configOf(id string) *raft.Config {
	config := raft.DefaultConfig()
	config.LocalID, config.LogOutput, config.TrailingLogs = raft.ServerID(id), io.Discard, 4
	config.HeartbeatTimeout, config.CommitTimeout = 200*time.Millisecond, 5*time.Millisecond
	config.ElectionTimeout, config.LeaderLeaseTimeout = config.HeartbeatTimeout, config.HeartbeatTimeout
	return config
}

// member is a node that has a directory, and a build that runs on it.
type member struct {
	id, dir   string
	transport *raft.InmemTransport
	fsm       *commands
	raft      *raft.Raft
	stable    raft.StableStore
	stop      func() error
}

type cluster struct {
	members []*member
	written []string
}

func (c *cluster) connect(m *member) {
	_, m.transport = raft.NewInmemTransport(raft.ServerAddress(m.id))
	m.fsm = new(commands)
	for _, other := range c.members {
		if other != m && other.transport != nil {
			m.transport.Connect(other.transport.LocalAddr(), other.transport)
			other.transport.Connect(m.transport.LocalAddr(), m.transport)
		}
	}
}

func (c *cluster) startOldBuild(t *testing.T, m *member) {
	c.connect(m)
	w := openWAL(t, filepath.Join(m.dir, "wal"))
	snapshots, err := raft.NewFileSnapshotStore(m.dir, 2, io.Discard)
	require.NoError(t, err)
	r, err := raft.NewRaft(configOf(m.id), m.fsm, w, w, snapshots, m.transport)
	require.NoError(t, err)
	m.raft, m.stable = r, w
	m.stop = sync.OnceValue(func() error { return errors.Join(r.Shutdown().Error(), w.Close()) })
}

func (c *cluster) startNewBuild(t *testing.T, m *member) {
	c.connect(m)
	node, err := raftnode.Start(m.dir, configOf(m.id), m.fsm, m.transport, raftnode.Options{})
	require.NoError(t, err)
	m.raft, m.stable, m.stop = node.Raft, node.Store, node.Close
}

// write commits some commands, and waits until every member has all that were ever written.
func (c *cluster) write(t *testing.T) {
	t.Helper()
	for range 4 {
		command := fmt.Sprint("command ", len(c.written))
		applies := func(m *member) bool { return m.raft.Apply([]byte(command), 0).Error() == nil }
		require.Eventually(t, func() bool { return slices.ContainsFunc(c.members, applies) }, time.Minute, time.Millisecond)
		c.written = append(c.written, command)
	}
	for _, m := range c.members {
		require.Eventually(t, func() bool { return slices.Equal(c.written, m.fsm.all()) }, time.Minute, time.Millisecond)
	}
}

func TestTheRunbookFromRaftWALAndBack(t *testing.T) {
	c := new(cluster)
	var voters raft.Configuration
	for _, id := range []string{"a", "b", "c"} {
		m := &member{id: id, dir: t.TempDir()}
		c.members = append(c.members, m)
		voters.Servers = append(voters.Servers, raft.Server{ID: raft.ServerID(id), Address: raft.ServerAddress(id)})
		c.startOldBuild(t, m)
		t.Cleanup(func() { _ = m.stop() })
		require.NoError(t, errors.Join(m.stable.SetUint64([]byte("epoch"), 258), m.stable.Set([]byte("id"), []byte("8 bytes!"))))
	}
	require.NoError(t, c.members[0].raft.BootstrapCluster(voters).Error())
	c.write(t)

	// inTurn restarts each member while the others run, with a snapshot and a log after it.
	inTurn := func(restart func(m *member, path string)) {
		for _, m := range c.members {
			require.NoError(t, m.raft.Snapshot().Error())
			c.write(t)
			term, last := m.raft.CurrentTerm(), m.raft.AppliedIndex()
			require.NoError(t, m.stop())
			restart(m, filepath.Join(m.dir, "wal"))
			require.GreaterOrEqual(t, m.raft.LastIndex(), last)
			require.InDelta(t, term, m.raft.CurrentTerm(), 1000)
			requireOwnKeys(t, m.stable)
			c.write(t)
		}
	}
	inTurn(func(m *member, path string) {
		require.NoError(t, migrate.FromWAL(t.Context(), path, migrate.Options{DryRun: m.id != "a"}))
		c.startNewBuild(t, m)
	})
	inTurn(func(m *member, path string) {
		requireOldBuildFails(t, path)
		stale, err := filepath.Glob(path + ".stale-*")
		require.NoError(t, errors.Join(err, os.RemoveAll(stale[0])))
		c.startNewBuild(t, m)
	})
	inTurn(func(m *member, path string) {
		require.NoError(t, backToWAL(t.Context(), path, path+".new", nil, []byte("epoch"), []byte("id")))
		require.NoError(t, errors.Join(os.Rename(path, path+".stale-lowtide"), os.Rename(path+".new", path)))
		c.startOldBuild(t, m)
	})
}

func TestTheWayBackTakesANodeWithNoEntryAndNoVote(t *testing.T) {
	path, keys := filepath.Join(t.TempDir(), "wal"), staticKeys(t)
	w := openWAL(t, path)
	require.NoError(t, errors.Join(w.SetUint64([]byte("epoch"), 258), w.Set([]byte("id"), []byte("8 bytes!")), w.Close()))
	require.NoError(t, fromWAL(t, path, migrate.Options{KeyWrapper: keys}))
	require.NoError(t, backToWAL(t.Context(), path, path+".new", keys, []byte("epoch"), []byte("id"), []byte("never set")))
	w = openWAL(t, path+".new")
	requireOwnKeys(t, w)
	state{}.requireIn(t, w)
}

func startAlone(dir string, opts raftnode.Options) (*raftnode.Node, error) {
	_, transport := raft.NewInmemTransport("a")
	return raftnode.Start(dir, configOf("a"), new(commands), transport, opts)
}

func TestStartFindsARaftWALWhereverItsMigrationStopped(t *testing.T) {
	s, seen := steady(20, 100), map[string]bool{}
	eachInterruption(t, around(t, s.inWAL(t)), func(t *testing.T, left tree, _ bool) {
		path := left.plantWAL(t)
		shape := fmt.Sprint(slices.Sorted(maps.Keys(left)), len(left["wal.lowtide-swap"])) // Start goes by names
		if seen[shape] {
			return
		}
		seen[shape] = true
		for range 2 {
			node, err := startAlone(filepath.Dir(path), raftnode.Options{})
			require.NoError(t, err)
			require.NoError(t, node.Shutdown().Error())
			s.requireAsInWAL(t, node.Store)
			require.NoError(t, node.Close())
		}
		require.Equal(t, []string{"snapshots", "wal", "wal.stale-20"}, namesAround(t, path))
	})
}

func TestStartLeavesARaftWALAloneIfItRunsOrHasARival(t *testing.T) {
	path := steady(5, 10).inWAL(t)
	dir, w := filepath.Dir(path), openWAL(t, path)
	before := around(t, path)
	_, err := startAlone(dir, raftnode.Options{})
	require.ErrorIs(t, err, lowtide.ErrLocked)
	require.Equal(t, before, around(t, path))
	require.NoError(t, w.Close())

	require.NoError(t, os.CopyFS(path+"2", os.DirFS(path)))
	before = around(t, path)
	_, err = startAlone(dir, raftnode.Options{})
	require.ErrorContains(t, err, "wal2 is a raft-wal directory")
	require.Equal(t, before, around(t, path))
}
