package store

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// Raft sends a batch only once StoreLogs has returned. So while the leader's flush
// hangs, a follower has the batch exactly if that call did not wait.
func TestOnlyAWellWiredLeaderReplicatesBeforeItsFlush(t *testing.T) {
	for name, c := range map[string]struct {
		wire     wiring
		overlaps bool
	}{
		"as documented": {wrapped, true},
		"no wrapper":    {unwrapped, false},
		"NoOverlap": {func(m *member) {
			m.startRaft(m.Transport(m.transport, lowtide.TransportOptions{NoOverlap: true}))
			require.NoError(m.t, m.AttachRaft(m.raft))
		}, false},
		"never given to raft": {func(m *member) {
			m.Transport(m.transport, lowtide.TransportOptions{})
			unwrapped(m)
		}, false},
		"no AttachRaft": {func(m *member) { m.startRaft(m.Transport(m.transport, lowtide.TransportOptions{})) }, false},
		"another store's wrapper": {func(m *member) {
			other := openSim(m.t, simdisk.New(), lowtide.Options{})
			m.startRaft(other.Transport(m.transport, lowtide.TransportOptions{}))
			require.ErrorContains(m.t, m.AttachRaft(m.raft), "the Transport of another store")
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			withMembers(t, 3, c.wire, func(t *testing.T, members []*member) {
				leader := members[0]
				_, release := leader.hangFlushes()
				future := leader.raft.Apply(nil, 0)
				idleFor(time.Second)
				require.Equal(t, c.overlaps, members[1].Stats().LastIndex == 4)
				require.EqualValues(t, 3, leader.raft.CommitIndex())
				release()
				require.NoError(t, future.Error())
			})
		})
	}
}

// Two raft groups have the same terms and indexes, and the wrapper of one group's store
// has been given to the other group's raft.
func TestAWrapperOnAnotherGroupsRaftAllowsNoOverlap(t *testing.T) {
	withMembers(t, 3, unwrapped, func(t *testing.T, members []*member) {
		leader := members[0]
		startMembers(t, inMemory(t, 3), func(m *member) { m.startRaft(leader.Transport(m.transport, lowtide.TransportOptions{})) })
		_, release := leader.hangFlushes()
		future := leader.raft.Apply(nil, 0)
		idleFor(time.Second)
		require.EqualValues(t, 3, members[1].Stats().LastIndex)
		release()
		require.NoError(t, future.Error())
	})
}

func TestAHungFlushShowsInStatsAndMetrics(t *testing.T) {
	for name, wire := range map[string]wiring{"wrapped": wrapped, "unwrapped": unwrapped} {
		t.Run(name, func(t *testing.T) {
			sink := globalSink(t)
			withMembers(t, 3, wire, func(t *testing.T, members []*member) {
				leader := members[0]
				requireReported := func(want time.Duration) {
					once, cancel := context.WithCancel(t.Context())
					cancel()
					leader.RunMetrics(once, 0)
					require.Equal(t, want, leader.Stats().WriteInProgress)
					require.Contains(t, sink.Data()[0].Gauges, "raft.lowtide.writeInProgress")
					require.EqualValues(t, want.Milliseconds(), sink.Data()[0].Gauges["raft.lowtide.writeInProgress"].Value)
				}
				requireReported(0)
				_, release := leader.hangFlushes()
				future := leader.raft.Apply(nil, 0)
				idleFor(3 * time.Second)
				requireReported(3 * time.Second)
				release()
				require.NoError(t, future.Error())
				requireReported(0)
			})
		})
	}
}

func TestAReadOnlyStoreWrapsNothing(t *testing.T) {
	disk := simdisk.New()
	require.NoError(t, openSim(t, disk, lowtide.Options{}).Close())
	inner := inMemory(t, 1)[0]
	require.Same(t, inner, openSim(t, disk, lowtide.Options{ReadOnly: true}).Transport(inner, lowtide.TransportOptions{}))
}

// This runs on the real clock, and not beside other tests, whose goroutines it would see.
func TestNothingLeaksOrBlocksAfterShutdownAndClose(t *testing.T) {
	for network, connect := range map[string]func(*testing.T, int) []raft.Transport{"in memory": inMemory, "TCP": onLoopback} {
		for order, steps := range map[string][]func(*member){
			"Shutdown first": {(*member).stopRaft, (*member).closeStore},
			"Close first":    {(*member).closeStore, (*member).stopRaft},
		} {
			for state, disturb := range map[string]func(*member, *sync.WaitGroup){"idle": nil, "busy": keepBusy, "answers held": holdAnswers} {
				t.Run(network+", "+order+", "+state, func(t *testing.T) {
					members := startMembers(t, connect(t, 3), wrapped)
					var clients sync.WaitGroup
					clients.Go(func() {
						for _, err := range members[1].Committed(t.Context(), 1) {
							assert.True(t, err == nil || errors.Is(err, lowtide.ErrClosed) || errors.Is(err, raft.ErrRaftShutdown), err)
						}
					})
					for members[1].raft.AppliedIndex() < 3 || members[2].raft.AppliedIndex() < 3 {
						time.Sleep(time.Millisecond)
					}
					followerSteps := steps
					if disturb != nil {
						// Raft's follower panics if it cannot read an entry that has just been committed.
						followerSteps = []func(*member){(*member).stop}
						disturb(members[0], &clients)
					}
					for _, follower := range members[1:] {
						clients.Go(func() { follower.do(followerSteps) })
					}

					stopped := make(chan struct{})
					go func() {
						members[0].do(steps)
						clients.Wait()
						close(stopped)
					}()
					select {
					case <-stopped:
					case <-time.After(time.Minute):
						t.Fatal("still blocked:\n", allStacks())
					}
					require.EventuallyWithT(t, func(t *assert.CollectT) {
						assert.NotContains(t, allStacks(), "lowtide/internal/replication")
					}, time.Minute, time.Millisecond)
				})
			}
		}
	}
}

// keepBusy has clients write until that fails. They do not wait for their futures, some
// of which raft leaves unanswered when it shuts down.
func keepBusy(leader *member, clients *sync.WaitGroup) {
	for range 4 {
		clients.Go(func() {
			for leader.raft.State() == raft.Leader {
				leader.raft.Apply(nil, time.Second)
				time.Sleep(100 * time.Microsecond)
			}
		})
	}
	for leader.raft.CommitIndex() < 50 {
		time.Sleep(time.Millisecond)
	}
}

// holdAnswers hangs the leader's flush until stopping is under way.
func holdAnswers(leader *member, _ *sync.WaitGroup) {
	reached, release := leader.hangFlushes()
	leader.raft.Apply(nil, 0)
	<-reached
	time.Sleep(10 * time.Millisecond) // for the followers to answer
	time.AfterFunc(20*time.Millisecond, release)
}

func allStacks() string {
	stacks := make([]byte, 4<<20)
	return string(stacks[:runtime.Stack(stacks, true)])
}
