package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

const keepFor = 20 * time.Second

// keeping describes three voters that keep what their followers need for so long.
func keeping(d time.Duration) spec {
	s := wrapped(3)
	s.likeTCP = true
	for i := range s.nodes {
		s.nodes[i].options.Retention = lowtide.Retention{KeepForFollowers: d, CheckInterval: time.Second}
	}
	return s
}

// churn has the leader write twice TrailingLogs and take a snapshot, about once a second.
func (c *cluster) churn(leader *node, d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		c.commit(leader, 2*int(c.spec.trailingLogs))
		c.snapshot(leader)
	}
}

func (c *cluster) requireKeptFor(leader, follower *node) {
	c.t.Helper()
	stats := leader.lowtide.Stats()
	require.Equal(c.t, `follower "`+follower.String()+`"`, stats.KeptBy, "%v", c.journal)
	require.Less(c.t, stats.FirstIndex, stats.RequestedMark)
}

func (c *cluster) requireNothingKept(leader *node) {
	c.t.Helper()
	stats := leader.lowtide.Stats()
	require.Empty(c.t, stats.KeptBy, "%v", c.journal)
	require.Equal(c.t, stats.RequestedMark, stats.FirstIndex)
}

// slowFollower has C come back after longer than anything is kept for it, and then
// keeps the leader busy. It reports whether C ever came near the end of the log.
func slowFollower(t *testing.T, s spec, restoreTime time.Duration) (installs int, caughtUp bool) {
	s.nodes[2].restoreTime = restoreTime
	j := play(t, s, func(c *cluster) {
		a, slow := c.lead(), c.nodes[2]
		slow.cut()
		c.churn(a, keepFor+5*time.Second)
		c.restart(slow)
		for end := time.Now().Add(4*restoreTime + keepFor); time.Now().Before(end); {
			c.churn(a, time.Second)
			caughtUp = caughtUp || slow.raft.AppliedIndex() == a.raft.AppliedIndex()
		}
		c.requireNothingKept(a)
	})
	return j.counted(installed), caughtUp
}

func TestSlowFollowerNeedsOneSnapshotWithKeepForFollowers(t *testing.T) {
	// A restore may take longer than KeepForFollowers, as long as heartbeats are answered.
	for _, restoreTime := range []time.Duration{5 * time.Second, keepFor + 5*time.Second} {
		installs, caughtUp := slowFollower(t, keeping(keepFor), restoreTime)
		require.True(t, caughtUp)
		require.Equal(t, 1, installs)
	}
}

func TestSnapshotKeepsWhatFollowsItBeforeAnyHeartbeatIsAnswered(t *testing.T) {
	s := keeping(keepFor)
	s.nodes[2].restoreTime = forever
	play(t, s, func(c *cluster) {
		a, back := c.lead(), c.nodes[2]
		c.partition(back)
		c.churn(a, keepFor+5*time.Second)
		c.network.heal()
		c.network.sever(link{back.id, a.id})
		c.churn(a, keepFor*3/4)
		c.requireKeptFor(a, back)
	})
}

func TestSlowFollowerNeverCatchesUpWithoutKeepForFollowers(t *testing.T) {
	installs, caughtUp := slowFollower(t, keeping(0), 5*time.Second)
	t.Log(installs, "snapshots")
	require.False(t, caughtUp)
	require.Greater(t, installs, 4)
}

func TestFollowerThatReturnsInTimeNeedsNoSnapshot(t *testing.T) {
	j := play(t, keeping(keepFor), func(c *cluster) {
		a, away := c.lead(), c.nodes[2]
		away.cut()
		c.churn(a, keepFor/4)
		c.requireKeptFor(a, away)
		c.converge()
		c.pass(2 * time.Second)
		c.requireNothingKept(a)
	})
	require.Zero(t, j.counted(installed), "%v", j)
}

func TestMemberThatIsGoneKeepsNothingPastItsTime(t *testing.T) {
	for name, leave := range map[string]func(*node){
		"without power": func(n *node) { n.cut() },
		// It goes on answering heartbeats, which must not count.
		"with a hung disk": func(n *node) { n.afflict(forever, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, keeping(keepFor), func(c *cluster) {
				a, gone := c.lead(), c.nodes[2]
				leave(gone)
				c.churn(a, keepFor-3*time.Second)
				c.requireKeptFor(a, gone)
				c.pass(5 * time.Second) // with no call on the store
				c.requireNothingKept(a)
			})
		})
	}
}

func TestMemberThatGoesInMidSnapshotKeepsNothingPastItsTime(t *testing.T) {
	s := keeping(keepFor)
	s.nodes[2].restoreTime = forever
	play(t, s, func(c *cluster) {
		a, gone := c.lead(), c.nodes[2]
		c.partition(gone)
		c.churn(a, keepFor+5*time.Second)
		c.network.heal()
		c.churn(a, 2*keepFor)
		c.requireKeptFor(a, gone)
		c.partition(gone)
		c.pass(keepFor + 2*time.Second)
		c.requireNothingKept(a)
	})
}

func TestRemovedMemberKeepsNothing(t *testing.T) {
	play(t, keeping(forever), func(c *cluster) {
		a, gone := c.lead(), c.nodes[2]
		gone.cut()
		c.churn(a, 3*time.Second)
		c.requireKeptFor(a, gone)
		c.remove(a, gone)
		c.pass(2 * time.Second)
		c.requireNothingKept(a)
	})
}

func TestCeilingOverrulesAFollower(t *testing.T) {
	s := keeping(forever)
	s.nodes[0].options.Retention.MaxAge = keepFor
	play(t, s, func(c *cluster) {
		a, gone := c.lead(), c.nodes[2]
		gone.cut()
		c.churn(a, keepFor/2)
		older := a.raft.LastIndex()
		first, _ := a.bounds()
		require.LessOrEqual(t, first, gone.raft.LastIndex())

		c.churn(a, keepFor+2*time.Second)
		first, _ = a.bounds()
		require.Greater(t, first, older)
		c.requireKeptFor(a, gone) // as far as the ceiling allows
		c.converge()
	})
}

func TestNewLeaderKeepsWhatItHasUntilItHasHeardFromEachMember(t *testing.T) {
	for _, returns := range []bool{true, false} {
		j := play(t, keeping(keepFor), func(c *cluster) {
			a, b, away := c.lead(), c.nodes[1], c.nodes[2]
			away.cut()
			c.commit(a, 50)
			a.cut()
			c.restart(a)
			c.elect(b)
			c.churn(b, keepFor/4)
			c.requireKeptFor(b, away)
			if returns {
				c.converge()
			} else {
				c.pass(keepFor * 3 / 4)
			}
			c.pass(2 * time.Second)
			c.requireNothingKept(b)
		})
		require.Zero(t, j.counted(installed), "%v", j)
	}
}
