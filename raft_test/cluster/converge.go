package cluster

import (
	"fmt"
	"slices"
	"time"

	"github.com/lowtide/lowtide"
)

// patience is how long a healed cluster has to converge. A leader waits up to ten
// seconds before it tries a follower again, and may then walk back through its
// whole log, one entry a request, more than once.
const patience = 90 * time.Second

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
	stalledBySnapshotLoop event = "stalls in a loop of snapshots, with no quorum left"
	// stalledOnBolt is the same loop on raft-boltdb. Its log is never wiped, so no
	// restart helps, and the run ends.
	stalledOnBolt event = "stalls of raft-boltdb in a loop of snapshots, with no quorum left"
	// stalledBelowGap is a follower that was not wiped, and so has old entries below
	// its snapshot. The leader's log reaches them, so it finds a match there and sends
	// no snapshot, but the follower takes no entry into the gap. The remedy is to
	// drop the leader's floors and its hold.
	stalledBelowGap event = "stalls below a gap, under a leader that keeps its log"
	// stalledAheadOfLeader is a follower whose snapshot is newer than any that the leader
	// has. An older one does not stay in its store, and a leader that needs this
	// follower to commit can take no newer one. There is no remedy, and the run ends.
	stalledAheadOfLeader event = "stalls with a snapshot newer than the leader's, with no quorum left"
)

// evidence is what can be seen of a member that does not catch up.
type evidence struct {
	traffic                     // from the leader to the member
	leaderFirst, leaderHold     uint64
	leaderSnapshot              uint64
	leaderCommits               bool
	first, last, newestSnapshot uint64 // the member's
	onBolt, wrapped             bool
}

// stall names the stall that the evidence shows, if any.
func (e evidence) stall() (event, bool) {
	switch {
	case e.wrapped: // no stall is expected of it
	case e.leaderFirst == 1 && e.leaderHold == 1 && e.rejectedFromStart > 1 && e.first != 1 && e.newestSnapshot > 0:
		return stalledByHold, true
	case !e.leaderCommits && e.installs > 1 && e.last == 0 && e.claimedLast >= e.installedIndex:
		return stalledBySnapshotLoop, true
	case !e.leaderCommits && e.installs > 1 && e.onBolt && e.claimedLast >= e.installedIndex:
		return stalledOnBolt, true
	case e.installs == 0 && e.first > 0 && max(e.first, e.leaderFirst) <= e.accepted && e.accepted < e.newestSnapshot:
		return stalledBelowGap, true
	case !e.leaderCommits && e.installs == 0 && e.rejected > 1 && e.leaderSnapshot < e.newestSnapshot && (e.first == 0 || e.first > e.newestSnapshot):
		return stalledAheadOfLeader, true
	}
	return "", false
}

func (c *cluster) evidence(leader, n *node) evidence {
	e := evidence{traffic: c.network.trafficOn(link{leader.id, n.id}), newestSnapshot: n.newestSnapshot().index, onBolt: n.spec.store == onBolt}
	e.wrapped, e.leaderSnapshot = n.spec.wrapper != nil, leader.newestSnapshot().index
	e.leaderFirst, _ = leader.bounds()
	e.first, e.last = n.bounds()
	e.leaderCommits = leader.raft.CommitIndex() == leader.raft.LastIndex()
	if hold, ok := leader.hold(); ok && !hold.Lost {
		e.leaderHold = hold.Index
	}
	return e
}

// converge heals the cluster, waits for every member to catch up, and checks what
// they then have. A stall is explained only if its remedy leads to convergence. With
// the wrapper on every node, none is.
func (c *cluster) converge() {
	c.journal.notef("heal for good")
	c.heal()
	// A member that was stalled has much to catch up on, so it gets twice the time.
	for remedies := 0; !c.catchUp() && (remedies == 0 || !c.catchUp()); remedies++ {
		if c.ruined() {
			return
		}
		if c.spec.allWrapped() || remedies == len(c.nodes) || !c.remedyStall() {
			c.journal.failf(unexplained, "%s", c.describe())
			return
		}
		if c.journal.counted(stalledOnBolt)+c.journal.counted(stalledAheadOfLeader) > 0 {
			return
		}
	}
	for _, n := range c.members(c.leader()) {
		c.ledger.checkComplete(n.id, n.machine.state())
		n.read(c.ledger)
		if applied := n.raft.AppliedIndex(); n.spec.follows && !c.await(electionTimeout, func() bool { return n.followed.Load() >= applied }) {
			c.journal.failf(misread, "it stops at entry %d of %d on %v", n.followed.Load(), applied, n)
		}
	}
}

// catchUp reports whether every member comes to apply all of a leader's log. It
// keeps writing and taking snapshots meanwhile, as a cluster in use does: an idle
// one would never leave the loop that stalledBySnapshotLoop describes. With the
// wrapper on every node, it must do without those snapshots.
func (c *cluster) catchUp() bool {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline) && !c.ruined(); {
		c.restart(c.nodes...) // the remedy for crashedOnDeleted
		leader := c.leader()
		if leader == nil {
			c.pass(electionTimeout)
			continue
		}
		c.write(leader, 4)
		c.pass(2 * electionTimeout)
		if c.leader() == leader && len(c.behind(leader)) == 0 {
			return true
		}
		if !c.spec.allWrapped() {
			c.snapshot(leader)
		}
	}
	return false
}

// behind returns the members that have not applied all of the leader's log.
func (c *cluster) behind(leader *node) []*node {
	return slices.DeleteFunc(c.members(leader), func(n *node) bool { return n.alive() && n.raft.AppliedIndex() == leader.raft.LastIndex() })
}

// remedyStall finds a member in a known stall, and applies the remedy.
func (c *cluster) remedyStall() bool {
	leader := c.leader()
	if leader == nil {
		return false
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
		switch {
		case stall == stalledByHold:
			leader.must("release its hold", leader.lowtide.Release(holdName))
		case stall != stalledBelowGap:
			n.cut()
			c.restart(n)
		case leader.lowtide != nil:
			leader.must("release its hold", leader.lowtide.Release(holdName))
			leader.must("drop its floors", leader.lowtide.SetRetention(lowtide.Retention{}))
		}
		return true
	}
	return false
}

// describe says where each node stands.
func (c *cluster) describe() (text string) {
	leader := c.leader()
	for _, n := range c.running() {
		text += fmt.Sprintf("\n%v: %v in term %d, applied %d, members %v", n.process, n.raft.State(), n.raft.CurrentTerm(), n.raft.AppliedIndex(), c.members(n))
		if leader != nil && n != leader {
			text += fmt.Sprintf(", %+v", c.evidence(leader, n))
		}
	}
	return text
}
