package cluster

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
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
	for _, committed := range []int{0, 3} {
		t.Run(fmt.Sprint(committed, " writes in their place"), func(t *testing.T) {
			s := besideBolt(5)
			s.trailingLogs, s.maxAppendEntries, s.nodes[1].holdAt = 20, 2, 0
			j := play(t, s, func(c *cluster) {
				a, b, e := c.lead(), c.nodes[1], c.nodes[4]
				c.strand(a, 10)
				if committed == 0 {
					c.network.sever(link{b.id, e.id})
				}
				c.elect(b)
				c.commit(b, committed)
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

				c.partition(b)
				for end := time.Now().Add(time.Minute); e.newestSnapshot().index == 0 && time.Now().Before(end); {
					e.read(c.ledger)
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

// goBackToOneVoter has A, which has no wrapper, grow a cluster and take a snapshot of that. Cut off, it
// is then sent the snapshot from when it was the only voter, and elects itself.
func goBackToOneVoter(meanwhile func(c *cluster, a *node)) func(*cluster) {
	return func(c *cluster) {
		a, b := c.lead(), c.nodes[1]
		c.compact(a)
		request, state := c.offer(a)
		for _, n := range c.nodes[1:] {
			c.admit(a, n)
			c.commit(a, 10)
		}
		c.compact(a)
		c.partition(a)
		c.elect(b)
		c.commit(b, 10)

		request.RPCHeader, request.Term = b.header(), b.raft.CurrentTerm()
		c.hand(a, request, state)
		c.until("A elects itself", func() bool { return a.stoodIn.Load() > request.Term })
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
