package cluster

import (
	"errors"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
)

// A stall is a known way in which raft leaves a member behind for good. All come
// from one fault: a follower looks for the entry before a request in its log, and
// not in its snapshot. The leader then backs off as far as its log goes.
const (
	// stalledByHold is a leader whose hold keeps entry 1. It never runs out of
	// log, so it never sends a snapshot. The remedy is to release the hold.
	stalledByHold event = "stalls under a leader whose hold keeps entry 1"
	// stalledBySnapshotLoop is a follower whose old log was no shorter than the
	// snapshot that it installs. Raft wipes the log but remembers its end, and so
	// rejects what follows the snapshot. That ends with a snapshot past the old
	// end, which a leader that needs this follower to commit can never take. The
	// remedy is to restart the follower.
	stalledBySnapshotLoop event = "stalls in a loop of snapshots, and nothing commits"
	// stalledOnBolt is the same loop on raft-boltdb. Its log is never wiped, so no
	// restart helps, and the run ends.
	stalledOnBolt event = "stalls of raft-boltdb in a loop of snapshots, and nothing commits"
	// stalledBelowGap is a follower on raft-boltdb, which keeps old entries below
	// its snapshot. The leader's log reaches them, so it finds a match there and sends
	// no snapshot, but the follower takes no entry into the gap. The remedy is to
	// drop the leader's floors and its hold.
	stalledBelowGap event = "stalls below a gap, under a leader that keeps its log"
	// stalledAheadOfLeader is a follower whose snapshot is newer than any that the leader
	// has. An older one does not stay in its store, and a leader that needs this
	// follower to commit can take no newer one. There is no remedy, and the run ends.
	stalledAheadOfLeader event = "stalls with a snapshot newer than the leader's, and nothing commits"
	// stalledAheadAndWiped is the same with a wiped log, whose end raft remembers. The remedy
	// is to restart the follower, and the leader, which has backed off too far.
	stalledAheadAndWiped event = "stalls with a wiped log and a snapshot newer than the leader's"
)

// These stalls leave a cluster with no leader. The remedy is to restart the node.
const (
	// stalledByWipedLeader is a node that remembers the end of its wiped log, and wins
	// elections with it. Its store refuses the entry that would leave a hole, so it steps down.
	stalledByWipedLeader event = "stalls with no leader, since the winner's log was wiped"
	// stalledByCandidate is a candidate that was sent a snapshot. It takes the sender
	// for its leader from then on, and so grants no pre-vote. The wrapper does not mend that.
	stalledByCandidate event = "stalls with no leader, since a candidate believes in one"
)

// evidence is what can be seen of a member that does not catch up.
type evidence struct {
	traffic                     // from the leader to the member
	leaderFirst, leaderHold     uint64
	leaderSnapshot              uint64
	leaderAdvances              bool
	first, last, newestSnapshot uint64 // the member's
	onBolt, wrapped             bool
}

// stall names the stall that the evidence shows, if any.
func (e evidence) stall() (event, bool) {
	switch {
	case e.wrapped: // no stall is expected of it
	case e.leaderFirst == 1 && e.leaderHold == 1 && e.rejectedFromStart > 1 && e.first != 1 && e.newestSnapshot > 0:
		return stalledByHold, true
	case !e.leaderAdvances && e.installs > 1 && e.last == 0 && e.claimedLast >= e.installedIndex:
		return stalledBySnapshotLoop, true
	case !e.leaderAdvances && e.installs > 1 && e.onBolt && e.claimedLast >= e.installedIndex:
		return stalledOnBolt, true
	case e.onBolt && e.installs == 0 && e.first > 0 && max(e.first, e.leaderFirst) <= e.accepted && e.accepted < e.newestSnapshot:
		return stalledBelowGap, true
	case e.leaderAdvances || e.installs > 0 || e.rejected < 2 || e.leaderSnapshot >= e.newestSnapshot:
	case e.first == e.newestSnapshot+1:
		return stalledAheadOfLeader, true
	case e.last == 0 && e.claimedLast >= e.newestSnapshot:
		return stalledAheadAndWiped, true
	}
	return "", false
}

func (c *cluster) evidence(leader, n *node) evidence {
	e := evidence{traffic: c.network.trafficOn(link{leader.id, n.id}), newestSnapshot: n.newestSnapshot().index, onBolt: n.spec.store == onBolt}
	e.wrapped, e.leaderSnapshot = n.spec.wrapper != nil, leader.newestSnapshot().index
	e.leaderFirst, _ = leader.bounds()
	e.first, e.last = n.bounds()
	// A leader takes no write while it hands over to a member that does not catch up.
	e.leaderAdvances = leader.raft.CommitIndex() == leader.raft.LastIndex() &&
		!errors.Is(leader.raft.Snapshot().Error(), raft.ErrLeadershipTransferInProgress)
	if hold, ok := leader.hold(); ok && !hold.Lost {
		e.leaderHold = hold.Index
	}
	return e
}

// remedyStall finds a member in a known stall, and applies the remedy.
func (c *cluster) remedyStall() bool {
	leader := c.leader()
	if leader == nil {
		return c.remedyElections()
	}
	for _, n := range without(c.behind(leader), leader) {
		if !n.alive() {
			continue
		}
		e := c.evidence(leader, n)
		stall, known := e.stall()
		if !known {
			continue
		}
		c.journal.count(stall)
		c.journal.notef("%v %s: %+v", n, stall, e)
		switch stall {
		case stalledByHold, stalledBelowGap:
			if leader.lowtide == nil {
				return false
			}
			leader.must("release its hold", leader.lowtide.Release(holdName))
			if stall == stalledBelowGap {
				leader.must("drop its floors", leader.lowtide.SetRetention(lowtide.Retention{}))
			}
		case stalledAheadAndWiped:
			leader.cut()
			n.cut()
			c.restart(n, leader)
		default:
			n.cut()
			c.restart(n)
		}
		return true
	}
	return false
}

// remedyElections finds a node that keeps the cluster from having a leader, and restarts it.
func (c *cluster) remedyElections() bool {
	for _, n := range c.running() {
		var stall event
		_, believed := n.raft.LeaderWithID()
		switch _, last := n.bounds(); {
		case !c.spec.noPreVote && n.raft.State() == raft.Candidate && believed != "":
			stall = stalledByCandidate
		case n.spec.wrapper == nil && last == 0 && n.raft.LastIndex() > n.newestSnapshot().index:
			stall = stalledByWipedLeader
		default:
			continue
		}
		c.journal.count(stall)
		c.journal.notef("%v %s", n, stall)
		n.cut()
		c.restart(n)
		return true
	}
	return false
}
