package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A follower reports a failed read as a mismatch. Its leader backs off to entries that match, and once
// those can be read, the follower takes the leader's commit index for its own uncommitted ones.
func TestFailedReadsSplitAStoreAloneAndNotOneWithTheWrapper(t *testing.T) {
	for want, s := range map[*outcome]spec{misreadOutcome: voters(3, onLowtide), fineOutcome: wrapped(3)} {
		s.maxAppendEntries, s.nodes[0].unmapped = 1, true
		j := simulate(t, s, live(), func(c *cluster) {
			a, b := c.nodes[0], c.nodes[1]
			c.elect(a)
			c.commit(a, 30)
			c.strand(a, 3)
			c.elect(b)
			c.commit(b, 10)
			a.suffer(unreadableDisk, forever)
			c.network.heal()
			for end := time.Now().Add(time.Minute); time.Now().Before(end) && a.alive(); c.pass(minLatency) {
				if c.network.trafficOn(link{b.id, a.id}).rejected > 1 {
					break
				}
			}
			c.converge()
		})
		require.Equal(t, want, j.outcome(), "%v", j)
	}
}
