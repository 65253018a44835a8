package cluster

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

// These scripts show what a node without the wrapper can do to peers that have it.

// besideBolt describes voters on raftnode, of which the first is on raft-boltdb.
func besideBolt(count int) spec {
	s := voters(count, onLowtide)
	for i := range s.nodes {
		s.nodes[i].follows, s.nodes[i].holdAt = true, 2
		fitBesideBolt(&s.nodes[i], dice{}, place{chosen: i == 0})
	}
	return s
}

// A is deposed with ten uncommitted entries, and raft-boltdb keeps them below the snapshot that A installs.
// When A leads again they are the ones that E needs next, or they conflict with E's last.
func TestFollowerTakesNoLeftoversFromBelowItsLeadersSnapshotForCommitted(t *testing.T) {
	for name, tt := range map[string]struct {
		committed int
		restarts  bool
	}{"0 writes in their place": {0, false}, "3 writes in their place": {3, false}, "after a restart": {5, true}} {
		t.Run(name, func(t *testing.T) {
			s := besideBolt(5)
			s.trailingLogs, s.maxAppendEntries, s.nodes[1].holdAt = 20, 2, 0
			j := play(t, s, func(c *cluster) {
				a, b, e := c.lead(), c.nodes[1], c.nodes[4]
				c.strand(a, 10)
				if tt.committed == 0 {
					c.network.sever(link{b.id, e.id})
				}
				c.elect(b)
				c.commitEach(b, tt.committed)
				c.partition(a)
				c.network.sever(link{b.id, e.id})
				c.commit(b, 40)
				c.compact(b)
				c.partition(e)
				c.awaitInstall(a, b)
				c.commit(b, 1)
				c.partition(b, e)
				c.network.sever(link{b.id, e.id})
				c.elect(a)
				var committed, found raft.Log
				require.NoError(c.t, e.lowtide.GetLog(e.raft.CommitIndex(), &committed))
				if tt.restarts {
					e.cut()
					c.restart(e)
				}

				c.partition(b)
				for end := time.Now().Add(time.Minute); e.newestSnapshot().index == 0 && time.Now().Before(end); {
					e.read(c.ledger)
					if tt.restarts && e.lowtide.GetLog(committed.Index, &found) == nil { // its reader has nothing to read yet
						require.Equal(c.t, committed.Term, found.Term, "%v", c.journal)
					}
					c.pass(minLatency)
				}
				require.Equal(c.t, a.newestSnapshot(), e.newestSnapshot(), "%v", c.journal)
				c.converge()
			})
			require.NotZero(t, j.counted(leftover), "%v", j)
		})
	}
}

// restoreOverAWrite has A call Restore while a write is on its way to the followers. They commit it for
// A, though its client is told that Restore has aborted it. E is still being sent the entries before it.
func restoreOverAWrite(c *cluster) {
	a, e := c.lead(), c.nodes[4]
	e.afflict(100*time.Millisecond, nil)
	c.partition(e)
	c.commit(a, 8)
	c.write(a, 1)
	c.pass(0)
	c.network.heal()
	c.restoreOn(a)
	c.converge()
}

func TestOnlyALeaderOnRaftBoltdbSendsAWriteThatItsRestoreAborted(t *testing.T) {
	play(t, besideBolt(5), restoreOverAWrite, boltsOwn)
	play(t, voters(5, onLowtide), restoreOverAWrite)
	play(t, wrapped(5), restoreOverAWrite)
}

// leadAlone has A, which has no wrapper, grow a cluster and take a snapshot of that. Cut off, it
// is then sent the snapshot from when it was the only voter, and elects itself. B leads the others.
func leadAlone(c *cluster) (a, b *node) {
	a, b = c.lead(), c.nodes[1]
	c.compact(a)
	request, state := c.offer(a)
	for _, n := range c.nodes[1:] {
		c.admit(a, n)
		c.commit(a, 10)
	}
	c.compact(a)
	c.partition(a)
	c.elect(b)
	c.commitEach(b, 10)

	request.RPCHeader, request.Term = b.header(), b.raft.CurrentTerm()
	c.hand(a, request, state)
	c.until("A elects itself", func() bool { return a.stoodIn.Load() > request.Term })
	return a, b
}

// goBackToOneVoter has A lead alone, and then ask all for their votes.
func goBackToOneVoter(meanwhile func(c *cluster, a *node)) func(*cluster) {
	return func(c *cluster) {
		a, b := leadAlone(c)
		meanwhile(c, a)
		a.cut()
		c.restart(a)

		// Its last entry now has the highest term, and it is the first to stand.
		c.network.favour(a.id)
		b.cut()
		c.network.heal()
		c.pass(10 * electionTimeout)
		c.network.favour("")
		c.converge()
	}
}

func oneWithoutTheWrapper() spec {
	s := wrapped(5)
	s.founders, s.trailingLogs = 1, 1
	s.nodes[0].wrapper, s.nodes[0].bare = nil, true
	return s
}

func TestVotersRefuseACandidateThatLacksWhatTheyHaveCommitted(t *testing.T) {
	survive(t, oneWithoutTheWrapper(), goBackToOneVoter(func(c *cluster, _ *node) { c.pass(electionTimeout) }))
}

// Raft's own commit index is then zero. Their snapshots leave the voters hardly a log.
func TestRestartedVotersRefuseItToo(t *testing.T) {
	for _, snapshots := range []bool{false, true} {
		t.Run(fmt.Sprint("snapshots ", snapshots), func(t *testing.T) {
			survive(t, oneWithoutTheWrapper(), goBackToOneVoter(func(c *cluster, a *node) {
				c.pass(electionTimeout)
				c.network.favour(a.id)
				for _, n := range c.nodes[1:] {
					if snapshots {
						c.compact(n)
					}
				}
				c.restartAll()
				c.network.heal()
				require.False(c.t, c.await(10*electionTimeout, func() bool { return c.leader() == a }), "%v", c.journal)
			}))
		})
	}
}

const alarm = "E store: the leader's log contradicts"

// Voters without the wrapper elect A while E is away. A's log then lacks writes that E has applied. With few
// writes, the request that contradicts them reaches A's own term.
func TestFollowerSaysOnceThatItsLeaderContradictsWhatItHasCommitted(t *testing.T) {
	for _, writes := range []int{20, 200} {
		s := oneWithoutTheWrapper()
		s.maxAppendEntries, s.nodes[1], s.nodes[2], s.nodes[3] = 64, s.nodes[0], s.nodes[0], s.nodes[0]
		var trace strings.Builder
		simulate(t, s, &trace, func(c *cluster) {
			a, b := leadAlone(c)
			c.pass(electionTimeout)
			c.network.favour(a.id)
			b.cut()
			for range 2 { // so that the writes are of an earlier term
				a.cut()
				c.restart(a)
				c.partition(c.nodes[4])
				c.until("A leads", func() bool { return c.leader() == a })
				c.write(a, writes)
				c.pass(5 * electionTimeout)
			}
			c.network.heal()
			c.pass(30 * time.Second)
		})
		require.Equal(t, 1, strings.Count(trace.String(), alarm), "after %d writes", writes)
	}
}

func TestDeposedLeadersLateRequestRaisesNoAlarm(t *testing.T) {
	var trace strings.Builder
	j := simulate(t, wrapped(5), &trace, func(c *cluster) {
		a, b, e := c.lead(), c.nodes[1], c.nodes[4]
		common := a.raft.LastIndex()
		c.strand(a, 4)
		entries := c.entries(a, common, common+4)
		late := &raft.AppendEntriesRequest{
			RPCHeader: a.header(), Term: entries[4].Term, PrevLogEntry: common, PrevLogTerm: entries[0].Term, Entries: entries[1:],
		}
		c.elect(b)
		c.commit(b, 3)
		c.until("E has committed others", func() bool { return e.raft.CommitIndex() > common })
		c.hand(e, late, nil)
		c.converge()
	})
	require.Empty(t, j.failures(), "%v", j)
	require.NotContains(t, trace.String(), alarm)
}

// Only A's disk has the last writes when all lose power, and the others go on without them.
func TestUnderSyncNeverANodeVotesForOneThatHasLostWrites(t *testing.T) {
	s := wrapped(3)
	s.cutsLoseAll = true
	for i := range s.nodes {
		s.nodes[i].options.Sync = lowtide.SyncNever
	}
	simulate(t, s, live(), func(c *cluster) {
		a, b, third := c.lead(), c.nodes[1], c.nodes[2]
		c.commit(a, 3)
		for _, n := range c.nodes {
			require.NoError(c.t, n.lowtide.Sync())
		}
		c.commitEach(a, 10)
		require.NoError(c.t, a.lowtide.Sync())
		for _, n := range c.nodes {
			n.cut()
		}
		c.restart(b, third)
		c.elect(b)
		third.cut()
		c.pass(5 * electionTimeout)
		c.restart(a)
		c.until("B leads again", func() bool { return c.leader() == b })
	})
}

func TestVotersWithoutTheWrapperElectItAndThatIsCountedApart(t *testing.T) {
	s := oneWithoutTheWrapper()
	for i := range s.nodes {
		s.nodes[i] = s.nodes[0]
	}
	j := simulate(t, s, live(), goBackToOneVoter(func(c *cluster, _ *node) { c.pass(electionTimeout) }))
	require.Equal(t, forgotOutcome, j.outcome(), "%v", j)
}

// No other node hears of these writes, and A's store is not told which snapshot A has installed.
func TestWritesOfANodeThatWentBackToOneVoterAreCountedApart(t *testing.T) {
	s := oneWithoutTheWrapper()
	s.trailingLogs = 1000 // or raft panics for want of the entries that follow the old snapshot
	play(t, s, goBackToOneVoter(func(c *cluster, a *node) { c.commit(a, 1) }), divergedByMembers)
}
