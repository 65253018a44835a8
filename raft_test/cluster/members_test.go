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
