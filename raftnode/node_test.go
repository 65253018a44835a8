package raftnode_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	metrics "github.com/armon/go-metrics"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/backup"
	"github.com/lowtide/lowtide/internal/testkit/nodetest"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/raftnode"
)

// on puts a node on a simulated disk.
func on(disk *simdisk.Disk, transport raft.Transport) raft.Transport {
	return nodetest.World(transport, storetest.Env{FS: disk})
}

func TestANodeComesBackWithItsSnapshotAndItsLog(t *testing.T) {
	run := func(t *testing.T, dir string, env storetest.Env) {
		node, _ := startAlone(t, dir, nodetest.World(newTransport(), env), raftnode.Options{})
		apply(t, node.Raft, "one", "two")
		require.NoError(t, node.Snapshot().Error())
		apply(t, node.Raft, "three")
		require.NoError(t, node.Close())

		_, fsm := startAlone(t, dir, nodetest.World(newTransport(), env), raftnode.Options{})
		require.Equal(t, []string{"one", "two", "three"}, fsm.all())
	}
	t.Run("in a directory that it makes", func(t *testing.T) {
		run(t, filepath.Join(t.TempDir(), "not", "yet"), storetest.Env{})
	})
	t.Run("on a simulated disk", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { run(t, ".", storetest.Env{FS: simdisk.New()}) })
	})
}

func TestThreeNodesOverTCPOutliveTheirLeader(t *testing.T) {
	root := t.TempDir()
	nodes, machines := map[raft.ServerID]*raftnode.Node{}, map[raft.ServerID]*list{}
	start := func(id raft.ServerID) raft.Server {
		transport, err := raft.NewTCPTransport("127.0.0.1:0", nil, 3, 10*time.Second, io.Discard)
		require.NoError(t, err)
		config := newConfig(id)
		config.HeartbeatTimeout = 300 * time.Millisecond
		config.ElectionTimeout, config.LeaderLeaseTimeout = config.HeartbeatTimeout, config.HeartbeatTimeout
		machines[id] = new(list)
		opts := raftnode.Options{Keys: newKeys(t, id[0])}
		node, err := raftnode.Start(filepath.Join(root, string(id)), config, machines[id], transport, opts)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, node.Close()) })
		nodes[id] = node
		return raft.Server{ID: id, Address: transport.LocalAddr()}
	}
	var acknowledged []string
	write := func(count int) (leader raft.ServerID) {
		for range count {
			eventually(t, "a write is acknowledged", func() bool {
				for id, node := range nodes {
					command := fmt.Sprint("write ", len(acknowledged))
					if node.Apply([]byte(command), 0).Error() == nil {
						acknowledged = append(acknowledged, command)
						leader = id
						return true
					}
				}
				return false
			})
		}
		return leader
	}

	servers := []raft.Server{start("a"), start("b"), start("c")}
	require.NoError(t, nodes["a"].BootstrapCluster(raft.Configuration{Servers: servers}).Error())
	first := write(10)
	require.NoError(t, nodes[first].Close())
	write(10)
	for id, node := range nodes {
		if id != first {
			eventually(t, "the node has applied all", func() bool { return len(machines[id].all()) >= len(acknowledged) })
			require.NoError(t, node.Snapshot().Error())
		}
	}

	back := start(first)
	eventually(t, "the cluster has its new address", func() bool {
		return nodes[write(1)].AddVoter(back.ID, back.Address, 0, 0).Error() == nil
	})
	write(1)
	eventually(t, "all agree", func() bool {
		a, b, c := machines["a"].all(), machines["b"].all(), machines["c"].all()
		return len(a) >= len(acknowledged) && assert.ObjectsAreEqual(a, b) && assert.ObjectsAreEqual(a, c)
	})
	require.Subset(t, machines[first].all(), acknowledged)
	installed, err := nodes[first].Snapshots.List()
	require.NoError(t, err)
	require.NotEmpty(t, installed, "the others had compacted what it lacked")
}

func TestKeysEncryptTheLogAndTheSnapshots(t *testing.T) {
	dir, opts := t.TempDir(), raftnode.Options{Keys: newKeys(t, 1)}
	node, _ := startAlone(t, dir, newTransport(), opts)
	apply(t, node.Raft, "secret in a snapshot")
	require.NoError(t, node.Snapshot().Error())
	apply(t, node.Raft, "secret in the log")
	needed := node.Store.Stats().KeyFingerprint
	require.NoError(t, node.Close())
	before := files(t, dir)
	for name, contents := range before {
		require.NotContains(t, contents, "secret", name)
	}

	for _, wrong := range []lowtide.KeyWrapper{nil, newKeys(t, 2)} {
		err := refusal(t, dir, newTransport(), raftnode.Options{Keys: wrong})
		require.ErrorIs(t, err, lowtide.ErrWrongKey)
		require.ErrorContains(t, err, "needs the key with fingerprint "+needed)
		require.Equal(t, before, files(t, dir))
	}
	opts.Store.Keys, opts.Snapshots.Keys = opts.Keys, opts.Keys // saying it again is no conflict
	_, fsm := startAlone(t, dir, newTransport(), opts)
	require.Equal(t, []string{"secret in a snapshot", "secret in the log"}, fsm.all())
}

func TestARaftBoltdbFileIsMigrated(t *testing.T) {
	for _, keys := range []lowtide.KeyWrapper{nil, newKeys(t, 1)} {
		dir := t.TempDir()
		writeBolt(t, filepath.Join(dir, "raft.db"), 7, logOf("one", "two")...)
		for range 2 {
			node, fsm := startAlone(t, dir, newTransport(), raftnode.Options{Keys: keys})
			require.Equal(t, []string{"one", "two"}, fsm.all())
			require.Greater(t, node.CurrentTerm(), uint64(7))
			require.Equal(t, keys != nil, node.Store.Stats().Encrypted)
			require.Equal(t, keys == nil, node.Store.Stats().PlainEntries > 0)
			require.NoError(t, node.Close())
		}
	}
}

func TestABackupRestoresAsANewCluster(t *testing.T) {
	opts := raftnode.Options{Keys: newKeys(t, 1)}
	node, _ := startAlone(t, t.TempDir(), newTransport(), opts)
	apply(t, node.Raft, "secret one")
	require.NoError(t, node.Snapshot().Error())
	apply(t, node.Raft, "secret two")
	var stream bytes.Buffer
	require.NoError(t, node.Backup(t.Context(), &stream))
	require.NotContains(t, stream.String(), "secret")

	dir := t.TempDir()
	require.NoError(t, backup.Restore(t.Context(), &stream, dir, backup.RestoreOptions{Servers: alone.Servers}))
	_, fsm := startAlone(t, dir, newTransport(), opts)
	require.Equal(t, []string{"secret one", "secret two"}, fsm.all())
}

// transcript is a log's output.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (w *transcript) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(p)
}

func (w *transcript) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.String()
}

func TestTheStoreLogsWhereRaftDoes(t *testing.T) {
	to := func(w io.Writer) hclog.Logger { return hclog.New(&hclog.LoggerOptions{Output: w}) }
	for name, test := range map[string]struct {
		set   func(*raft.Config, *raftnode.Options, io.Writer)
		heard bool
	}{
		"LogOutput": {func(c *raft.Config, _ *raftnode.Options, w io.Writer) { c.LogOutput = w }, true},
		"LogLevel":  {func(c *raft.Config, _ *raftnode.Options, w io.Writer) { c.LogOutput, c.LogLevel = w, "warn" }, false},
		"Logger":    {func(c *raft.Config, _ *raftnode.Options, w io.Writer) { c.Logger = to(w) }, true},
		"its own":   {func(_ *raft.Config, o *raftnode.Options, w io.Writer) { o.Store.Logger = to(w) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			dir, config, opts, output := t.TempDir(), newConfig("a"), raftnode.Options{}, new(transcript)
			writeBolt(t, filepath.Join(dir, "raft.db"), 1, logOf()...)
			test.set(config, &opts, output)
			given := *config
			node, err := raftnode.Start(dir, config, new(list), newTransport(), opts)
			require.NoError(t, err)
			require.NoError(t, node.Close())
			require.Equal(t, test.heard, strings.Contains(output.String(), "migrated to lowtide"), output)
			require.Equal(t, given, *config)
		})
	}
}

func TestGaugesAreReported(t *testing.T) {
	sink, config := metrics.NewInmemSink(time.Hour, time.Hour), metrics.DefaultConfig("")
	config.EnableHostname, config.EnableRuntimeMetrics = false, false
	_, err := metrics.NewGlobal(config, sink)
	require.NoError(t, err)
	defer metrics.NewGlobal(config, &metrics.BlackholeSink{}) //nolint:errcheck // it has just worked

	synctest.Test(t, func(t *testing.T) {
		node, _ := startAlone(t, ".", on(simdisk.New(), newTransport()), raftnode.Options{})
		apply(t, node.Raft, "one")
		time.Sleep(time.Minute)
		require.EqualValues(t, node.LastIndex(), sink.Data()[0].Gauges["raft.lowtide.lastIndex"].Value)
	})
}

func TestAFailedStoreStopsRaft(t *testing.T) {
	for _, withCallback := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			disk, transport := simdisk.New(), &closable{InmemTransport: newTransport()}
			var opts raftnode.Options
			var running atomic.Pointer[raftnode.Node]
			told := make(chan error, 1)
			if withCallback {
				opts.Store.OnFailure = func(err error) { told <- errors.Join(err, running.Load().Close()) }
			}
			node, _ := startAlone(t, ".", on(disk, transport), opts)
			running.Store(node)
			apply(t, node.Raft, "one")

			disk.SetHook(func(op simdisk.Op) (fault simdisk.Fault) {
				if op.Kind == simdisk.Sync {
					fault.Err = simdisk.ErrIO
				}
				return fault
			})
			require.Error(t, node.Apply([]byte("two"), 0).Error())
			time.Sleep(time.Minute) // a running raft would stand for election, and panic
			require.ErrorIs(t, node.Barrier(0).Error(), raft.ErrRaftShutdown)
			require.NotZero(t, transport.closes.Load())
			if withCallback {
				require.ErrorIs(t, <-told, lowtide.ErrFailed)
			} else {
				require.ErrorIs(t, node.Store.Err(), lowtide.ErrFailed)
			}
		})
	}
}

// slow is a state machine whose Apply takes an hour, and then uses the store.
type slow struct {
	list
	use func()
}

func (s *slow) Apply(*raft.Log) any {
	time.Sleep(time.Hour)
	s.use()
	return nil
}

// watched is a transport that calls closing when it is closed.
type watched struct {
	*raft.InmemTransport
	closing func() error
}

func (w watched) Close() error { return w.closing() }

func TestCloseStopsRaftThenTheTransportThenTheStore(t *testing.T) {
	for _, shutDownFirst := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			var node *raftnode.Node
			var order []string
			note := func(step string) {
				_, err := node.Store.LastIndex()
				order = append(order, fmt.Sprint(step, ": ", err))
			}
			errStuck := errors.New("stuck")
			transport := watched{newTransport(), func() error { note("transport"); return errStuck }}
			disk := simdisk.New()
			fsm := &slow{use: func() { note("apply") }}
			node, err := nodetest.Start(".", newConfig("a"), fsm, on(disk, transport), raftnode.Options{})
			require.NoError(t, err)
			lead(t, node.Raft)
			node.Apply(nil, 0)
			time.Sleep(time.Minute)

			if shutDownFirst {
				node.Shutdown()
			}
			require.ErrorIs(t, node.Close(), errStuck)
			require.NoError(t, node.Close())
			require.Equal(t, []string{"apply: <nil>", "transport: <nil>"}, order)
			require.Zero(t, disk.Handles())
		})
	}
}

func TestCloseClosesTheTransportOfARaftThatShutItselfDown(t *testing.T) {
	transport := &closable{InmemTransport: newTransport()}
	node, _ := startAlone(t, t.TempDir(), transport, raftnode.Options{})
	node.Raft.Shutdown() // as a leader does that has removed itself
	require.NoError(t, node.Close())
	require.EqualValues(t, 1, transport.closes.Load())
}

func TestNoRequestReachesRaftBeforeTheStoreIsAttached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := newTransport()
		_, leader := raft.NewInmemTransportWithTimeout("b", time.Hour)
		leader.Connect("a", transport)
		answered := make(chan error, 1)
		go func() {
			header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("b"), Addr: []byte("b")}
			request := &raft.AppendEntriesRequest{RPCHeader: header, Term: 5, Entries: logOf()}
			answered <- leader.AppendEntries("a", "a", request, new(raft.AppendEntriesResponse))
		}()

		world := nodetest.World(transport, storetest.Env{FS: simdisk.New()})
		var termBefore uint64
		world.NewRaft = func(config *raft.Config, fsm raft.FSM, logs raft.LogStore, stable raft.StableStore,
			snapshots raft.SnapshotStore, transport raft.Transport,
		) (*raft.Raft, error) {
			r, err := raft.NewRaft(config, fsm, logs, stable, snapshots, transport)
			require.NoError(t, err)
			time.Sleep(time.Minute) // as in a process that is paused
			termBefore = r.CurrentTerm()
			return r, nil
		}
		node, err := nodetest.Start(".", newConfig("a"), new(list), world, raftnode.Options{})
		require.NoError(t, err)
		defer node.Close()
		require.Zero(t, termBefore)
		require.NoError(t, <-answered)
		require.EqualValues(t, 5, node.CurrentTerm())
	})
}
