package cluster

import (
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// These tests lead a wrapped node to the moments at which raft's state and its log part ways.

// bothStarts runs a test on nodes that make the four calls, and on nodes that raftnode starts.
func bothStarts(t *testing.T, count int, test func(*testing.T, spec)) {
	t.Run("four calls", func(t *testing.T) { test(t, wrapped(count)) })
	s := wrapped(count)
	for i := range s.nodes {
		s.nodes[i].useRaftnode()
	}
	t.Run("raftnode", func(t *testing.T) { test(t, s) })
}

func TestWriteToALeaderThatHasOnlyHadItsSuccessorsHeartbeatFailsOrReachesAll(t *testing.T) {
	bothStarts(t, 3, func(t *testing.T, s spec) {
		s.fastHeartbeats = true
		play(t, s, writeAfterTheSuccessorsHeartbeat)
	})
}

func failAppends(n *node) func() {
	n.suffer(failingAppends, forever)
	return func() { n.suffer(failingAppends, 0) }
}

func everyObstacle(t *testing.T, count int, test func(*testing.T, spec, obstacle)) {
	for name, obstruct := range map[string]obstacle{"full disk": fillDisk, "above the store": failAppends} {
		t.Run(name, func(t *testing.T) {
			bothStarts(t, count, func(t *testing.T, s spec) {
				for i := range s.nodes {
					s.nodes[i].failsAbove = true
				}
				test(t, s, obstruct)
			})
		})
	}
}

func TestFollowerThatCannotReplaceWhatItDroppedGoesOnOnceThereIsRoom(t *testing.T) {
	everyObstacle(t, 3, func(t *testing.T, s spec, obstruct obstacle) {
		play(t, s, func(c *cluster) {
			a, b := c.lead(), c.nodes[1]
			c.strand(a, 5)
			c.elect(b)
			c.writeLarge(b, 3)
			c.commit(b, 0)
			remove, life := obstruct(a), a.process
			c.network.heal()
			c.awaitFailedAppend()
			remove()
			c.converge()
			require.Same(c.t, life, a.process, "%vA was restarted", c.journal)
		})
	})
}

func TestFollowerDoesNotVouchForWhatItDroppedAndCouldNotReplace(t *testing.T) {
	everyObstacle(t, 5, func(t *testing.T, s spec, obstruct obstacle) {
		play(t, s, droppedEntriesCommitAfterAll(obstruct))
	})
}

func TestSnapshotThatWaitsForANodeToStartLeavesItsLaterMembersAlone(t *testing.T) {
	bothStarts(t, 4, func(t *testing.T, s spec) {
		s.founders, s.nodes[1].attachDelay = 3, time.Millisecond
		play(t, s, func(c *cluster) {
			a, b := c.lead(), c.nodes[1]
			c.compact(a)
			request, state := c.offer(a)
			c.join(a, c.nodes[3], raft.Nonvoter)
			c.commit(a, 1)
			c.partition(b)
			b.cut()
			c.reboot(b)
			c.clients.Go(func() { c.hand(b, request, state) })
			c.pass(0)
			require.NoError(c.t, b.run())
			c.pass(commitTimeout)
			require.Equal(c.t, a.servers(), b.servers(), "%v", c.journal)
			c.converge()
		})
	})
}

// leaveOldEntriesBelowAGap gives F the log that raft-boltdb leaves after a snapshot: entries
// 1-60, of which those after 40 were never committed, snapshot 100, and entries 101-120, of
// which one adds a member. It returns F, which is cut off, and its leader.
func leaveOldEntriesBelowAGap(c *cluster) (f, leader *node) {
	f, leader = c.nodes[0], c.nodes[1]
	writeThrough := func(n *node, index uint64) { c.commit(n, int(index-n.raft.LastIndex())) }
	c.elect(f)
	writeThrough(f, 40)
	c.strand(f, 20)
	c.elect(leader)
	writeThrough(leader, 100)
	c.compact(leader)
	c.join(leader, c.nodes[3], raft.Nonvoter)
	c.pass(commitTimeout)
	writeThrough(leader, 120)

	old := c.entries(f, 1, 60)
	f.cut()
	<-f.halted
	c.replace(f)
	c.open(f)
	require.NoError(c.t, f.store.StoreLogs(old))
	require.NoError(c.t, f.store.StoreLogs(c.entries(leader, 101, 120)))
	request, state := c.offer(leader)
	members := raft.DecodeConfiguration(request.Configuration)
	sink, err := f.snapshots.Create(request.SnapshotVersion, 100, request.LastLogTerm, members, request.ConfigurationIndex, f.transport)
	require.NoError(c.t, err)
	_, err = sink.Write(state)
	require.NoError(c.t, err)
	require.NoError(c.t, sink.Close())
	require.NoError(c.t, f.stable.SetUint64([]byte("CurrentTerm"), request.Term))
	f.cut()
	c.restart(f)
	return f, leader
}

func TestEntriesAfterASnapshotStayThoughOldOnesLieBelowIt(t *testing.T) {
	for name, send := range map[string]func(c *cluster, f, leader *node){
		"the leader backs off": func(c *cluster, f, leader *node) {
			entries := c.entries(leader, 40, 44)
			c.hand(f, &raft.AppendEntriesRequest{
				RPCHeader: leader.header(), Term: leader.raft.CurrentTerm(), LeaderCommitIndex: 120,
				PrevLogEntry: 40, PrevLogTerm: entries[0].Term, Entries: entries[1:],
			}, nil)
		},
		"the snapshot comes again": func(c *cluster, f, leader *node) {
			request, state := c.offer(leader)
			c.hand(f, request, state)
		},
	} {
		t.Run(name, func(t *testing.T) {
			bothStarts(t, 4, func(t *testing.T, s spec) {
				s.founders, s.trailingLogs = 3, 100
				play(t, s, func(c *cluster) {
					f, leader := leaveOldEntriesBelowAGap(c)
					send(c, f, leader)
					require.Equal(c.t, c.entries(leader, 101, 120), c.entries(f, 101, 120))
					require.Equal(c.t, leader.servers(), f.servers(), "%v", c.journal)
					c.converge()
				})
			})
		})
	}
}

func TestCandidateThatWasSentASnapshotHelpsToElectTheNextLeader(t *testing.T) {
	bothStarts(t, 3, func(t *testing.T, s spec) {
		play(t, s, func(c *cluster) {
			a, candidate := c.lead(), c.nodes[2]
			c.partition(candidate)
			c.commit(a, 30)
			c.compact(a)
			c.commit(a, 1) // so that only B can win
			c.until("C stands", func() bool { return candidate.raft.State() == raft.Candidate })
			request, state := c.offer(a)
			c.hand(candidate, request, state)
			a.cut()
			c.pass(maxLatency)
			c.network.heal()
			c.until("B leads", func() bool { return c.leader() == c.nodes[1] })
			c.converge()
		})
	})
}

func TestAttachRaftRefusesARaftThatHasOneStoresLogAndAnothersWrapper(t *testing.T) {
	for _, attachTo := range []string{"the store with the wrapper", "the store with the log"} {
		t.Run(attachTo, func(t *testing.T) {
			play(t, wrapped(3), func(c *cluster) {
				c.lead()
				b := c.nodes[1]
				c.partition(b)
				b.cut()
				c.reboot(b)
				c.open(b)
				other, err := storetest.Open("other.db", lowtide.Options{Logger: b.logger("other")}, b.env())
				require.NoError(c.t, err)
				defer other.Close()

				_, unused := raft.NewInmemTransport("another node")
				b.lowtide.Transport(unused, lowtide.TransportOptions{})
				wrong := other.Transport(b.transport, lowtide.TransportOptions{})
				b.raft, err = b.newRaft(b.config, b.machine, b.logs, b.stable, b.snapshots, wrong)
				require.NoError(c.t, err)
				if attachTo == "the store with the log" {
					require.Error(c.t, b.lowtide.AttachRaft(b.raft))
				} else {
					require.Error(c.t, other.AttachRaft(b.raft))
				}
			})
		})
	}
}

func TestWrapperWithoutAttachRaftIsAsSafeAsTheStoreAloneAndLogsAnError(t *testing.T) {
	for name, test := range map[string]struct {
		voters int
		script func(*cluster)
	}{
		"power cut before the wipe":        {5, powerCutBeforeTheWipe},
		"unwiped entries on a leader":      {5, unwipedEntriesOnALeader},
		"wiped entries commit after all":   {5, wipedEntriesCommitAfterAll},
		"dropped entries commit after all": {5, droppedEntriesCommitAfterAll(fillDisk)},
		"disk fails in a truncation":       {3, diskFailsUnderADeposedLeader(runOn)},
	} {
		t.Run(name, func(t *testing.T) {
			s := wrapped(test.voters)
			for i := range s.nodes {
				s.nodes[i].bare = true
			}
			j := survive(t, s, test.script)
			require.Regexp(t, `\[ERROR\] +A store.*AttachRaft`, j.String())
		})
	}
}
