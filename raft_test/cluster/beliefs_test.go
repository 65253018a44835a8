package cluster

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

// A has dropped its last entries and cannot store B's. Raft would stand with the dropped ones.
func TestNodeThatIsWrongAboutItsLogDoesNotStandForElection(t *testing.T) {
	everyObstacle(t, 3, func(t *testing.T, s spec, obstruct obstacle) {
		play(t, s, func(c *cluster) {
			a, b := c.lead(), c.nodes[1]
			c.strand(a, 5)
			c.elect(b)
			c.writeLarge(b, 3)
			c.commit(b, 0)
			remove := obstruct(a)
			c.network.heal()
			c.awaitFailedAppend()
			c.partition(a)
			var stoodWrong atomic.Bool
			life := a.process
			a.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
				if o.Data == raft.Candidate {
					_, last := life.bounds() // a full disk may still take B's first entry
					stoodWrong.CompareAndSwap(false, last < o.Raft.LastIndex())
				}
				return false
			}))
			c.pass(10 * time.Second)
			require.False(c.t, stoodWrong.Load(), "%v", c.journal)
			remove()
			c.until("A stands once it is right", func() bool { return a.raft.State() == raft.Candidate })
			c.converge()
		})
	})
}

// F loses power between the install of a snapshot and its wipe, and then hears from nobody.
func TestAttachRaftDropsWhatAnInstalledSnapshotHasReplaced(t *testing.T) {
	play(t, wrapped(3), func(c *cluster) {
		f, a := c.lead(), c.nodes[1]
		c.strand(f, 5)
		uncommitted := f.raft.LastIndex()
		c.elect(a)
		c.commit(a, 30)
		c.compact(a)
		f.cutAtInstall.Store(a.process)
		c.network.heal()
		c.until("the power fails", func() bool { return !f.alive() })
		c.partition(f)
		c.restart(f)
		require.ErrorIs(c.t, f.store.GetLog(uncommitted, new(raft.Log)), raft.ErrLogNotFound)
		c.converge()
	})
}

// F is sent nothing after the snapshot, so no append shows the store that its log has been replaced.
func TestInstalledSnapshotDropsWhatItReplacesAtOnce(t *testing.T) {
	play(t, wrapped(3), func(c *cluster) {
		f, a := c.lead(), c.nodes[1]
		c.strand(f, 5)
		uncommitted := f.raft.LastIndex()
		c.elect(a)
		c.commit(a, 30)
		c.compact(a)
		request, state := c.offer(a)
		c.hand(f, request, state)
		require.ErrorIs(c.t, f.store.GetLog(uncommitted, new(raft.Log)), raft.ErrLogNotFound)
		c.converge()
	})
}
