package cluster

import (
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// Each of these scripts leads to the moment at which one invariant of
// internal/replication/overlap.go matters. Most cut the power there.
// TestEveryHoldBackIsNeeded shows that each fails without its invariant.

const forever = time.Hour

// wrapped describes voters that all have the wrapper, and never give way.
func wrapped(count int) spec {
	s := voters(count, onLowtide)
	s.cutsLoseAll = true
	for i := range s.nodes {
		s.nodes[i].wrapper = &lowtide.TransportOptions{StallTimeout: -1}
	}
	return s
}

// lead elects the first node, and has it replicate for long enough to overlap.
func (c *cluster) lead() *node {
	c.t.Helper()
	a := c.nodes[0]
	c.elect(a)
	c.commit(a, 5)
	return a
}

// loseTheLeadersWrite has A write with B as its only follower in reach, and then cuts A's
// power. A and C go on without B, so the write survives only if A's disk had it.
func loseTheLeadersWrite(c *cluster) {
	a, b, other := c.nodes[0], c.nodes[1], c.nodes[2]
	c.partition(other)
	c.write(a, 1)
	c.pass(electionTimeout / 2)
	c.partition(b)
	a.cut()
	c.restart(a)
	c.elect(a)
	c.converge()
}

func TestCommitTakesOneFlushWithTheWrapperAndTwoWithout(t *testing.T) {
	const flush = 300 * time.Millisecond
	for flushes, options := range map[time.Duration]*lowtide.TransportOptions{1: {}, 2: {NoOverlap: true}} {
		s := wrapped(3)
		for i := range s.nodes {
			s.nodes[i].wrapper, s.nodes[i].flushTime = options, flush
		}
		play(t, s, func(c *cluster) {
			a, start := c.lead(), time.Now()
			require.NoError(c.t, a.raft.Barrier(0).Error())
			require.Equal(c.t, flushes*flush, time.Since(start).Truncate(flush))
		})
	}
}

func TestOnlyVoterFlushesBeforeItCommits(t *testing.T) {
	s := wrapped(2)
	s.nodes[1].suffrage = raft.Nonvoter
	play(t, s, func(c *cluster) {
		a := c.lead()
		a.afflict(forever, nil)
		c.write(a, 1)
		c.pass(electionTimeout)
		a.cut()
		c.converge()
	})
}

// The store outlives its raft here, and the next raft is given the bare transport.
func TestRaftWithoutTheWrapperFlushesFirstThoughAnEarlierOneHadIt(t *testing.T) {
	play(t, wrapped(3), func(c *cluster) {
		a := c.lead()
		require.NoError(c.t, a.raft.Shutdown().Error())
		a.machine, a.transport = a.newMachine(), c.network.listen(a.process, false)
		a.spec.wrapper, a.process.spec.wrapper = nil, nil
		require.NoError(c.t, a.run())
		c.lead()
		a.afflict(forever, nil)
		loseTheLeadersWrite(c)
	})
}

// Once A is the only voter, raft commits all that it believes A to have.
func TestLeaderFlushesBeforeItBecomesTheOnlyVoter(t *testing.T) {
	play(t, wrapped(2), func(c *cluster) {
		a, b := c.lead(), c.nodes[1]
		c.partition(b)
		a.afflict(forever, nil)
		c.write(a, 1)
		c.pass(minLatency)
		c.remove(a, b)
		c.pass(electionTimeout / 2)
		a.cut()
		c.converge()
	})
}

func TestFollowersAnswerWaitsForTheLeadersFlush(t *testing.T) {
	play(t, wrapped(3), func(c *cluster) {
		c.lead().afflict(forever, nil)
		loseTheLeadersWrite(c)
	})
}

// The flush fails after the follower has answered.
func TestFailedFlushCommitsNothing(t *testing.T) {
	play(t, wrapped(3), func(c *cluster) {
		c.lead().afflict(5*maxLatency, simdisk.ErrIO)
		loseTheLeadersWrite(c)
	})
}

func TestLeaderWhoseFlushFailedStepsDownThoughNothingMoreIsWritten(t *testing.T) {
	play(t, wrapped(3), func(c *cluster) {
		a := c.lead()
		a.afflict(5*maxLatency, simdisk.ErrIO)
		c.write(a, 1)
		c.until("another node leads", func() bool { return c.leader() != nil && c.leader() != a })
		c.converge()
	})
}

// B is elected with an entry that A has not flushed. Until B has flushed the first entry
// of its own term, it asks A only about that one, and raft answers without a StoreLogs.
//
// No write depends on this answer, since B commits nothing before an entry of its own
// term, which A has to store. So the test checks the answer itself.
func TestDeposedLeaderVouchesOnlyForWhatItHasFlushed(t *testing.T) {
	play(t, wrapped(3), func(c *cluster) {
		a, b := c.lead(), c.nodes[1]
		a.afflict(forever, nil)
		c.write(a, 1)
		c.pass(5 * maxLatency)
		b.afflict(forever, nil)
		c.partition(a)
		c.electOnly(b)
		c.network.heal()
		c.pass(electionTimeout)

		vouched := c.network.trafficOn(link{b.id, a.id}).accepted
		a.cut()
		c.restart(a)
		if _, last := a.bounds(); last < vouched {
			c.journal.failf(unflushed, "A told B that it has entry %d", vouched)
		}
		c.converge()
	})
}

// Raft takes an answer as proof that it leads at that moment, however long it was held.
func TestHeldAnswersDoNotConfirmALeaderThatHasBeenCutOff(t *testing.T) {
	play(t, wrapped(3), func(c *cluster) {
		const flush = electionTimeout * 95 / 100
		a := c.lead()
		a.afflict(flush, nil)
		for range 2 {
			c.write(a, 1)
			c.pass(5 * maxLatency)
		}
		c.partition(a)
		c.pass(flush * 2 / 3)
		if a.raft.VerifyLeader().Error() == nil {
			c.journal.failf(deluded, "A still takes itself for the leader")
		}
		c.converge()
	})
}
