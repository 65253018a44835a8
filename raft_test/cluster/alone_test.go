package cluster

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// These tests play the scripts of limits_test.go on stores that were only swapped for raft-boltdb.

// everyStoreAlone runs a test on each way to use the store with no option set.
func everyStoreAlone(t *testing.T, count int, test func(*testing.T, spec)) {
	for name, change := range map[string]func(*nodeSpec){
		"plain":                 func(*nodeSpec) {},
		"LogCache":              func(n *nodeSpec) { n.logCache = 512 },
		"separate stable store": func(n *nodeSpec) { n.separateStable = true },
		"raftboltdb":            func(n *nodeSpec) { n.store = onDropIn },
	} {
		s := voters(count, onLowtide)
		for i := range s.nodes {
			s.nodes[i].bare = true
			change(&s.nodes[i])
		}
		t.Run(name, func(t *testing.T) { test(t, s) })
	}
}

func TestFollowerThatLosesPowerBeforeItsWipeAppliesNoUncommittedEntries(t *testing.T) {
	everyStoreAlone(t, 5, func(t *testing.T, s spec) { survive(t, s, powerCutBeforeTheWipe) })
}

func TestLeaderThatMissedItsWipeSendsNoUncommittedEntries(t *testing.T) {
	everyStoreAlone(t, 5, func(t *testing.T, s spec) { survive(t, s, unwipedEntriesOnALeader) })
}

func TestFollowerCanStartIfTheEntriesThatRaftWipedCommitAfterAll(t *testing.T) {
	everyStoreAlone(t, 5, func(t *testing.T, s spec) { survive(t, s, wipedEntriesCommitAfterAll) })
}

// The loop of snapshots is raft's, and stays.
func TestFollowerWithALongerLogThanTheSnapshotLosesNothing(t *testing.T) {
	everyStoreAlone(t, 3, func(t *testing.T, s spec) { survive(t, s, longerLogThanTheSnapshot) })
}

func TestNodeThatFailsToDropUncommittedEntriesStopsBeforeItAnswers(t *testing.T) {
	everyStoreAlone(t, 3, func(t *testing.T, s spec) {
		for _, s.maxAppendEntries = range []int{1, 4} {
			play(t, s, diskFailsUnderADeposedLeader(func(c *cluster, a, b *node) {
				runOn(c, a, b)
				require.False(c.t, a.alive(), "%v", c.journal)
				require.Zero(c.t, c.network.trafficOn(link{b.id, a.id}).rejected, "%v", c.journal)
			}))
		}
	})
}

func TestFollowerLeavesNoHoleWhereItDroppedEntriesAndCouldNotReplaceThem(t *testing.T) {
	everyStoreAlone(t, 5, func(t *testing.T, s spec) { survive(t, s, droppedEntriesCommitAfterAll(fillDisk)) })
}
