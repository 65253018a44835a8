package cluster

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/hashicorp/raft"
)

// patience is how long a healed cluster has to converge. A leader waits up to ten
// seconds before it tries a follower again, and may then walk back through its
// whole log, one entry a request, more than once.
const patience = 90 * time.Second

// converge heals the cluster, waits for every member to catch up, and checks what they
// then have. If they do not, it records that, and finds out what it takes.
func (c *cluster) converge() {
	c.journal.notef("heal for good")
	c.aiming.Store(false)
	c.healed = true
	c.heal()
	for _, n := range c.running() {
		n.stopTakingSnapshots()
	}
	c.await(longestDelay, func() bool { return c.network.stragglers.Load() == 0 })

	if c.catchUp(false) || c.overcomeStall() {
		c.checkMembers()
	}
}

// overcomeStall tries further snapshots and then restarts, and reports whether either helps.
func (c *cluster) overcomeStall() bool {
	if c.over() {
		return false
	}
	stall, bolts := c.describe(), c.stalledByBolt()
	c.journal.notef("stuck, so the leader takes snapshots:%s", stall)
	helped := c.catchUp(true)
	switch {
	case c.over():
		return false
	case bolts:
		c.journal.failf(boltsOwn, "%s", stall)
	case helped:
		c.journal.failf(stuckUntilSnapshots, "%s", stall)
	default:
		c.journal.failf(stuck, "%s", stall)
	}
	if helped {
		return true
	}
	c.restartAll()
	return c.catchUp(true)
}

// stalledByBolt reports whether a sheltered node is the only one to lack some of the leader's log or
// its members, and has had a snapshot installed or a request rejected at or below its own snapshot.
// Or it leads, and has gone back to an older snapshot than the newest that it keeps and sends.
func (c *cluster) stalledByBolt() bool {
	leader := c.leader()
	if leader == nil {
		return false
	}
	if leader.spec.sheltered && leader.installs.Load() > 1 && leader.raft.AppliedIndex() < leader.newestSnapshot().index {
		return true
	}
	lacking := slices.DeleteFunc(c.behind(leader), func(n *node) bool {
		return !n.spec.sheltered && n.raft.LastIndex() == leader.raft.LastIndex() &&
			n.raft.AppliedIndex() >= leader.raft.CommitIndex() && sameMembers(n, leader)
	})
	if len(lacking) != 1 || !lacking[0].spec.sheltered {
		return false
	}
	n := lacking[0]
	if n.raft.AppliedIndex() == leader.raft.LastIndex() { // so only its members differ
		return n.installs.Load() > 0
	}
	seen := c.network.trafficOn(link{leader.id, n.id})
	rejecting := seen.rejected > 0 || time.Since(seen.lastRejection) < patience/3
	return rejecting && seen.lowestRejected <= n.newestSnapshot().index
}

func (c *cluster) checkMembers() {
	for _, n := range c.members(c.leader()) {
		c.ledger.checkComplete(n.id, n.machine.state())
		n.read(c.ledger)
		applied := n.raft.AppliedIndex()
		if n.spec.follows && !c.await(electionTimeout, func() bool { return n.followed.Load() >= applied }) {
			c.journal.failf(misread, "it stops at entry %d of %d on %v", n.followed.Load(), applied, n)
		}
	}
}

// catchUp reports whether every member comes to apply all of a leader's log. It goes
// on for as long as the cluster gains ground: writes pile up while a follower is away,
// and raft may then send as few as one in each CommitTimeout.
func (c *cluster) catchUp(snapshots bool) bool {
	before, deadline := uint64(math.MaxUint64), time.Now().Add(patience/2)
	for c.restart(c.nodes...); !c.over(); c.restart(c.nodes...) {
		if c.writeAndCompare(snapshots) {
			return !c.over()
		}
		if time.Now().Before(deadline) {
			continue
		}
		after := c.backlog()
		if after >= before {
			break
		}
		before, deadline = after, time.Now().Add(patience/2)
	}
	return false
}

// writeAndCompare reports whether a few more writes reach every member promptly.
func (c *cluster) writeAndCompare(snapshots bool) bool {
	leader := c.leader()
	if leader == nil {
		c.pass(electionTimeout)
		return false
	}
	before := leader.raft.LastIndex()
	c.write(leader, 4)
	c.pass(2 * electionTimeout)
	if c.leader() == leader && leader.raft.LastIndex() > before && len(c.behind(leader)) == 0 {
		return true
	}
	if snapshots {
		c.snapshot(leader)
	}
	return false
}

// backlog is how many of the leader's entries the running members have yet to apply, in all.
func (c *cluster) backlog() (entries uint64) {
	leader := c.leader()
	if leader == nil {
		return math.MaxUint64 - 1
	}
	last := leader.raft.LastIndex()
	for _, n := range c.behind(leader) {
		entries += last - min(last, n.raft.AppliedIndex())
	}
	return entries
}

// behind returns the members that have not applied all of the leader's log, or have other members.
func (c *cluster) behind(leader *node) []*node {
	return slices.DeleteFunc(c.members(leader), func(n *node) bool {
		return n.alive() && n.raft.AppliedIndex() == leader.raft.LastIndex() && sameMembers(n, leader)
	})
}

func sameMembers(a, b *node) bool { return slices.Equal(a.servers(), b.servers()) }

func (p *process) servers() []raft.Server { return p.raft.GetConfiguration().Configuration().Servers }

// describe says where each node stands.
func (c *cluster) describe() (text string) {
	leader := c.leader()
	for _, n := range c.running() {
		_, believed := n.raft.LeaderWithID()
		text += fmt.Sprintf("\n    %v: %v in term %d under %q, last index %d, committed %d, applied %d, members %v, voters %v",
			n.process, n.raft.State(), n.raft.CurrentTerm(), believed,
			n.raft.LastIndex(), n.raft.CommitIndex(), n.raft.AppliedIndex(), c.members(n), c.voters(n))
		if leader != nil && n != leader {
			text += fmt.Sprintf("; %v", c.network.trafficOn(link{leader.id, n.id}))
		}
	}
	return text
}
