package cluster

import (
	"bytes"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

const (
	minLatency = 5 * time.Millisecond
	maxLatency = 20 * time.Millisecond
	rpcTimeout = 400 * time.Millisecond
	// longestDelay is how late a snapshot can be.
	longestDelay = 10 * time.Second
)

// link is the way from one node to another.
type link struct{ from, to raft.ServerID }

// traffic is what a leader has met on one link in its term. Heartbeats do not count.
type traffic struct {
	term               uint64
	accepted           uint64 // the last entry of the last request that was accepted
	rejected, installs int    // since then
	lowestRejected     uint64 // the lowest previous entry of any request that was rejected
	lastRejection      time.Time
}

func (t traffic) String() string {
	return fmt.Sprintf("accepted through %d, then rejected %d requests and installed %d snapshots", t.accepted, t.rejected, t.installs)
}

// network decides which messages arrive, and watches them pass.
type network struct {
	journal                 *journal
	likeTCP, fastHeartbeats bool
	dice                    dice
	stragglers              atomic.Int32 // snapshots that are late

	mu        sync.Mutex
	listeners map[raft.ServerID]*transport
	severed   map[link]bool
	narrow    link          // which carries no request but heartbeats
	candidate raft.ServerID // if set, the only node whose calls for votes arrive
	traffic   map[link]traffic
	lastTerm  uint64        // the highest in which a leader was answered
	dropped   chan struct{} // closed to drop the present stragglers
}

func newNetwork(s spec, j *journal) *network {
	return &network{
		journal: j, likeTCP: s.likeTCP, fastHeartbeats: s.fastHeartbeats || s.likeTCP, dice: newDice(s.seed, 0),
		listeners: map[raft.ServerID]*transport{}, severed: map[link]bool{}, traffic: map[link]traffic{},
		dropped: make(chan struct{}),
	}
}

// listen gives a process its transport, which works until its power is cut.
func (n *network) listen(p *process, pipelines bool) *transport {
	t := &transport{network: n, owner: p, id: p.id, off: p.off, pipelines: pipelines, inbox: make(chan raft.RPC)}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners[p.id] = t
	return t
}

func (n *network) listener(id raft.ServerID) *transport {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.listeners[id]
}

// deliverLate hands a snapshot to whichever process the receiver has after delay. Nobody gets the answer.
func (n *network) deliverLate(l link, request raft.InstallSnapshotRequest, data []byte, delay time.Duration) {
	n.mu.Lock()
	dropped := n.dropped
	n.mu.Unlock()
	n.stragglers.Add(1)
	go func() {
		defer n.stragglers.Add(-1)
		select {
		case <-time.After(delay):
		case <-dropped:
			return
		}
		peer := n.listener(l.to)
		peer.owner.count(lateSnapshot)
		peer.owner.notef("is sent snapshot %d by %s in term %d, %v late", request.LastLogIndex, l.from, request.Term, delay)
		select {
		case peer.inbox <- raft.RPC{Command: &request, Reader: bytes.NewReader(data), RespChan: make(chan raft.RPCResponse, 1)}:
		case <-peer.off:
		case <-dropped:
		}
	}()
}

func (n *network) dropStragglers() {
	n.mu.Lock()
	defer n.mu.Unlock()
	close(n.dropped)
	n.dropped = make(chan struct{})
}

// passOnlyHeartbeats drops every other request on l. It does that for one link at a time.
func (n *network) passOnlyHeartbeats(l link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.narrow = l
}

// sever drops all that is sent on l, requests and answers alike.
func (n *network) sever(l link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.severed[l] = true
}

func (n *network) heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.severed)
	n.narrow = link{}
}

// favour lets only one node win elections, or with "" any node again.
func (n *network) favour(id raft.ServerID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.candidate = id
}

// timeout is how long a caller waits for an answer.
func (n *network) timeout() time.Duration {
	if n.likeTCP {
		return 2 * time.Minute
	}
	return rpcTimeout
}

func (n *network) latency() time.Duration { return minLatency + n.dice.upTo(maxLatency-minLatency) }

// receiver returns the transport that gets a message sent on l, or nil.
func (n *network) receiver(l link, message any) *transport {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch message.(type) {
	case *raft.RequestVoteRequest, *raft.RequestPreVoteRequest:
		if n.candidate != "" && n.candidate != l.from || l == n.narrow {
			return nil
		}
	case *raft.AppendEntriesRequest, *raft.InstallSnapshotRequest:
		if l == n.narrow && !isHeartbeat(message) {
			return nil
		}
	}
	if n.severed[l] {
		return nil
	}
	return n.listeners[l.to]
}

func (n *network) trafficOn(l link) traffic {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.traffic[l]
}

// isHeartbeat is the test that raft's TCP transport makes.
func isHeartbeat(message any) bool {
	request, ok := message.(*raft.AppendEntriesRequest)
	return ok && request.PrevLogEntry == 0 && len(request.Entries) == 0 && request.LeaderCommitIndex == 0
}

func (n *network) sawAppend(l link, request *raft.AppendEntriesRequest, answer *raft.AppendEntriesResponse) {
	if isHeartbeat(request) || answer.Term > request.Term {
		return
	}
	n.update(l, request.Term, func(t *traffic) {
		if answer.Success {
			if t.rejected+t.installs > 0 {
				n.journal.notef("    %s accepts %d entries after %d from %s, with commit index %d",
					l.to, len(request.Entries), request.PrevLogEntry, l.from, request.LeaderCommitIndex)
			}
			t.accepted, t.rejected, t.installs = request.PrevLogEntry+uint64(len(request.Entries)), 0, 0
			return
		}
		n.journal.count(rejected)
		n.journal.notef("    %s rejects %d entries after %d (term %d) from %s, and reports last index %d",
			l.to, len(request.Entries), request.PrevLogEntry, request.PrevLogTerm, l.from, answer.LastLog)
		t.rejected++
		t.lowestRejected, t.lastRejection = min(t.lowestRejected, request.PrevLogEntry), time.Now()
	})
}

func (n *network) sawInstall(l link, request *raft.InstallSnapshotRequest, answer *raft.InstallSnapshotResponse) {
	if !answer.Success {
		return
	}
	n.journal.count(installed)
	n.journal.notef("  %s accepts snapshot %d of term %d from %s", l.to, request.LastLogIndex, request.LastLogTerm, l.from)
	n.update(l, request.Term, func(t *traffic) { t.installs++ })
}

// update lets change edit the traffic on l, which starts afresh with each term.
func (n *network) update(l link, term uint64, change func(*traffic)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if term > n.lastTerm {
		n.lastTerm = term
		n.journal.count(elected)
		n.journal.notef("  %s leads in term %d", l.from, term)
	}
	t := n.traffic[l]
	if t.term != term {
		t = traffic{term: term, lowestRejected: math.MaxUint64}
	}
	change(&t)
	n.traffic[l] = t
}
