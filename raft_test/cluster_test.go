package conformance

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

const trailingLogs = 10

// setup is how a cluster differs from the usual one.
type setup struct {
	size    int
	options lowtide.Options // a Retention that is not zero gets each node's snapshots
	tune    func(*raft.Config)
}

// cluster is real raft on real files. It runs on synctest's clock, which stands
// still while a node works, so a slow disk or a busy machine cannot cause an
// election, and an hour passes in moments.
type cluster struct {
	setup
	t         *testing.T
	logger    hclog.Logger
	nodes     []*node
	committed []string // the state that every FSM must reach
}

// withCluster runs test on a new cluster that has elected a leader.
func withCluster(t *testing.T, s setup, test func(*testing.T, *cluster)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var logs bytes.Buffer
		var logsMu sync.Mutex
		c := &cluster{setup: s, t: t, logger: hclog.New(&hclog.LoggerOptions{Output: &logs, Mutex: &logsMu})}
		defer func() {
			c.stopAll()
			time.Sleep(time.Minute) // lets raft's last timeouts end their goroutines
			if t.Failed() {
				logsMu.Lock()
				defer logsMu.Unlock()
				t.Log(logs.String())
			}
		}()

		for range s.size {
			c.newNode().start()
		}
		require.NoError(t, c.nodes[0].raft.BootstrapCluster(membership(c.nodes...)).Error())
		c.leader()
		test(t, c)
	})
}

func membership(nodes ...*node) raft.Configuration {
	var conf raft.Configuration
	for _, n := range nodes {
		conf.Servers = append(conf.Servers, n.server())
	}
	return conf
}

func (c *cluster) newNode() *node {
	n := &node{cluster: c, id: raft.ServerID(fmt.Sprint("node", len(c.nodes))), dir: c.t.TempDir()}
	c.nodes = append(c.nodes, n)
	return n
}

// join starts a new node and makes it a voter.
func (c *cluster) join() *node {
	n := c.newNode()
	n.start()
	require.NoError(c.t, c.leader().raft.AddVoter(n.id, n.address(), 0, 0).Error())
	return n
}

func (c *cluster) running() []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n.raft == nil })
}

func (c *cluster) stopAll() {
	for _, n := range c.nodes {
		n.stop()
	}
}

func (c *cluster) restartAll() {
	nodes := c.running()
	c.stopAll()
	for _, n := range nodes {
		n.start()
	}
}

// await polls done for up to five minutes of the cluster's time.
func (c *cluster) await(what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); !done(); time.Sleep(100 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

// leader waits for a node that a quorum follows.
func (c *cluster) leader() *node {
	c.t.Helper()
	var leader *node
	c.await("a leader", func() bool {
		return slices.ContainsFunc(c.running(), func(n *node) bool {
			leader = n
			return n.raft.State() == raft.Leader && n.raft.VerifyLeader().Error() == nil
		})
	})
	return leader
}

func (c *cluster) follower() *node {
	leader, nodes := c.leader(), c.running()
	return nodes[slices.IndexFunc(nodes, func(n *node) bool { return n != leader })]
}

// commit has the leader commit count new commands.
func (c *cluster) commit(count int) {
	c.t.Helper()
	leader := c.leader()
	var futures []raft.ApplyFuture
	for range count {
		name := fmt.Sprint("committed-", len(c.committed))
		c.committed = append(c.committed, name)
		futures = append(futures, leader.raft.Apply(command(name), 0))
	}
	for _, f := range futures {
		require.NoError(c.t, f.Error())
	}
}

// depose cuts the leader off and gives it count commands named "stale", which
// reach its log and no other. It returns that node once another leads.
func (c *cluster) depose(count int) *node {
	c.t.Helper()
	c.converge()
	old := c.leader()
	old.isolate()
	var futures []raft.ApplyFuture
	for range count {
		futures = append(futures, old.raft.Apply(command("stale"), 0))
	}
	for _, f := range futures {
		require.ErrorIs(c.t, f.Error(), raft.ErrLeadershipLost)
	}
	require.Equal(c.t, slices.Repeat([]string{"stale"}, count), old.logged()[len(old.logged())-count:])
	require.NotSame(c.t, old, c.leader())
	return old
}

// converge waits until every running node has exactly the committed state.
func (c *cluster) converge() {
	c.t.Helper()
	for _, n := range c.running() {
		c.await(string(n.id)+" to catch up", func() bool { return len(n.fsm.view().state) >= len(c.committed) })
		require.Equal(c.t, c.committed, n.fsm.view().state, n.id)
	}
	synctest.Wait() // a node compacts its log after its FSM has restored a snapshot
}
