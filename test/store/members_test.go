package store

import (
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// member is real raft on a store on a simulated disk. Its timeouts are so long that it
// stands for election only when a test says so.
type member struct {
	*lowtide.Store
	t         *testing.T
	id        raft.ServerID
	disk      *simdisk.Disk
	opts      lowtide.Options
	snapshots *raft.InmemSnapshotStore
	transport raft.Transport // not wrapped
	trailing  uint64
	raft      *raft.Raft
}

// wiring starts a member's raft.
type wiring func(*member)

func wrapped(m *member) {
	m.startRaft(m.Transport(m.transport, lowtide.TransportOptions{}))
	require.NoError(m.t, m.AttachRaft(m.raft))
}

func unwrapped(m *member) {
	m.startRaft(m.transport)
	require.NoError(m.t, m.AttachRaft(m.raft))
}

// newMember opens a store, and starts no raft.
func newMember(t *testing.T, transport raft.Transport) *member {
	m := &member{
		t: t, id: raft.ServerID(transport.LocalAddr()), disk: simdisk.New(),
		snapshots: raft.NewInmemSnapshotStore(), transport: transport, trailing: 2,
	}
	m.open()
	t.Cleanup(m.stop)
	return m
}

func (m *member) open() {
	store, err := storetest.Open(simPath, m.opts, storetest.Env{FS: m.disk})
	require.NoError(m.t, err)
	m.Store = store.Store
}

func (m *member) startRaft(transport raft.Transport) {
	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.TrailingLogs = m.id, hclog.NewNullLogger(), m.trailing
	config.HeartbeatTimeout, config.ElectionTimeout, config.LeaderLeaseTimeout = time.Hour, time.Hour, time.Hour
	var err error
	m.raft, err = raft.NewRaft(config, statelessFSM{}, m.Store, m.Store, m.snapshots, transport)
	require.NoError(m.t, err)
}

func (m *member) stopRaft() {
	if m.raft != nil {
		require.NoError(m.t, m.raft.Shutdown().Error())
	}
}

func (m *member) closeStore() { require.NoError(m.t, m.Close()) }

func (m *member) stop() {
	m.stopRaft()
	m.closeStore()
}

// apply commits a command for each word.
func (m *member) apply(words ...string) {
	for _, word := range words {
		require.NoError(m.t, m.raft.Apply([]byte(word), 0).Error())
	}
}

// hangFlushes holds up the flushes of the member's log.
func (m *member) hangFlushes() (reached <-chan struct{}, release func()) {
	return stall(m.t, m.disk, func(op simdisk.Op) bool { return op.Why == format.FlushCommit })
}

// inMemory returns transports that all reach each other, and themselves.
func inMemory(_ *testing.T, n int) (transports []raft.Transport) {
	for i := range n {
		_, transport := raft.NewInmemTransportWithTimeout(raft.ServerAddress(fmt.Sprint("node", i)), 200*time.Millisecond)
		transports = append(transports, transport)
		for _, peer := range transports {
			transport.Connect(peer.LocalAddr(), peer)
			peer.(*raft.InmemTransport).Connect(transport.LocalAddr(), transport)
		}
	}
	return transports
}

func onLoopback(t *testing.T, n int) (transports []raft.Transport) {
	for range n {
		transport, err := raft.NewTCPTransport("127.0.0.1:0", nil, 3, time.Second, io.Discard)
		require.NoError(t, err)
		transports = append(transports, transport)
	}
	return transports
}

// startMembers returns a cluster whose first member leads. Its log has the
// configuration, a no-op, and the command "first" as entry 3.
func startMembers(t *testing.T, transports []raft.Transport, wire wiring) (members []*member) {
	var configuration raft.Configuration
	for _, transport := range transports {
		m := newMember(t, transport)
		members, configuration.Servers = append(members, m), append(configuration.Servers, raft.Server{ID: m.id, Address: transport.LocalAddr()})
		wire(m)
	}
	leader := members[0]
	require.NoError(t, leader.raft.BootstrapCluster(configuration).Error())
	order := &raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}
	require.NoError(t, leader.transport.TimeoutNow(leader.id, leader.transport.LocalAddr(), order, new(raft.TimeoutNowResponse)))
	<-leader.raft.LeaderCh()
	leader.apply("first")
	return members
}

// withMembers runs test on such a cluster, on synctest's clock.
func withMembers(t *testing.T, n int, wire wiring, test func(*testing.T, []*member)) {
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { idleFor(time.Second) }) // a notice to a member that has stopped waits for its timeout
		members := startMembers(t, inMemory(t, n), wire)
		idleFor(time.Second)
		test(t, members)
	})
}

func (m *member) do(steps []func(*member)) {
	for _, step := range steps {
		step(m)
	}
}

type statelessFSM struct{}

func (statelessFSM) Apply(*raft.Log) any                 { return nil }
func (statelessFSM) Snapshot() (raft.FSMSnapshot, error) { return statelessFSM{}, nil }
func (statelessFSM) Restore(io.ReadCloser) error         { return nil }
func (statelessFSM) Persist(raft.SnapshotSink) error     { return nil }
func (statelessFSM) Release()                            {}
