package cluster

import (
	"runtime"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

// These tests show that each check can fail, and that a power cut is one.

func TestLostWritesAreFoundWhenNoNodeFlushes(t *testing.T) {
	s := voters(3, onLowtide)
	for i := range s.nodes {
		s.nodes[i].options.Sync = lowtide.SyncNever
	}
	for s.seed = 1; s.seed <= 20; s.seed++ { // a power cut may happen to lose nothing
		j := simulate(t, s, live(), func(c *cluster) {
			c.elect(c.nodes[0])
			c.commit(c.nodes[0], 10)
			for _, n := range c.nodes {
				n.cut()
			}
			c.converge()
		})
		if _, found := j.breaches[lostWrite]; found {
			return
		}
	}
	t.Fatal("no write was found to be lost")
}

func TestHoldOverUncommittedEntriesIsFound(t *testing.T) {
	s := voters(3, onLowtide)
	s.nodes[0].holdAt = 2
	play(t, s, func(c *cluster) {
		a := c.nodes[0]
		c.elect(a)
		c.commit(a, 3)
		require.NoError(t, a.store.StoreLog(&raft.Log{Index: a.raft.LastIndex(), Term: 1, Data: encodeWrite(99, 0)}))
		a.read(c.ledger)
	}, brokenHold)
}

func TestPanicOverALostEntryAndTheFailedStartAfterItAreFound(t *testing.T) {
	play(t, voters(3, onLowtide), func(c *cluster) {
		a, b := c.nodes[0], c.nodes[1]
		c.elect(a)
		c.commit(a, 5)
		b.cut()
		c.restart(b) // so that it has yet to apply its log
		require.NoError(t, b.store.DeleteRange(4, 4))
		c.until("raft gives up", func() bool { return !b.alive() })
		c.converge()
	}, panicked, cannotStart)
}

func TestOnlyAnInjectedFailureToReadAnEntryToApplyIsCountedApart(t *testing.T) {
	for _, o := range []outage{unreadableDisk, failingReads} {
		s := voters(3, onLowtide)
		s.nodes[1].failsAbove, s.nodes[1].unmapped = true, true
		j := play(t, s, func(c *cluster) {
			a, b := c.lead(), c.nodes[1]
			b.suffer(o, forever)
			c.load(5*time.Minute, 5*maxLatency, func() bool { return !b.alive() })
			c.commit(a, 1)
			c.converge()
		})
		require.Equal(t, 1, j.counted(unreadable), "%v", j)
	}
}

func TestDivergenceIsCountedApartOnlyIfItBeginsAtASuspectedEntry(t *testing.T) {
	suspects := map[record]breach{{5, 50}: divergedUnseen, {8, 0}: divergedByHeartbeat}
	for _, test := range []struct {
		a, b record
		want breach
	}{
		{record{5, 50}, record{5, 51}, divergedUnseen},
		{record{5, 50}, record{6, 60}, divergedUnseen},
		{record{8, 80}, record{9, 90}, divergedByHeartbeat},
		{record{5, 51}, record{5, 52}, diverged},
		{record{4, 40}, record{5, 50}, diverged},
		{record{8, 80}, record{8, 81}, diverged},
	} {
		require.Equal(t, test.want, causeOfSplit(suspects, test.a, test.b), test)
		require.Equal(t, test.want, causeOfSplit(suspects, test.b, test.a), test)
	}
}

func TestWhatCommittedYieldsIsCountedApartOnlyAtASuspectedEntry(t *testing.T) {
	for index, want := range map[uint64]breach{5: divergedUnseen, 6: misread} {
		l := newLedger(newJournal(nil))
		l.suspect(&raft.Log{Index: 5, Type: raft.LogNoop}, divergedUnseen)
		l.yield("A", &raft.Log{Index: index, Data: encodeWrite(50, 0)})
		l.yield("B", &raft.Log{Index: index, Type: raft.LogNoop})
		require.Equal(t, []breach{want}, l.journal.failures())
	}
}

func TestMemberThatNeverCatchesUpIsFound(t *testing.T) {
	s := voters(3, onLowtide)
	s.nodes[2].tamper = func(inner raft.Transport) raft.Transport { return deaf{inner} }
	play(t, s, func(c *cluster) {
		c.elect(c.nodes[0])
		c.converge()
	}, stuck)
}

func TestBacklogGetsTimeOnlyWhileItShrinks(t *testing.T) {
	s := voters(3, onLowtide)
	s.maxAppendEntries, s.trailingLogs = 1, 1e6
	s.pipelines = true // each of which sends one request when it is woken
	play(t, s, func(c *cluster) {
		a := c.nodes[0]
		c.elect(a)
		c.write(a, 2000)
		start := time.Now()
		require.True(c.t, c.catchUp(false), "%v", c.journal)
		require.Greater(c.t, time.Since(start), patience, "the backlog is too small for this test")

		c.partition(c.nodes[2])
		require.False(c.t, c.catchUp(false))
	})
}

type deaf struct{ raft.Transport }

func (deaf) Consumer() <-chan raft.RPC { return nil }

func TestNodeCutInAFlushSendsNothingMore(t *testing.T) {
	s := voters(2, onLowtide)
	s.nodes[1].flushTime = 100 * time.Millisecond
	play(t, s, func(c *cluster) {
		a, b := c.nodes[0], c.nodes[1]
		c.elect(a)
		before := b.lowtide.Stats().Commits
		c.write(a, 1)
		c.until("the entry is written", func() bool { return b.lowtide.Stats().Commits > before })
		require.NotZero(t, b.disk.Unflushed())
		b.cut()
		c.pass(10 * electionTimeout)
		require.Zero(t, c.journal.counted(acknowledged), "the flush ended after the cut, and the leader heard of it")
		c.converge()
	})
}

func TestFlushThatHangsAtAPowerCutKeepsNothing(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that the dawdler yields to the flush
	s := voters(1, onLowtide)
	s.cutsLoseAll = true
	j := simulate(t, s, dawdler{}, func(c *cluster) {
		a := c.nodes[0]
		c.elect(a)
		_, flushed := a.bounds()
		a.afflict(forever, nil)
		c.write(a, 1)
		c.pass(minLatency)
		require.NotZero(c.t, a.disk.Unflushed())
		a.cut()
		c.restart(a)
		_, last := a.bounds()
		require.Equal(c.t, flushed, last)
	})
	require.Empty(t, j.failures(), "%v", j)
}

// dawdler lets other goroutines run at each line of the trace. A cut writes one after
// it has silenced the process, and before it copies the disk.
type dawdler struct{}

func (dawdler) Write(line []byte) (int, error) {
	for range 1000 {
		runtime.Gosched()
	}
	return len(line), nil
}

func TestSnapshotsSurviveAPowerCut(t *testing.T) {
	play(t, voters(1, onLowtide), func(c *cluster) {
		a := c.nodes[0]
		c.elect(a)
		c.commit(a, 30)
		c.snapshot(a)
		a.cut()
		c.restart(a)
		require.Len(t, a.machine.state(), 30)
		c.converge()
	})
}

func TestALeakThatIsNotRaftsIsNotExcused(t *testing.T) {
	require.Panics(t, func() {
		simulate(t, voters(1, onLowtide), nil, func(*cluster) { go func() { <-make(chan bool) }() })
	})
}

func TestAbortedWriteIsCountedApartOnlyIfItsLeaderHadItCommittedBeforeTheRestore(t *testing.T) {
	restore, aborted, later := record{0, 9}, record{5, 50}, record{21, 60}
	for name, test := range map[string]struct {
		previous, commit uint64
		steps            []record
		want             breach
	}{
		"told to commit it":      {5, 5, []record{aborted}, boltsOwn},
		"told of an earlier one": {5, 4, []record{aborted}, diverged},
		"told of a later one":    {21, 21, []record{aborted}, diverged},
		"after the Restore":      {5, 5, []record{restore, aborted}, diverged},
		"another write":          {5, 5, []record{{5, 51}}, diverged},
	} {
		l := newLedger(newJournal(nil))
		l.abort(aborted.Index, aborted.Write)
		l.observe("A", []record{restore, later}, 0)
		l.noteCommit(&raft.AppendEntriesRequest{PrevLogEntry: test.previous, LeaderCommitIndex: test.commit})
		l.observe("B", test.steps, 0)
		require.Equal(t, []breach{test.want}, l.journal.failures(), name)
	}
}
