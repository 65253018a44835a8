package replication

import (
	"errors"
	"time"

	"github.com/hashicorp/raft"
)

// Raft sends heartbeats from goroutines that never touch the disk, so a leader whose
// flush hangs keeps its place while nothing commits. Such a leader gives way: it sends
// no AppendEntries until its disk answers, since any of them counts as contact, and it
// asks the best of the other voters to stand for election at once.
//
// That helps only if the others can elect a leader, and if their disks are better. When
// every disk is slow, each new leader would give way in turn.

var errStalled = errors.New("lowtide: this leader's disk has stalled, so it is giving way to another node")

// lastResort is after how many stall timeouts a leader gives way even to voters whose
// disks it knows nothing good of. That wait doubles each time it has run out, so a
// cluster in which every flush takes even longer still comes to keep a leader.
const lastResort = 4

// successor returns the voter that should lead in place of self, whose disk has not
// answered for stalled. ok is false if the leader should stay.
func (fs *followers) successor(self raft.ServerID, servers []raft.Server,
	stalled, timeout time.Duration, now time.Time,
) (best raft.Server, ok bool) {
	var able int
	var bestMatched uint64
	for _, server := range servers {
		f := fs.byID[server.ID]
		if server.ID == self || server.Suffrage != raft.Voter || f == nil || !f.reachable || now.Sub(f.answered) > timeout {
			continue
		}
		quick := f.stored && f.took < timeout/2 && (f.busySince.IsZero() || now.Sub(f.busySince) < timeout/2)
		if !quick && stalled/lastResort < timeout {
			continue
		}
		able++
		if able == 1 || f.matched > bestMatched {
			best, bestMatched = raft.Server{ID: server.ID, Address: f.address}, f.matched
		}
	}
	return best, able > countVoters(servers)/2
}

// giveWayLocked is successor with the doubling wait. If the leader is to give way, it
// notes what follows from that.
func (n *Node) giveWayLocked(self raft.ServerID, servers []raft.Server, stalled, timeout time.Duration) (raft.Server, bool) {
	stalled >>= n.lastResorts // the same as doubling the wait, but it cannot overflow
	successor, ok := n.followers.successor(self, servers, stalled, timeout, time.Now())
	if !ok {
		return successor, false
	}
	if stalled/lastResort >= timeout {
		n.lastResorts++
	}
	// The successor does not wait for a timeout, so every held answer is out of date (O5).
	for _, f := range n.followers.byID {
		f.reachable = false
	}
	return successor, true
}

// checkDisk returns an error if req must be withheld.
func (t *transport) checkDisk(req *raft.AppendEntriesRequest) error {
	n := t.node
	stalled, a := n.log.WriteInProgress(), t.attachment()
	overdue := t.stallTimeout > 0 && stalled >= t.stallTimeout && a != nil
	var servers []raft.Server
	if overdue {
		servers = a.members()
	}

	var successor raft.Server
	var begins bool
	n.mu.Lock()
	if overdue && !n.givingWay {
		successor, begins = n.giveWayLocked(raft.ServerID(req.ID), servers, stalled, t.stallTimeout)
	}
	// The decision stands for the whole stall, since nothing more is heard from anyone.
	n.givingWay = overdue && (n.givingWay || begins)
	givingWay, failure := n.givingWay, n.failureLocked()
	n.mu.Unlock()

	if begins {
		n.logger.Error("the disk has stalled: giving way to another leader", "waited", stalled, "successor", successor.ID)
		// If this is lost, the followers' own timeouts start the election.
		stand := &raft.TimeoutNowRequest{RPCHeader: req.RPCHeader}
		_ = t.TimeoutNow(successor.ID, successor.Address, stand, new(raft.TimeoutNowResponse))
	}
	if givingWay {
		return errStalled
	}
	// Raft steps down when StoreLogs fails. When the flush fails later, it steps down
	// because it hears from nobody.
	return failure
}
