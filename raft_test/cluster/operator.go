package cluster

import (
	"bytes"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

// This file is what an operator does to a cluster. Restore and RecoverCluster go
// around consensus, and can make state machines differ on any store. They are used
// here in the ways that cannot, so that the checks need no exceptions.

// join asks the leader to add n, or to promote it. It does not wait for the answer.
func (c *cluster) join(leader, n *node, suffrage raft.ServerSuffrage) {
	add, outcome := leader.raft.AddVoter, joined
	if suffrage == raft.Nonvoter {
		add, outcome = leader.raft.AddNonvoter, addedNonvoter
	} else if len(c.voters(leader)) == 1 {
		outcome = grewFromOne
	}
	c.change(leader, n, outcome, func() raft.Future { return add(n.id, raft.ServerAddress(n.id), 0, time.Second) })
}

// agreeOnMembers reports whether no change is under way, and every voter has the
// leader's configuration.
func (c *cluster) agreeOnMembers(leader *node) bool {
	return c.changes.Load() == 0 && !slices.ContainsFunc(c.voters(leader), func(n *node) bool { return !sameMembers(n, leader) })
}

// admit makes n a voter. A voter whose own idea of the members is out of date may
// refuse its vote to all of them, which a cluster of one or two cannot get over. So
// there it first has to catch up as a non-voter.
func (c *cluster) admit(leader, n *node) {
	if len(c.voters(leader)) < 3 {
		c.join(leader, n, raft.Nonvoter)
		if !c.await(electionTimeout, func() bool {
			return slices.Contains(c.members(leader), n) && n.raft.AppliedIndex() == leader.raft.LastIndex()
		}) {
			return
		}
	}
	c.join(leader, n, raft.Voter)
}

// remove asks the leader to remove n, which runs on and may join again.
func (c *cluster) remove(leader, n *node) { c.takeVote(leader, n, removed, leader.raft.RemoveServer) }

// demote asks the leader to make n a non-voter.
func (c *cluster) demote(leader, n *node) {
	c.takeVote(leader, n, addedNonvoter, leader.raft.DemoteVoter)
}

func (c *cluster) takeVote(leader, n *node, outcome event, take func(raft.ServerID, uint64, time.Duration) raft.IndexFuture) {
	if voters := c.voters(leader); len(voters) == 2 && slices.Contains(voters, n) {
		outcome = shrankToOne
	}
	c.change(leader, n, outcome, func() raft.Future { return take(n.id, 0, time.Second) })
}

// transfer asks the leader to hand over to n.
func (c *cluster) transfer(leader, n *node) {
	r := leader.raft
	c.change(leader, n, transferred, func() raft.Future { return r.LeadershipTransferToServer(n.id, raft.ServerAddress(n.id)) })
}

// overthrow has n stand for election, as when the request of an abandoned transfer arrives late.
// Until the network heals, all that the leader can hear of it is n's heartbeats.
func (c *cluster) overthrow(leader, n *node) {
	c.journal.notef("  %v is told to stand, and %v reaches nobody", n, leader)
	for _, other := range without(c.nodes, leader) {
		c.network.sever(link{leader.id, other.id})
	}
	c.network.passOnlyHeartbeats(link{n.id, leader.id})
	c.pass(2 * maxLatency) // for the answers that are on their way
	rpc := raft.RPC{Command: &raft.TimeoutNowRequest{RPCHeader: leader.header()}, RespChan: make(chan raft.RPCResponse, 1)}
	select {
	case c.network.listener(n.id).inbox <- rpc:
	case <-time.After(rpcTimeout):
	}
}

func (n *node) header() raft.RPCHeader {
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte(n.id), Addr: []byte(n.id)}
}

func (c *cluster) change(leader, n *node, outcome event, call func() raft.Future) {
	c.journal.notef("  %v asks for %v to be among the %s", leader, n, outcome)
	p := leader.process
	c.changes.Add(1)
	c.clients.Go(func() {
		defer c.changes.Add(-1)
		if p.alive() && p.outcome(call()) == nil && p.alive() {
			c.journal.count(outcome)
			c.journal.notef("  %v is among the %s", n, outcome)
		}
	})
}

// restore calls raft's Restore with the leader's state and one write more, which
// is in no log: a node that misses the restore then differs from the rest.
//
// The leader takes on the state before anyone agrees, so it must not be deposed
// meanwhile. The cluster is left alone first, until it has a leader that commits.
// A minority may still be down or cut off.
func (c *cluster) restore() {
	defer c.aiming.Store(c.aiming.Swap(false))
	c.disarm()
	c.pass(3 * electionTimeout)
	leader := c.leader()
	if leader == nil || !c.commits(leader) {
		return
	}
	c.restoreOn(leader)
}

func (c *cluster) restoreOn(leader *node) {
	backup := append(leader.machine.state(), record{Write: c.ledger.newWrite()}).encode()
	meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Index: c.rng.Uint64N(2 * leader.raft.LastIndex()), Size: int64(len(backup))}
	leader.must("restore a snapshot", leader.raft.Restore(meta, bytes.NewReader(backup), 0))
	c.journal.count(restored)
	c.journal.notef("  after Restore, %v", leader.process)
}

// commits reports whether the leader commits an entry promptly, and has applied
// all before it.
func (c *cluster) commits(leader *node) bool {
	p, done := leader.process, make(chan struct{})
	c.request(p, func() raft.Future { return p.raft.Barrier(time.Second) }, func() { close(done) })
	return c.await(electionTimeout, func() bool { return closed(done) })
}

// recoverCluster cuts all power, and calls raft's RecoverCluster on the nodes
// with the most recent log, which has every committed entry. It applies that log
// to its end, so the other nodes must start again empty. They are asked to join.
func (c *cluster) recoverCluster() {
	c.restart(c.nodes...) // or it would hide a node that cannot start
	if c.over() {
		return
	}
	for _, n := range c.nodes {
		n.cut()
	}
	// No message of the old cluster may reach the new one.
	c.network.dropStragglers()
	c.pass(rpcTimeout)
	c.network.heal()

	var best position
	var survivors []*node
	for _, n := range c.nodes {
		c.reboot(n)
		c.open(n)
		last, err := n.lastEntry()
		n.must("read its last entry", err)
		if last.after(best) {
			best, survivors = last, nil
		}
		if last == best {
			survivors = append(survivors, n)
		}
	}
	c.journal.count(recovered)
	c.journal.notef("  %v are recovered at %+v", survivors, best)
	for _, n := range survivors {
		n.must("recover", raft.RecoverCluster(n.config, n.machine, n.logs, n.stable, n.snapshots, n.transport, membership(survivors)))
		n.cut()
	}
	newcomers := without(c.nodes, survivors...)
	for _, n := range newcomers {
		n.cut()
		<-n.halted
		c.replace(n)
		require.NoError(c.t, n.run(), "%v%v cannot start", c.journal, n)
	}
	c.restart(survivors...)

	for _, n := range newcomers {
		if c.awaitLeader() {
			c.admit(c.leader(), n)
			c.pass(commitTimeout)
		}
	}
}
