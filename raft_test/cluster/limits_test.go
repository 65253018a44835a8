package cluster

import (
	"iter"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// These scripts lead to faults of raft's that a monotonic store does not prevent. alone_test.go
// plays them on the store alone, and mends_test.go with the transport wrapper.

func TestHoldAtOneKeepsTheSnapshotFromADeposedLeaderAndHoldAtTwoDoesNot(t *testing.T) {
	for holdAt, want := range map[uint64][]breach{1: {stuck}, 2: nil} {
		s := voters(3, onLowtide)
		s.nodes[1].holdAt = holdAt
		play(t, s, deposeAfterASnapshot, want...)
	}
}

// Raft wipes a follower's log after a snapshot, but remembers where it ended. Here
// the leader needs that follower to commit, so no later snapshot passes that end.
func longerLogThanTheSnapshot(c *cluster) {
	a, b, other := c.nodes[0], c.nodes[1], c.nodes[2]
	c.elect(a)
	c.commit(a, 5)
	c.strand(a, 60)
	c.elect(b)
	c.commit(b, 30)
	c.compact(b)
	c.network.heal()
	c.awaitAcceptance(a, b)
	c.remove(b, other)
	c.converge()
}

// Raft wipes the log when it installs a snapshot, and not when it starts from one.
// If the leader's term ends too, the snapshot is not sent again, and the follower
// keeps its old entries below a gap.
var powerCutBeforeTheWipe = uncommittedAfterASnapshot(func(c *cluster, f, a *node) {
	f.cutAtInstall.Store(a.process)
	c.network.heal()
	c.until("the power fails", func() bool { return !f.alive() })
	c.restart(a, f)
	require.Equal(c.t, a.newestSnapshot(), f.newestSnapshot())
	c.electOnly(a)
	c.strand(a, 2, f)
})

// The node that missed its wipe can also come to lead. Its uncommitted entries are then
// the very ones that a lagging follower needs next.
func unwipedEntriesOnALeader(c *cluster) {
	a, lagging, f := c.nodes[0], c.nodes[3], c.nodes[4]
	c.elect(f)
	c.commit(f, 5)
	c.strand(f, 10)
	c.partition(lagging, f)
	c.network.sever(link{f.id, lagging.id})
	c.elect(a)
	c.commit(a, 30)
	c.compact(a)

	c.partition(lagging, f)
	f.cutAtInstall.Store(a.process)
	c.partition(lagging)
	c.until("the power fails", func() bool { return !f.alive() })
	c.restart(a, f)
	require.Equal(c.t, a.newestSnapshot(), f.newestSnapshot())
	c.elect(f)
	c.converge()
}

// The end that raft remembers after a wipe can also match. F loses A's entries to
// a snapshot from B, who commits nothing. When A leads again, F claims to have
// them, and is sent the next.
func wipedEntriesCommitAfterAll(c *cluster) {
	a, b, f := c.nodes[0], c.nodes[1], c.nodes[4]
	c.elect(a)
	c.commit(a, 30)
	c.compact(b)
	c.strand(a, 20, f)
	c.compact(f)
	c.electOnly(b)
	c.partition(b, f)
	c.awaitAcceptance(f, b)
	c.partition(b)
	c.elect(a)
	c.converge()
}

// A is deposed with uncommitted entries, and its disk fails before it has dropped them.
// B backs off at each refusal, until it sends only entries that A has. A accepts those,
// and takes B's commit index for its own last entries.
func diskFailsUnderADeposedLeader(meanwhile func(c *cluster, a, b *node)) func(*cluster) {
	return func(c *cluster) {
		a, b := c.nodes[0], c.nodes[1]
		c.elect(a)
		c.commit(a, 10)
		c.strand(a, 3)
		c.elect(b)
		c.commit(b, 10)
		a.afflict(0, simdisk.ErrIO)
		c.network.heal()
		meanwhile(c, a, b)
		c.converge()
	}
}

func runOn(c *cluster, _, _ *node) { c.pass(20 * time.Second) }

// restartAfterOneRefusal is what a node can hope for that exits from Options.OnFailure, unless
// its store ends the process first. B remembers how far it has backed off.
func restartAfterOneRefusal(c *cluster, a, b *node) {
	refusals := func() int { return c.network.trafficOn(link{b.id, a.id}).rejected }
	for deadline := time.Now().Add(time.Minute); refusals() == 0 && a.alive() && time.Now().Before(deadline); {
		c.pass(minLatency)
	}
	require.LessOrEqual(c.t, refusals(), 1)
	require.True(c.t, !a.alive() || a.failed())
	require.Empty(c.t, c.journal.failures(), "A's state machine is right until it restarts")
	c.restart(a)
}

// Raft installs a snapshot even if the store can neither wipe the log nor mark a hold.
func TestFailedStoreYieldsNothingBelowAnInstalledSnapshotAndLosesItsHoldAtOpen(t *testing.T) {
	s := wrapped(3)
	s.nodes[0].holdAt = 2
	play(t, s, diskFailsUnderADeposedLeader(func(c *cluster, a, b *node) {
		c.until("A's store fails", a.failed)
		uncommitted := a.raft.LastIndex()
		c.commit(b, 50)
		c.compact(b)
		c.awaitInstall(a, b)
		c.until("A learns that its last index is committed", func() bool { return a.raft.CommitIndex() >= uncommitted })
		next, stop := iter.Pull2(a.lowtide.Committed(c.t.Context(), uncommitted))
		defer stop()
		_, err, _ := next()
		require.ErrorIs(c.t, err, raft.ErrLogNotFound)

		c.restart(a)
		require.Equal(c.t, []lowtide.Hold{{Name: holdName, Index: 2, Lost: true}}, a.lowtide.Holds())
	}))
}

// Raft's fast path raises A's term while its loop still leads. The loop then gives a write
// the index and the term of B's first entry.
func writeAfterTheSuccessorsHeartbeat(c *cluster) {
	a, b := c.lead(), c.nodes[1]
	term := a.raft.CurrentTerm()
	c.overthrow(a, b)
	c.until("A hears of B", func() bool { return a.raft.CurrentTerm() > term })
	c.write(a, 1)
	c.pass(commitTimeout)
	c.converge()
}

func TestStoreAloneRefusesAWriteInItsSuccessorsTerm(t *testing.T) {
	everyStoreAlone(t, 3, func(t *testing.T, s spec) {
		struck := 0
		s.fastHeartbeats = true
		for s.seed = 1; s.seed <= 20 && struck < 2; s.seed++ { // A's loop may wake first, to check its lease
			struck += play(t, s, writeAfterTheSuccessorsHeartbeat).counted(forged)
		}
		require.NotZero(t, struck, "the race never struck")
	})
}

func TestHeartbeatRaceOnRaftBoltdbIsCountedApart(t *testing.T) {
	s := voters(3, onBolt)
	s.fastHeartbeats = true
	for s.seed = 1; s.seed <= 20; s.seed++ { // A's loop may wake first, to check its lease
		j := simulate(t, s, live(), writeAfterTheSuccessorsHeartbeat)
		if j.outcome() != fineOutcome {
			require.Equal(t, racedOutcome, j.outcome(), "%v", j)
			return
		}
	}
	t.Fatal("the race never struck")
}
