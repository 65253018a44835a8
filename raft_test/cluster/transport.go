package cluster

import (
	"bytes"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

var errNoAnswer = errors.New("no answer")

// transport is one process's end of the network. A node's address is its ID.
// Once off is closed nothing leaves it, though what has left still arrives.
type transport struct {
	network   *network
	owner     *process
	id        raft.ServerID
	off       <-chan struct{}
	pipelines bool
	inbox     chan raft.RPC
	heartbeat atomic.Pointer[func(raft.RPC)]
}

var (
	_ raft.Transport   = (*transport)(nil)
	_ raft.WithPreVote = (*transport)(nil)
)

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// call sends a copy of request, since raft reuses it. Either message may be lost,
// and the caller then waits for rpcTimeout.
func call[Request, Answer any](t *transport, to raft.ServerID, request Request, body io.Reader, answer *Answer) error {
	lost, overdue := time.After(rpcTimeout), time.After(t.network.timeout())
	if peer := t.carry(to, &request); peer != nil {
		answers := make(chan raft.RPCResponse, 1)
		inbox, rpc := peer.inbox, raft.RPC{Command: &request, Reader: body, RespChan: answers}
		if handle := peer.heartbeat.Load(); handle != nil && isHeartbeat(&request) {
			inbox = nil
			go (*handle)(rpc)
		}
		for waiting := true; waiting; {
			select {
			case inbox <- rpc:
				inbox = nil
				peer.noteSender(t, &request)
			case reply := <-answers:
				waiting = false
				if peer.carry(t.id, reply.Response) != t {
					break
				}
				if reply.Error == nil {
					*answer = *reply.Response.(*Answer)
				}
				return reply.Error
			case <-peer.off:
				waiting = false
			case <-overdue:
				return errNoAnswer
			case <-t.off:
				return errNoAnswer
			}
		}
	}
	select {
	case <-lost:
	case <-t.off:
	}
	return errNoAnswer
}

func (t *transport) noteSender(from *transport, request any) {
	switch request.(type) {
	case *raft.AppendEntriesRequest, *raft.InstallSnapshotRequest:
		t.owner.sender.Store(from.owner)
	}
}

// carry takes as long as a message does, and returns who gets it, or nil.
func (t *transport) carry(to raft.ServerID, message any) *transport {
	if closed(t.off) {
		return nil
	}
	time.Sleep(t.network.latency())
	if peer := t.network.receiver(link{t.id, to}, message); peer != nil && !closed(peer.off) {
		return peer
	}
	return nil
}

func (t *transport) AppendEntries(id raft.ServerID, _ raft.ServerAddress, request *raft.AppendEntriesRequest, answer *raft.AppendEntriesResponse) error {
	t.countWrappersWork(request)
	if t.owner.spec.sheltered {
		t.owner.ledger.noteCommit(request)
	}
	err := call(t, id, *request, nil, answer)
	if err == nil {
		t.network.sawAppend(link{t.id, id}, request, answer)
	}
	return err
}

// countWrappersWork counts the requests that raft itself would not have sent.
func (t *transport) countWrappersWork(request *raft.AppendEntriesRequest) {
	if len(request.Entries) > t.owner.config.MaxAppendEntries {
		t.owner.count(extended)
	}
	if len(request.Entries) == 0 && !isHeartbeat(request) && raftCaller() == "" {
		t.owner.count(noticed)
	}
}

func (t *transport) InstallSnapshot(id raft.ServerID, _ raft.ServerAddress, request *raft.InstallSnapshotRequest, answer *raft.InstallSnapshotResponse, snapshot io.Reader) error {
	l := link{t.id, id}
	peer := t.network.receiver(l, request)
	if peer == nil || closed(peer.off) {
		time.Sleep(rpcTimeout) // no connection is made, so nothing is read
		return errNoAnswer
	}
	data, err := io.ReadAll(snapshot)
	if err != nil {
		return err
	}
	if d := t.network.dice; t.owner.alive() && peer.owner.strikes(4) {
		t.network.deliverLate(l, *request, data, d.upTo(oneOf(d, 5*maxLatency, 2*electionTimeout, longestDelay)))
		if d.oneIn(3) { // late, and not twice
			time.Sleep(rpcTimeout)
			return errNoAnswer
		}
	}
	if t.network.trafficOn(l).installs > 10 { // which makes a loop of snapshots cheaper to simulate
		t.owner.sleep(electionTimeout, nil)
	}
	err = call(t, id, *request, bytes.NewReader(data), answer)
	if err == nil {
		t.network.sawInstall(l, request, answer)
	}
	return err
}

func (t *transport) RequestVote(id raft.ServerID, _ raft.ServerAddress, request *raft.RequestVoteRequest, answer *raft.RequestVoteResponse) error {
	err := call(t, id, *request, nil, answer)
	if err == nil && answer.Granted {
		t.owner.notef("has the vote of %s in term %d, with last entry %d of term %d", id, request.Term, request.LastLogIndex, request.LastLogTerm)
	}
	return err
}

func (t *transport) RequestPreVote(id raft.ServerID, _ raft.ServerAddress, request *raft.RequestPreVoteRequest, answer *raft.RequestPreVoteResponse) error {
	return call(t, id, *request, nil, answer)
}

func (t *transport) TimeoutNow(id raft.ServerID, _ raft.ServerAddress, request *raft.TimeoutNowRequest, answer *raft.TimeoutNowResponse) error {
	t.network.journal.count(urged)
	return call(t, id, *request, nil, answer)
}

func (t *transport) AppendEntriesPipeline(id raft.ServerID, _ raft.ServerAddress) (raft.AppendPipeline, error) {
	if !t.pipelines {
		return nil, raft.ErrPipelineReplicationNotSupported
	}
	return newPipeline(t, id), nil
}

// SetHeartbeatHandler may decline the fast path, as raft's in-memory transport
// does. Heartbeats then go through Consumer with everything else.
func (t *transport) SetHeartbeatHandler(handle func(raft.RPC)) {
	if t.network.fastHeartbeats && !t.owner.spec.sheltered {
		t.heartbeat.Store(&handle)
	}
}

func (t *transport) Consumer() <-chan raft.RPC     { return t.inbox }
func (t *transport) LocalAddr() raft.ServerAddress { return raft.ServerAddress(t.id) }

func (t *transport) EncodePeer(_ raft.ServerID, address raft.ServerAddress) []byte {
	return []byte(address)
}

// DecodePeer is raft's one call between its look at a request's term and its acting on the request.
func (t *transport) DecodePeer(encoded []byte) raft.ServerAddress {
	t.owner.dawdle(16, minLatency)
	return raft.ServerAddress(encoded)
}
