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
		j := failReadsOfADeposedLeader(t, voters(3, onLowtide), limit)
		require.Equal(t, fineOutcome, j.outcome(), "%v", j)
		require.Equal(t, stops, j.counted(stopped), "%v", j)
	}
}

func TestFollowerWithTheWrapperReportsFailedReadsAndGoesOn(t *testing.T) {
	j := failReadsOfADeposedLeader(t, wrapped(3), time.Minute)
	require.Equal(t, fineOutcome, j.outcome(), "%v", j)
	require.NotZero(t, j.counted(failedRead), "%v", j)
	require.Zero(t, j.counted(stopped), "%v", j)
}

func TestFailedReadsBesideASeparateStableStoreAreCountedApart(t *testing.T) {
	s := voters(3, onLowtide)
	s.nodes[0].separateStable = true
	j := failReadsOfADeposedLeader(t, s, time.Minute)
	require.Equal(t, misreadOutcome, j.outcome(), "%v", j)
}

func TestProgramsOwnFailedReadIsOnlyAnError(t *testing.T) {
	s := voters(3, onLowtide)
	for i := range s.nodes {
		s.nodes[i].unmapped = true
	}
	play(t, s, func(c *cluster) {
		a, b, other := c.lead(), c.nodes[1], c.nodes[2]
		fails := func(n *node) (took time.Duration) {
			start := time.Now()
			n.suffer(unreadableDisk, forever)
			defer c.disarm()
			require.ErrorIs(c.t, n.store.GetLog(2, new(raft.Log)), simdisk.ErrIO)
			return time.Since(start)
		}
		require.Zero(c.t, fails(a), "on a leader")
		require.Zero(c.t, fails(b), "on a follower")
		b.cut()
		c.restart(b)
		require.Zero(c.t, fails(b), "on one that has restarted")

		c.partition(a)
		c.electOnly(b)
		require.NotZero(c.t, fails(other), "on one that has voted, and awaits its leader's first entry")
		c.converge()
	})
}

// C appends entries of A's term, so its log still lags the term when its program's read fails.
func TestProgramsOwnFailedReadIsOnlyAnErrorOnAFollowerThatCatchesUp(t *testing.T) {
	s := voters(3, onLowtide)
	s.maxAppendEntries, s.nodes[2].unmapped, s.nodes[2].logCache = 1, true, 512 // raft's reads end at the cache
	play(t, s, func(c *cluster) {
		a, b, behind := c.lead(), c.nodes[1], c.nodes[2]
		before := a.raft.LastIndex()
		c.partition(behind)
		c.commit(a, 100)
		a.cut()
		c.restart(a)
		c.elect(b)
		c.network.heal()
		c.until("C catches up", func() bool { return behind.raft.LastIndex() > before })
		behind.suffer(unreadableDisk, forever)
		require.ErrorIs(c.t, behind.store.GetLog(2, new(raft.Log)), simdisk.ErrIO)
		require.Less(c.t, behind.raft.LastIndex(), b.raft.LastIndex())
		c.converge()
	})
}
