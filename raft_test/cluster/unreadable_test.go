package cluster

import (
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// A follower reports a failed read as a mismatch. Its leader backs off to entries that match, and once
// those can be read, the follower takes the leader's commit index for its own uncommitted ones.
// So A's reads fail until B has backed off, or for at most limit.
func failReadsOfADeposedLeader(t *testing.T, s spec, limit time.Duration) *journal {
	s.maxAppendEntries, s.nodes[0].unmapped = 1, true
	return simulate(t, s, live(), func(c *cluster) {
		a, b := c.nodes[0], c.nodes[1]
		c.elect(a)
		c.commit(a, 30)
		c.strand(a, 3)
		c.elect(b)
		c.commit(b, 10)
		a.suffer(unreadableDisk, forever)
		c.network.heal()
		c.until("A hears of B", func() bool { return a.raft.CurrentTerm() == b.raft.CurrentTerm() })
		for end := time.Now().Add(limit); time.Now().Before(end) && a.alive(); c.pass(minLatency) {
			if c.network.trafficOn(link{b.id, a.id}).rejected > 1 {
				break
			}
		}
		c.converge()
	})
}

func TestFollowerWithUncommittedEntriesWaitsOutFailedReadsOrStops(t *testing.T) {
	for limit, stops := range map[time.Duration]int{5 * time.Second: 0, time.Minute: 1} {
		for _, separateStable := range []bool{false, true} {
			s := voters(3, onLowtide)
			s.nodes[0].separateStable = separateStable
			j := failReadsOfADeposedLeader(t, s, limit)
			require.Equal(t, fineOutcome, j.outcome(), "%v", j)
			require.Equal(t, stops, j.counted(stopped), "%v", j)
		}
	}
}

func TestFollowerWithTheWrapperReportsFailedReadsAndGoesOn(t *testing.T) {
	j := failReadsOfADeposedLeader(t, wrapped(3), time.Minute)
	require.Equal(t, fineOutcome, j.outcome(), "%v", j)
	require.NotZero(t, j.counted(failedRead), "%v", j)
	require.Zero(t, j.counted(stopped), "%v", j)
}

func TestProgramsOwnFailedReadIsAnErrorAtOnce(t *testing.T) {
	s := voters(3, onLowtide)
	for i := range s.nodes {
		s.nodes[i].unmapped = true
	}
	play(t, s, func(c *cluster) {
		a, b, other := c.lead(), c.nodes[1], c.nodes[2]
		fails := func(n *node, where string) {
			start := time.Now()
			n.suffer(unreadableDisk, forever)
			defer c.disarm()
			require.ErrorIs(c.t, n.store.GetLog(2, new(raft.Log)), simdisk.ErrIO, where)
			require.Zero(c.t, time.Since(start), where)
		}
		fails(a, "on a leader")
		fails(b, "on a follower")
		b.cut()
		c.restart(b)
		fails(b, "on one that has restarted")

		c.partition(a)
		c.electOnly(b)
		fails(other, "on one that has voted, and awaits its leader's first entry")
		c.converge()
	})
}
