package cluster

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

const stallTimeout = 5 * time.Second // the default

// everyWay runs a test on voters that give way, with and without each of overlap and pre-vote.
func everyWay(t *testing.T, count int, test func(*testing.T, spec)) {
	for _, noOverlap := range []bool{false, true} {
		for _, noPreVote := range []bool{false, true} {
			if testing.Short() && (noOverlap || noPreVote) {
				continue
			}
			s := wrapped(count)
			s.likeTCP, s.noPreVote = true, noPreVote
			for i := range s.nodes {
				s.nodes[i].wrapper = &lowtide.TransportOptions{NoOverlap: noOverlap}
			}
			t.Run(fmt.Sprintf("%d voters, overlap %t, pre-vote %t", count, !noOverlap, !noPreVote), func(t *testing.T) { test(t, s) })
		}
	}
}

// load sends a write to whichever node leads at each tick, for so long or until done.
// It returns how many were acknowledged, and how many nodes were elected.
func (c *cluster) load(d, tick time.Duration, done func() bool) (writes, elections int) {
	writes, elections = c.journal.counted(acknowledged), c.journal.counted(elected)
	for end := time.Now().Add(d); time.Now().Before(end) && (done == nil || !done()); c.pass(tick) {
		if leader := c.leader(); leader != nil {
			c.write(leader, 1)
		}
	}
	return c.journal.counted(acknowledged) - writes, c.journal.counted(elected) - elections
}

// failover hangs the leader's disk, and returns how long it is until a write commits.
func (c *cluster) failover(leader *node, limit time.Duration) time.Duration {
	leader.afflict(forever, nil)
	start, before := time.Now(), c.journal.counted(acknowledged)
	c.load(limit, 50*time.Millisecond, func() bool { return c.journal.counted(acknowledged) > before })
	return time.Since(start)
}

func TestAnotherNodeCommitsSoonAfterTheLeadersDiskHangs(t *testing.T) {
	var times []time.Duration
	for _, count := range []int{3, 5} {
		everyWay(t, count, func(t *testing.T, s spec) {
			play(t, s, func(c *cluster) {
				a := c.lead()
				took := c.failover(a, time.Minute)
				times = append(times, took)
				require.Greater(c.t, took, stallTimeout, "%v", c.journal)
				require.Less(c.t, took, stallTimeout+2*electionTimeout, "%v", c.journal)
				require.GreaterOrEqual(c.t, a.lowtide.Stats().WriteInProgress, stallTimeout)

				_, elections := c.load(10*time.Second, time.Second, nil)
				require.Zero(c.t, elections, "the hung node disturbs its successor\n%v", c.journal)
				c.converge()
			})
		})
	}
	slices.Sort(times)
	t.Log("from the hang to the next commit:", times)
}

// It has not seen any follower store an entry yet, so their disks may be no better.
func TestLeaderWhoseDiskHangsAsItIsElectedGivesWayLater(t *testing.T) {
	everyWay(t, 3, func(t *testing.T, s spec) {
		play(t, s, func(c *cluster) {
			a := c.nodes[0]
			a.afflict(forever, nil)
			c.electOnly(a)
			require.Less(c.t, c.failover(a, time.Minute), 4*stallTimeout+2*electionTimeout, "%v", c.journal)
		})
	})
}

func TestLeaderWithAHungDiskStaysIfItIsToldTo(t *testing.T) {
	s := wrapped(3)
	s.likeTCP = true
	play(t, s, func(c *cluster) {
		a := c.lead()
		require.GreaterOrEqual(c.t, c.failover(a, 30*time.Second), 30*time.Second)
		require.Same(c.t, a, c.leader())
	})
}

func TestLeaderDoesNotGiveWayIfTheOthersCannotElectAnyone(t *testing.T) {
	for _, count := range []int{2, 3} {
		everyWay(t, count, func(t *testing.T, s spec) {
			play(t, s, func(c *cluster) {
				a := c.lead()
				term := a.raft.CurrentTerm()
				for _, n := range c.nodes[2:] {
					n.cut()
				}
				a.afflict(forever, nil)
				c.load(5*stallTimeout, time.Second, nil)
				a.cure()
				c.commit(a, 1)
				require.Same(c.t, a, c.leader(), "%v", c.journal)
				require.Equal(c.t, term, c.nodes[1].raft.CurrentTerm(), "%v", c.journal)
			})
		})
	}
}

// Raft may need more than one election each time that a leader gives way, since a rival
// candidate with a later term deposes the winner.
func TestSlowDisksCauseNoStormOfElections(t *testing.T) {
	for _, test := range []struct {
		slowNodes   int
		flush       time.Duration
		mostGiveWay int
	}{
		{1, stallTimeout * 9 / 10, 0},
		{1, stallTimeout * 3 / 2, 1},
		{3, stallTimeout * 9 / 10, 0},
		// Without overlap, the first leader has not yet seen that the others are slow too.
		{3, stallTimeout * 3 / 2, 1},
		// Beyond that, each node may take such a flush for a hang, but only once.
		{3, stallTimeout * 5, 4},
	} {
		t.Run(fmt.Sprintf("%d with flushes of %v", test.slowNodes, test.flush), func(t *testing.T) {
			everyWay(t, 3, func(t *testing.T, s spec) {
				play(t, s, func(c *cluster) {
					c.lead()
					for _, n := range c.nodes[:test.slowNodes] {
						n.afflict(test.flush, nil)
					}
					_, elections := c.load(16*test.flush, test.flush/4, nil)
					require.LessOrEqual(c.t, elections, 3*c.journal.counted(urged), "%v", c.journal)
					writes, elections := c.load(8*test.flush, test.flush/4, nil)
					require.Zero(c.t, elections, "the cluster has not settled\n%v", c.journal)
					require.NotZero(c.t, writes, "%v", c.journal)
					require.LessOrEqual(c.t, c.journal.counted(urged), test.mostGiveWay, "%v", c.journal)
				})
			})
		})
	}
}
