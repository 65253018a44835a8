package cluster

import (
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

// Raft adopts a change of members even if it fails to store the entry.
func TestLeaderForgetsAChangeOfMembersThatItCouldNotStore(t *testing.T) {
	everyObstacle(t, 3, func(t *testing.T, s spec, obstruct obstacle) {
		play(t, s, func(c *cluster) {
			a := c.lead()
			remove := obstruct(a)
			large := raft.ServerAddress(strings.Repeat("x", 100<<10)) // no segment has room for it
			require.Error(c.t, a.outcome(a.raft.AddNonvoter("D", large, 0, 0)))
			remove()
			c.converge()
			require.Len(c.t, a.servers(), 3)
		})
	})
}

// Without the wrapper, two such changes leave A the only voter that it knows of.
func TestWritesOfALeaderWithMembersThatItNeverStoredAreCountedApart(t *testing.T) {
	s := voters(3, onLowtide)
	s.nodes[0].failsAbove = true
	play(t, s, func(c *cluster) {
		a, b := c.lead(), c.nodes[1]
		failToRemove := func(n *node) {
			a.suffer(failingAppends, forever)
			require.Error(c.t, a.outcome(a.raft.RemoveServer(n.id, 0, 0)))
			c.disarm()
		}
		failToRemove(c.nodes[2])
		c.elect(a)
		failToRemove(b)
		c.partition(a)
		c.network.favour(a.id)
		c.until("A elects itself", func() bool { return a.raft.State() == raft.Leader })
		c.commit(a, 1)
		a.cut()
		c.elect(b)
		c.commit(b, 1)
	}, divergedByMembers)
}
