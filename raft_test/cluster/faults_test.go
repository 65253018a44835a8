package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

// uncommittedAfterASnapshot is the first of raft's faults. F installs a snapshot from A,
// and then gets three entries that never commit. B leads next, and its log reaches
// back to F's old entries. If F still has those, B backs off until they match. F
// then takes B's commit index for its own last entries, and applies the three.
func uncommittedAfterASnapshot(installAndStrand func(c *cluster, f, a *node)) func(*cluster) {
	return func(c *cluster) {
		a, b, f := c.nodes[0], c.nodes[1], c.nodes[4]
		c.elect(a)
		c.commit(a, 120)
		c.until("F has entries that B will keep", func() bool { return f.raft.LastIndex() == a.raft.LastIndex() })
		c.partition(f)
		c.commit(a, 50)
		c.until("only F needs a snapshot", func() bool { return len(without(c.behind(a), f)) == 0 })
		c.compact(a)
		if !b.spec.bare { // otherwise it has no hold, and keeps its log by taking no snapshot
			c.compact(b)
		}
		installAndStrand(c, f, a)
		c.elect(b)
		c.commit(b, 10)
		c.heal()
		c.pass(20 * time.Second) // before B's next snapshot shortens its log
		c.converge()
	}
}

func install(c *cluster, f, a *node) {
	c.heal()
	c.awaitInstall(f, a)
	c.pass(electionTimeout)
}

func installAndStrand(c *cluster, f, a *node) {
	install(c, f, a)
	c.strand(a, 3, f)
}

func fiveWithAHold(kind storeKind) spec {
	s := voters(5, kind)
	s.nodes[1].holdAt, s.nodes[1].bare = 100, kind == onBolt
	return s
}

func TestFollowerDropsUncommittedEntriesThatFollowAnInstalledSnapshot(t *testing.T) {
	survive(t, fiveWithAHold(onLowtide), uncommittedAfterASnapshot(installAndStrand))
}

func TestFollowerOnRaftBoltdbAppliesThem(t *testing.T) {
	j := simulate(t, fiveWithAHold(onBolt), live(), uncommittedAfterASnapshot(installAndStrand))
	require.Contains(t, j.failures(), diverged, "%v", j)
}

// deposeAfterASnapshot is the second of raft's faults. A is deposed with 20
// uncommitted entries, and compacts its log up to them. It then rejects all that B
// sends, and only a snapshot can help.
func deposeAfterASnapshot(c *cluster) {
	a, b := c.nodes[0], c.nodes[1]
	c.elect(a)
	c.commit(a, 30)
	c.strand(a, 20)
	c.compact(a)
	c.elect(b)
	c.commit(b, 30)
	c.compact(b)
	c.converge()
}

func TestDeposedLeaderGetsASnapshotFromALeaderWithAFloor(t *testing.T) {
	for name, floor := range map[string]lowtide.Retention{
		"MinEntries": {MinEntries: 1000},
		"MinAge":     {MinAge: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			s := voters(3, onLowtide)
			s.nodes[1].options.Retention = floor
			j := play(t, s, func(c *cluster) {
				deposeAfterASnapshot(c)
				first, _ := c.nodes[1].bounds()
				require.EqualValues(t, 2, first, "the floor keeps all but entry 1")
			})
			require.NotZero(t, j.counted(installed))
		})
	}
}

func TestHoldIsLostWhenADeposedLeaderInstallsASnapshotAndGoesIdle(t *testing.T) {
	s := voters(3, onLowtide)
	s.trailingLogs = 20 // more than A's whole log, so that raft has nothing to compact
	s.nodes[0].holdAt = 2
	s.nodes[0].options.Retention.CheckInterval = time.Hour // the hold must not wait for a cleaning pass
	play(t, s, func(c *cluster) {
		a, b := c.nodes[0], c.nodes[1]
		c.elect(a)
		c.commit(a, 3)
		c.strand(a, 3)
		c.elect(b)
		c.commit(b, 50)
		c.compact(b)
		install(c, a, b)

		require.Equal(t, b.raft.LastIndex(), a.raft.AppliedIndex())
		require.Equal(t, a.newestSnapshot().index, a.raft.LastIndex(), "nothing follows the snapshot")
		for range 2 { // and again after a power cut
			require.Equal(t, []lowtide.Hold{{Name: holdName, Index: 2, Lost: true}}, a.lowtide.Holds())
			a.cut()
			c.restart(a)
		}
		c.converge()
	})
}
