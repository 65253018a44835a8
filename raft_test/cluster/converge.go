package cluster

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// patience is how long a healed cluster has to converge. A leader waits up to ten
// seconds before it tries a follower again, and may then walk back through its
// whole log, one entry a request, more than once.
const patience = 90 * time.Second

// converge heals the cluster, waits for every member to catch up, and checks what
// they then have. A stall is explained only if its remedy leads to convergence. With
// the wrapper on every node, none is.
func (c *cluster) converge() {
	c.journal.notef("heal for good")
	c.heal()
	for remedies := 0; !c.catchUp() && (remedies == 0 || !c.workOffBacklog()); remedies++ {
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

// workOffBacklog is catchUp for as long as that gains ground. Writes pile up during a
// stall, and raft may then send as few as one in each CommitTimeout.
func (c *cluster) workOffBacklog() bool {
	for before := c.backlog(); !c.catchUp(); {
		after := c.backlog()
		if after >= before {
			return false
		}
		before = after
	}
	return true
}

// backlog is how many of the leader's entries the running members have yet to apply, in all.
func (c *cluster) backlog() (entries uint64) {
	leader := c.leader()
	if leader == nil {
		return math.MaxUint64
	}
	for _, n := range c.behind(leader) {
		if last := leader.raft.LastIndex(); n.alive() {
			entries += last - min(last, n.raft.AppliedIndex())
		}
	}
	return entries
}

// behind returns the members that have not applied all of the leader's log.
func (c *cluster) behind(leader *node) []*node {
	return slices.DeleteFunc(c.members(leader), func(n *node) bool { return n.alive() && n.raft.AppliedIndex() == leader.raft.LastIndex() })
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
