package cluster

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

// These tests play the scripts of faults_test.go and limits_test.go with the transport
// wrapper.

func TestWrapperMendsRaftsFaultsWithFewRejectedRequests(t *testing.T) {
	for name, test := range map[string]struct {
		voters int
		script func(*cluster)
	}{
		"uncommitted after a snapshot":   {5, uncommittedAfterASnapshot(installAndStrand)},
		"deposed after a snapshot":       {3, deposeAfterASnapshot},
		"deposed, and two leaders later": {3, deposeTwiceAfterASnapshot},
		"longer log than the snapshot":   {3, longerLogThanTheSnapshot},
		"power cut before the wipe":      {5, powerCutBeforeTheWipe},
		"wiped entries commit after all": {5, wipedEntriesCommitAfterAll},
		"unwiped entries on a leader":    {5, unwipedEntriesOnALeader},
	} {
		t.Run(name, func(t *testing.T) {
			for _, holdAt := range []uint64{1, 100} {
				s := wrapped(test.voters)
				s.nodes[1].holdAt = holdAt
				t.Run(fmt.Sprint("hold at ", holdAt), func(t *testing.T) {
					j := play(t, s, test.script)
					t.Log(j.counted(rejected), rejected)
					require.Less(t, j.counted(rejected), 100, "%v", j)
				})
			}
		})
	}
}

// deposeTwiceAfterASnapshot has B begin a second term before it reaches A, so that it
// has to walk back to A's snapshot from the end of its log.
func deposeTwiceAfterASnapshot(c *cluster) {
	a, b := c.nodes[0], c.nodes[1]
	c.elect(a)
	c.commit(a, 30)
	c.strand(a, 20)
	c.compact(a)
	c.elect(b)
	c.commit(b, 30)
	b.cut()
	c.restart(b)
	c.elect(b)
	c.converge()
}

// unheard has B take entries from A and compact them away, while none of its answers
// arrive. A then goes on from an entry that is behind B's snapshot.
func unheard(c *cluster, meanwhile func(a *node)) {
	a, b := c.lead(), c.nodes[1]
	c.partition(b)
	c.commit(a, 3)
	meanwhile(a)
	c.commit(a, 1)
	c.network.heal()
	c.network.sever(link{b.id, a.id})
	c.until("B applies the entries", func() bool { return b.raft.AppliedIndex() == a.raft.LastIndex() })
	c.compact(b)
}

func TestFollowerAcceptsEntriesFromBeforeTheEndOfItsSnapshot(t *testing.T) {
	s := wrapped(3)
	s.trailingLogs = 1
	j := play(t, s, func(c *cluster) {
		unheard(c, func(*node) {})
		c.converge()
	})
	require.Zero(t, j.counted(rejected), "%v", j)
}

func TestFollowerKeepsItsSnapshotWhenItIsSentAnOlderOne(t *testing.T) {
	s := wrapped(3)
	s.trailingLogs, s.maxAppendEntries, s.nodes[0].holdAt = 1, 8, 2
	j := play(t, s, func(c *cluster) {
		unheard(c, func(a *node) {
			c.compact(a)
			c.commit(a, 3)
		})
		require.NoError(c.t, c.nodes[0].lowtide.Release(holdName))
		c.pass(20 * time.Second) // for the pass that drops what the hold kept
		c.converge()
	})
	require.NotZero(t, j.counted(installed), "%v", j)
}

// Raft takes its members from a snapshot that it installs. It would not look again at
// the later entries that B has already, though one of them adds D.
func TestFollowerKeepsItsMembersWhenItIsSentASnapshotOfWhatItHas(t *testing.T) {
	for _, when := range []string{"stored", "storing"} {
		t.Run(when, func(t *testing.T) {
			s := wrapped(4)
			s.founders, s.trailingLogs, s.maxAppendEntries, s.nodes[0].holdAt = 3, 1, 8, 2
			s.likeTCP = when == "storing" // so that no heartbeat queues ahead of the snapshot
			j := play(t, s, func(c *cluster) {
				a, b := c.lead(), c.nodes[1]
				c.partition(b)
				c.commit(a, 3)
				c.compact(a)
				c.join(a, c.nodes[3], raft.Nonvoter)
				c.commit(a, 1)
				c.network.heal()
				if when == "stored" {
					c.network.sever(link{b.id, a.id})
					c.until("B applies the entries", func() bool { return b.raft.AppliedIndex() == a.raft.LastIndex() })
				} else {
					b.afflict(forever, nil)
					c.until("B writes the entries", func() bool { return b.lowtide.Stats().WriteInProgress > 0 })
				}
				require.NoError(c.t, a.lowtide.Release(holdName))
				// For the pass that drops what the hold kept, and for A to give up on an answer.
				c.pass(20*time.Second + c.network.timeout())
				c.converge()
			})
			require.NotZero(t, j.counted(installed), "%v", j)
		})
	}
}

// F is on raft-boltdb, so only the commit index that B sends keeps it from diverging.
// It still does not catch up while B's hold reaches its old entries.
func TestLeadersWrapperKeepsAnyFollowerFromApplyingUncommittedEntries(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits out a stall")
	}
	s := wrapped(5)
	s.nodes[1].holdAt = 100
	s.nodes[4].useBolt()
	survive(t, s, uncommittedAfterASnapshot(installAndStrand))
}

func TestWrapperOnEitherSideKeepsAFailedFollowerFromApplyingUncommittedEntries(t *testing.T) {
	for wrapperOn, side := range []string{"follower", "leader"} {
		t.Run(side, func(t *testing.T) {
			s := voters(3, onLowtide)
			s.nodes[wrapperOn].wrapper = &lowtide.TransportOptions{}
			survive(t, s, diskFailsUnderADeposedLeader(runOn))
			s.maxAppendEntries = 1
			survive(t, s, diskFailsUnderADeposedLeader(restartAfterOneRefusal))
		})
	}
}

// A's uncommitted entries reach past B's snapshot. B's request names only the snapshot's last entry.
func TestFollowerCommitsOnlyWhatARequestVouchesFor(t *testing.T) {
	play(t, wrapped(3), func(c *cluster) {
		a, b := c.lead(), c.nodes[1]
		c.strand(a, 20)
		c.elect(b)
		c.commit(b, 5)
		c.compact(b)
		c.commit(b, 5)
		request, state := c.offer(b)
		c.hand(a, request, state)
		c.hand(a, &raft.AppendEntriesRequest{
			RPCHeader: b.header(), Term: request.Term, PrevLogEntry: request.LastLogIndex, PrevLogTerm: request.LastLogTerm,
			LeaderCommitIndex: b.raft.CommitIndex(),
		}, nil)
		c.converge()
	})
}
