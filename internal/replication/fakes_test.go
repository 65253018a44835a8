package replication

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/segment"
)

// fakeLog is a Log whose flushes end when the test says so. A position is an index.
type fakeLog struct {
	entries *raft.InmemStore
	stateAt func(last uint64) *logstate.State
	visible atomic.Pointer[logstate.State]
	stalled time.Duration
	staged  atomic.Uint64
	onLook  atomic.Pointer[func()] // runs in the next Visible

	flushed *sync.Cond
	durable int64
	failure error
	begun   []int64 // where each flush was to end
}

func (l *fakeLog) Visible() *logstate.State {
	if hook := l.onLook.Swap(nil); hook != nil {
		(*hook)()
	}
	return l.visible.Load()
}

func (l *fakeLog) Read(index uint64, entry *raft.Log) error { return l.entries.GetLog(index, entry) }
func (l *fakeLog) Show(s *logstate.State)                   { l.visible.Store(s) }
func (l *fakeLog) StageCommitIndex(index uint64)            { l.staged.Store(index) }
func (l *fakeLog) WriteInProgress() time.Duration           { return l.stalled }

func (l *fakeLog) Append(b logstate.Batch) (*logstate.State, error) {
	return l.stateAt(b.Entries[0].Index), nil
}

func (l *fakeLog) Await(end format.Position) error {
	l.flushed.L.Lock()
	defer l.flushed.L.Unlock()
	l.begun = append(l.begun, end.Offset)
	for l.durable < end.Offset {
		if l.failure != nil {
			return l.failure
		}
		l.flushed.Wait()
	}
	return nil
}

// flush makes the log durable up to index. With a failure, it never gets further.
func (l *fakeLog) flush(index int64, failure error) {
	l.flushed.L.Lock()
	l.durable, l.failure = index, failure
	l.flushed.L.Unlock()
	l.flushed.Broadcast()
	synctest.Wait()
}

// agreeable is a transport to peers that grant every vote and accept every request. It
// has neither pre-vote nor Close.
type agreeable struct {
	raft.Transport
	requests chan raft.RPC // what the peers send

	mu        sync.Mutex
	last      raft.AppendEntriesRequest
	heartbeat func(raft.RPC)
	carried   []uint64 // the entries that it has accepted
	refuses   func(*raft.AppendEntriesRequest) error
}

func newAgreeable() *agreeable {
	_, inmem := raft.NewInmemTransport("self")
	return &agreeable{Transport: inmem, requests: make(chan raft.RPC), refuses: func(*raft.AppendEntriesRequest) error { return nil }}
}

func (a *agreeable) Consumer() <-chan raft.RPC                  { return a.requests }
func (a *agreeable) SetHeartbeatHandler(handler func(raft.RPC)) { a.heartbeat = handler }

func (a *agreeable) RequestVote(_ raft.ServerID, _ raft.ServerAddress, req *raft.RequestVoteRequest, resp *raft.RequestVoteResponse) error {
	resp.Term, resp.Granted = req.Term, true
	return nil
}

func (a *agreeable) AppendEntries(_ raft.ServerID, _ raft.ServerAddress, req *raft.AppendEntriesRequest, resp *raft.AppendEntriesResponse) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.refuses(req); err != nil {
		return err
	}
	for _, entry := range req.Entries {
		a.carried = append(a.carried, entry.Index)
	}
	a.last, resp.Term, resp.Success = *req, req.Term, true
	return nil
}

// rig is a Node on a fakeLog. A test plays the parts of both raft and the store. The
// attached raft, if there is one, has a log and a transport of its own.
type rig struct {
	*Node
	t          *testing.T
	disk       *fakeLog
	inner      *agreeable
	peers      *agreeable // the attached raft's
	wrapper    raft.Transport
	closeStore func()
	unwrapped  bool // the attached raft does not have the wrapper
}

// term is the one in which the attached raft leads.
const term = 2

// Options are lowtide.TransportOptions.
type Options struct {
	NoOverlap    bool
	StallTimeout time.Duration
}

// withRig runs test in a bubble, which fails if the test leaves a goroutine behind.
func withRig(t *testing.T, opts Options, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		life, end := context.WithCancel(context.Background())
		r := &rig{t: t, inner: newAgreeable(), closeStore: end}
		r.disk = &fakeLog{stateAt: r.stateAt, entries: raft.NewInmemStore(), flushed: sync.NewCond(new(sync.Mutex))}
		r.disk.visible.Store(new(logstate.State))
		r.Node = New(life, r.disk, false, hclog.NewNullLogger())
		r.wrapper = r.Wrap(r.inner, !opts.NoOverlap, cmp.Or(opts.StallTimeout, 5*time.Second))
		defer r.disk.flush(1<<62, nil)
		test(t, r)
	})
}

// attach starts a raft from a snapshot of entry 10 in term 1, and waits for it to lead.
func (r *rig) attach(others ...raft.Server) {
	members := raft.Configuration{Servers: append(others, voter("self"))}
	snapshots, store, peers := raft.NewInmemSnapshotStore(), raft.NewInmemStore(), newAgreeable()
	sink, err := snapshots.Create(raft.SnapshotVersionMax, 10, 1, members, 1, peers)
	require.NoError(r.t, err)
	require.NoError(r.t, sink.Close())
	require.NoError(r.t, store.SetUint64([]byte("CurrentTerm"), term-1))

	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.NoSnapshotRestoreOnStart = "self", hclog.NewNullLogger(), true
	node, err := raft.NewRaft(config, &raft.MockFSM{}, store, store, snapshots, peers)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { require.NoError(r.t, node.Shutdown().Error()) })
	<-node.LeaderCh()
	r.peers = peers
	a := &Attachment{Raft: node, logs: r.disk.entries}
	if !r.unwrapped {
		a.wrapper = r.wrapper.(*transport)
	}
	require.NoError(r.t, r.Attach(a, func(uint64, uint64) error { return nil }))
}

// lead makes batches from entry 2 on overlap.
func (r *rig) lead() {
	r.attach(voter("a"))
	r.sendFirst()
}

// sendFirst stores entry 1 durably, and sends it through the wrapper.
func (r *rig) sendFirst() {
	require.False(r.t, r.overlaps(entryAt(1)))
	r.disk.flush(1, nil)
	require.NoError(r.t, r.wrapper.AppendEntries("a", "a", request(0, 1), new(raft.AppendEntriesResponse)))
}

// overlaps stores an entry, and reports whether that returned with the flush pending.
func (r *rig) overlaps(entry *raft.Log) bool { return isReady(r.store(entry)) }

// store begins the StoreLogs of an entry.
func (r *rig) store(entry *raft.Log) chan error {
	require.NoError(r.t, r.disk.entries.StoreLog(entry))
	written, batch := r.stateAt(entry.Index), logstate.Batch{Entries: []*raft.Log{entry}, Bytes: sizeOf(entry)}
	return start(func() error {
		if overlaps, _ := r.Prepare(batch); overlaps {
			return r.Append(batch)
		}
		return r.disk.Await(written.End)
	})
}

// stateAt returns that of a log which ends at last.
func (r *rig) stateAt(last uint64) *logstate.State {
	log, err := new(index.Map).Insert(index.NewTable(&segment.Segment{}, false, nil), 0, []format.Slot{{Index: last}})
	require.NoError(r.t, err)
	return &logstate.State{Log: log, Summary: logstate.Summary{End: format.Position{Offset: int64(last)}}}
}

// depose makes the attached raft a follower in the next term.
func (r *rig) depose() {
	answer := make(chan raft.RPCResponse, 1)
	r.peers.requests <- raft.RPC{Command: heartbeatIn(term + 1), RespChan: answer}
	require.True(r.t, accepted(<-answer))
	synctest.Wait()
}

func heartbeatIn(term uint64) *raft.AppendEntriesRequest {
	return &raft.AppendEntriesRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}, Term: term}
}

func voter(id raft.ServerID) raft.Server {
	return raft.Server{ID: id, Address: raft.ServerAddress(id)}
}

func entryAt(index uint64) *raft.Log {
	return &raft.Log{Index: index, Term: term, AppendedAt: time.Unix(int64(index), 0)}
}

// request has the n entries that follow previous.
func request(previous, n uint64) *raft.AppendEntriesRequest {
	req := &raft.AppendEntriesRequest{Term: term, PrevLogEntry: previous, Entries: make([]*raft.Log, 0, 64)}
	for i := range n {
		req.Entries = append(req.Entries, entryAt(previous+1+i))
	}
	return req
}

// start runs call on a goroutine of its own.
func start(call func() error) chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

// isReady reports whether a call has returned, once it has got as far as it can.
func isReady(result chan error) bool {
	synctest.Wait()
	return len(result) > 0
}
