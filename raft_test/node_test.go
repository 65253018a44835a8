package conformance

import (
	"context"
	"encoding/json"
	"io"
	"path/filepath"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

// node is one member of a cluster. Its directory outlives stop and start, and
// nothing in memory does.
type node struct {
	cluster *cluster
	id      raft.ServerID
	dir     string

	raft      *raft.Raft // nil while stopped
	store     *lowtide.Store
	snapshots *raft.FileSnapshotStore
	transport transport
	fsm       *fsm
}

func (n *node) address() raft.ServerAddress { return raft.ServerAddress(n.id) }
func (n *node) storePath() string           { return filepath.Join(n.dir, "raft.db") }

func (n *node) server() raft.Server { return raft.Server{ID: n.id, Address: n.address()} }

func (n *node) config() *raft.Config {
	conf := raft.DefaultConfig()
	conf.LocalID = n.id
	conf.Logger = n.cluster.logger.Named(string(n.id))
	conf.TrailingLogs = trailingLogs
	conf.SnapshotThreshold = maxIndex // out of reach: a test or the store asks for snapshots
	if n.cluster.tune != nil {
		n.cluster.tune(conf)
	}
	return conf
}

// open makes everything that raft needs, and leaves the node disconnected.
func (n *node) open() {
	t := n.cluster.t
	var err error
	n.snapshots, err = raft.NewFileSnapshotStoreWithLogger(n.dir, 2, hclog.NewNullLogger())
	require.NoError(t, err)

	opts := n.cluster.options
	opts.SegmentSize = smallSegment
	opts.Name, opts.Logger = string(n.id), n.cluster.logger
	if opts.Retention != (lowtide.Retention{}) {
		opts.Retention.Snapshots = n.snapshots
	}
	n.store, err = lowtide.Open(n.storePath(), opts)
	require.NoError(t, err)

	_, inmem := raft.NewInmemTransport(n.address())
	n.transport = transport{inmem}
	n.fsm = new(fsm)
}

// run starts raft on an open node.
func (n *node) run() {
	var err error
	n.raft, err = raft.NewRaft(n.config(), n.fsm, n.store, n.store, n.snapshots, n.transport)
	require.NoError(n.cluster.t, err)
	require.NoError(n.cluster.t, n.store.AttachRaft(n.raft))
	n.connect()
}

func (n *node) start() {
	n.open()
	n.run()
}

// stop also checks the store, since raft only logs most of a store's errors.
func (n *node) stop() {
	t := n.cluster.t
	if n.raft != nil {
		n.isolate()
		assert.NoError(t, n.raft.Shutdown().Error())
	}
	if n.store != nil {
		assert.NoError(t, n.store.Err())
		assert.NoError(t, n.store.Verify(context.Background()))
		assert.NoError(t, n.store.Close())
	}
	n.raft, n.store = nil, nil
}

func (n *node) connect() {
	for _, peer := range n.cluster.running() {
		n.transport.Connect(peer.address(), peer.transport.InmemTransport)
		peer.transport.Connect(n.address(), n.transport.InmemTransport)
	}
}

func (n *node) isolate() {
	n.transport.DisconnectAll()
	for _, peer := range n.cluster.running() {
		peer.transport.Disconnect(n.address())
	}
}

// snapshot has raft take a snapshot and compact, and returns the snapshot's index.
func (n *node) snapshot() uint64 {
	require.NoError(n.cluster.t, n.raft.Snapshot().Error())
	return n.listSnapshots()[0].Index
}

// listSnapshots returns the newest first.
func (n *node) listSnapshots() []*raft.SnapshotMeta {
	list, err := n.snapshots.List()
	require.NoError(n.cluster.t, err)
	return list
}

// logged returns the names of the commands in the node's log.
func (n *node) logged() []string {
	var names []string
	stats := n.store.Stats()
	for index := stats.FirstIndex; index <= stats.LastIndex; index++ {
		var e raft.Log
		if err := n.store.GetLog(index, &e); err != nil {
			require.Same(n.cluster.t, raft.ErrLogNotFound, err)
		} else if e.Type == raft.LogCommand {
			names = append(names, commandName(e.Data))
		}
	}
	return names
}

// transport is raft's in-memory transport without its pipeline.
type transport struct{ *raft.InmemTransport }

// AppendEntriesPipeline declines, because the in-memory pipeline waits for a
// timer under a mutex, and a wait for that mutex stops synctest's clock.
func (transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// A command is a name, padded so that about sixty fill a small segment.
const commandSize = 1000

func command(name string) []byte {
	return []byte(name + strings.Repeat(" ", commandSize-len(name)))
}

func commandName(data []byte) string { return strings.Clone(strings.TrimRight(string(data), " ")) }

// fsm is a list of the commands' names.
type fsm struct {
	mu sync.Mutex
	fsmView
}

type fsmView struct {
	state    []string
	applied  []string // what came through Apply; a restore does not erase it
	restores int      // from a snapshot at start, or from an InstallSnapshot
}

// view needs no deep copy, because the lists are only appended to or replaced.
func (f *fsm) view() fsmView {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.fsmView
}

func (f *fsm) Apply(e *raft.Log) any {
	f.mu.Lock()
	defer f.mu.Unlock()
	name := commandName(e.Data)
	f.state = append(f.state, name)
	f.applied = append(f.applied, name)
	return nil
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) { return fsmSnapshot(f.view().state), nil }

func (f *fsm) Restore(r io.ReadCloser) error {
	var state []string
	if err := json.NewDecoder(r).Decode(&state); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.state = state
	f.restores++
	return nil
}

type fsmSnapshot []string

func (s fsmSnapshot) Persist(sink raft.SnapshotSink) error { return json.NewEncoder(sink).Encode(s) }
func (s fsmSnapshot) Release()                             {}
