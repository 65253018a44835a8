package cluster

import (
	"bytes"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

// This file has the means to write a schedule by hand.

// voters describes count voters that keep 10 trailing entries, and take a
// snapshot only when asked.
func voters(count int, kind storeKind) spec {
	s := spec{seed: 1, founders: count, trailingLogs: 10, maxAppendEntries: 4}
	for range count {
		s.nodes = append(s.nodes, nodeSpec{store: kind, snapshots: plainSnapshots(2), parked: true})
	}
	return s
}

// play runs a script, and requires that it ends with just the given failures.
func play(t *testing.T, s spec, script func(*cluster), want ...breach) *journal {
	t.Helper()
	j := simulate(t, s, live(), script)
	require.ElementsMatch(t, want, j.failures(), "%v", j)
	return j
}

// survive runs a script, and requires that nothing worse comes of it than raft can do to a store alone.
func survive(t *testing.T, s spec, script func(*cluster)) *journal {
	t.Helper()
	j := simulate(t, s, live(), func(c *cluster) {
		script(c)
		c.restartAll()
	})
	require.True(t, slices.Contains(survivable, j.outcome()), "%v", j)
	return j
}

// until waits for something that the script counts on.
func (c *cluster) until(what string, done func() bool) {
	c.t.Helper()
	require.True(c.t, c.await(30*time.Second, done), "%vnever true: %s", c.journal, what)
}

// electOnly makes n the leader, and returns before any node has heard so. No other
// leader may be in touch with its majority.
func (c *cluster) electOnly(n *node) {
	c.t.Helper()
	c.network.favour(n.id)
	if c.spec.noPreVote { // the others would keep spending each term on a vote for themselves
		c.setElectionTimeout(without(c.running(), n), time.Minute)
		defer c.setElectionTimeout(without(c.running(), n), electionTimeout)
	}
	require.Same(c.t, n, c.awaitElection(30*time.Second), "%v", c.journal)
	c.network.favour("")
}

func (c *cluster) setElectionTimeout(nodes []*node, timeout time.Duration) {
	for _, n := range nodes {
		config := n.raft.ReloadableConfig()
		config.ElectionTimeout = timeout
		require.NoError(c.t, n.raft.ReloadConfig(config))
	}
}

// elect also waits for the new leader's first entry to commit.
func (c *cluster) elect(n *node) {
	c.t.Helper()
	c.electOnly(n)
	c.commit(n, 0)
}

// commit writes to the leader, and waits until the followers in reach know it.
func (c *cluster) commit(leader *node, count int) {
	c.t.Helper()
	c.write(leader, count)
	c.pass(4 * commitTimeout)
	c.until("the writes commit", func() bool { return leader.raft.AppliedIndex() == leader.raft.LastIndex() })
}

// commitEach commits each write in a batch of its own, which stores the commit index so far.
func (c *cluster) commitEach(leader *node, count int) {
	c.t.Helper()
	for range count {
		c.commit(leader, 1)
	}
}

// compact has n take a snapshot, and waits until no request is under way that was
// made from the log before it.
func (c *cluster) compact(n *node) {
	c.snapshot(n)
	c.pass(rpcTimeout)
}

// strand cuts off a leader with some followers, and gives them count entries that
// will never commit.
func (c *cluster) strand(leader *node, count int, followers ...*node) {
	c.t.Helper()
	last := leader.raft.LastIndex() + uint64(count)
	c.partition(append(followers, leader)...)
	c.write(leader, count)
	for _, n := range append(followers, leader) {
		c.until(n.String()+" has the entries", func() bool { return n.raft.LastIndex() == last })
	}
}

func (c *cluster) awaitInstall(n, from *node) {
	c.t.Helper()
	c.until(n.String()+" has the snapshot", func() bool { return n.newestSnapshot() == from.newestSnapshot() })
}

// hand gives n a request, whatever the state of the network, and waits for the answer.
func (c *cluster) hand(n *node, request any, body []byte) {
	answer := make(chan raft.RPCResponse, 1)
	c.network.listener(n.id).inbox <- raft.RPC{Command: request, Reader: bytes.NewReader(body), RespChan: answer}
	<-answer
}

// offer returns the request with which the leader would send its newest snapshot, and the state.
func (c *cluster) offer(leader *node) (*raft.InstallSnapshotRequest, []byte) {
	list, err := leader.snapshots.List()
	require.NoError(c.t, err)
	meta, source, err := leader.snapshots.Open(list[0].ID)
	require.NoError(c.t, err)
	defer source.Close()
	state, err := io.ReadAll(source)
	require.NoError(c.t, err)
	return &raft.InstallSnapshotRequest{
		RPCHeader: leader.header(), Leader: []byte(leader.id), Term: leader.raft.CurrentTerm(),
		SnapshotVersion: meta.Version, LastLogIndex: meta.Index, LastLogTerm: meta.Term, Size: meta.Size,
		Configuration: raft.EncodeConfiguration(meta.Configuration), ConfigurationIndex: meta.ConfigurationIndex,
	}, state
}

// entries reads an inclusive range of n's log.
func (c *cluster) entries(n *node, from, to uint64) (entries []*raft.Log) {
	c.t.Helper()
	for index := from; index <= to; index++ {
		entry := new(raft.Log)
		require.NoError(c.t, n.store.GetLog(index, entry), "%ventry %d of %v", c.journal, index, n)
		entries = append(entries, entry)
	}
	return entries
}

// awaitAcceptance waits until n has taken entries or a snapshot from its new leader.
func (c *cluster) awaitAcceptance(n, leader *node) {
	c.t.Helper()
	c.until(n.String()+" accepts something", func() bool {
		t := c.network.trafficOn(link{leader.id, n.id})
		return t.installs > 0 || t.accepted > 0
	})
}
