package store

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// tail is a loop over Committed, which runs only when the test asks for more.
type tail struct {
	t       *testing.T
	entries chan *raft.Log
	next    uint64
	err     error // set before entries is closed
}

func tailOf(ctx context.Context, t *testing.T, store *lowtide.Store, from uint64) *tail {
	r := &tail{t: t, entries: make(chan *raft.Log), next: max(from, 1)}
	go func() {
		defer close(r.entries)
		for entry, err := range store.Committed(ctx, from) {
			if r.err != nil {
				t.Error("the sequence went on after", r.err)
			}
			if r.err = err; err == nil {
				select {
				case r.entries <- entry:
				case <-t.Context().Done():
					return
				}
			}
		}
	}()
	return r
}

func (m *member) tail(from uint64) *tail { return tailOf(m.t.Context(), m.t, m.Store, from) }

// read returns the commands that come until the sequence ends or falls silent. It
// requires every index in turn.
func (r *tail) read() (words string, err error) {
	for {
		select {
		case entry, open := <-r.entries:
			if !open {
				return words, r.err
			}
			require.Equal(r.t, r.next, entry.Index)
			if r.next++; entry.Type == raft.LogCommand {
				words = strings.TrimSpace(words + " " + string(entry.Data))
			}
		case <-time.After(time.Second):
			return words, errWaiting
		}
	}
}

var errWaiting = errors.New("the sequence waits for more")

func (r *tail) yields(want string, then error) {
	r.t.Helper()
	words, err := r.read()
	require.Equal(r.t, want, words)
	require.ErrorIs(r.t, err, then)
}

func TestCommittedYieldsInOrderAndWaits(t *testing.T) {
	for name, wire := range map[string]wiring{"wrapped": wrapped, "unwrapped": unwrapped} {
		t.Run(name, func(t *testing.T) {
			withMembers(t, 3, wire, func(_ *testing.T, members []*member) {
				leader := members[0]
				onLeader, onFollower, ahead := leader.tail(0), members[1].tail(3), leader.tail(5)
				onLeader.yields("first", errWaiting)
				ahead.yields("", errWaiting)

				leader.apply("a", "b")
				onLeader.yields("a b", errWaiting)
				onFollower.yields("first a b", errWaiting)
				ahead.yields("b", errWaiting)

				// The leader's log has the entry, and no quorum does.
				_, release1 := members[1].hangFlushes()
				_, release2 := members[2].hangFlushes()
				leader.raft.Apply([]byte("c"), 0)
				onLeader.yields("", errWaiting)
				release1()
				release2()
				idleFor(time.Minute)
				onLeader.yields("c", errWaiting)
			})
		})
	}
}

func TestEveryEndOfCommitted(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(*member, context.CancelFunc)
		want error
	}{
		"the context ends": {func(_ *member, cancel context.CancelFunc) { cancel() }, context.Canceled},
		"raft shuts down":  {func(m *member, _ context.CancelFunc) { m.stopRaft() }, raft.ErrRaftShutdown},
		"the store closes": {func(m *member, _ context.CancelFunc) { m.closeStore() }, lowtide.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			withMembers(t, 1, wrapped, func(t *testing.T, members []*member) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				waiting := tailOf(ctx, t, members[0].Store, 1)
				waiting.yields("first", errWaiting)
				c.end(members[0], cancel)
				waiting.yields("", c.want)

				_, err := tailOf(ctx, t, members[0].Store, 1).read()
				require.ErrorIs(t, err, c.want, "a sequence that starts afterwards")
			})
		})
	}
	t.Run("the loop breaks", func(t *testing.T) {
		withMembers(t, 1, wrapped, func(t *testing.T, members []*member) {
			entries := members[0].Committed(t.Context(), 2)
			for range 2 { // each loop starts afresh
				for entry, err := range entries {
					require.NoError(t, err)
					require.EqualValues(t, 2, entry.Index)
					break
				}
			}
		})
	})
	t.Run("an entry is damaged", func(t *testing.T) {
		withMembers(t, 1, wrapped, func(t *testing.T, members []*member) {
			m := members[0]
			m.apply("<victim>", "later")
			for _, name := range m.disk.Files(simPath) {
				data, err := m.disk.ReadFile(name)
				require.NoError(t, err)
				if offset := strings.Index(string(data), "<victim>"); offset >= 0 {
					require.NoError(t, m.disk.Flip(name, int64(offset)))
				}
			}
			m.tail(1).yields("first", lowtide.ErrCorrupt)
		})
	})
	t.Run("there is no raft", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			disk := simdisk.New()
			_, err := tailOf(t.Context(), t, openSim(t, disk, lowtide.Options{}).Store, 1).read()
			require.ErrorContains(t, err, "AttachRaft")
			tailOf(t.Context(), t, openSim(t, disk, lowtide.Options{ReadOnly: true}).Store, 1).yields("", lowtide.ErrReadOnly)
		})
	})
}

func TestCommittedStopsAtACompactionUnlessAHoldKeepsItsPlace(t *testing.T) {
	withMembers(t, 1, wrapped, func(t *testing.T, members []*member) {
		m := members[0]
		m.apply("a", "b", "c", "d", "e")
		require.NoError(t, m.SetRetention(lowtide.Retention{Snapshots: m.snapshots}))
		require.NoError(t, m.Hold("feed", 5))
		overtaken, held := m.tail(3), m.tail(5)
		synctest.Wait() // each has read one entry
		require.NoError(t, m.raft.Snapshot().Error())

		overtaken.yields("first", raft.ErrLogNotFound)
		require.ErrorContains(t, overtaken.err, "start again from a snapshot")
		held.yields("b c d e", errWaiting)
	})
}

func TestCommittedStopsAtAWipe(t *testing.T) {
	withMembers(t, 3, wrapped, func(t *testing.T, members []*member) {
		leader := members[0]
		tails := []*tail{leader.tail(1), members[1].tail(1)}
		for _, r := range tails {
			r.yields("first", errWaiting)
		}
		require.NoError(t, leader.raft.Restore(&raft.SnapshotMeta{Version: raft.SnapshotVersionMax}, strings.NewReader(""), 0))
		leader.apply("after")
		for _, r := range tails {
			r.yields("", raft.ErrLogNotFound)
		}
		listed, err := members[1].snapshots.List()
		require.NoError(t, err)
		members[1].tail(listed[0].Index+1).yields("after", errWaiting)
	})
}

// A follower has stale entries, and crashes after it has stored the leader's snapshot
// and before raft wipes its log. The leader then commits past them.
func TestCommittedYieldsNothingFromBeforeAnInstalledSnapshot(t *testing.T) {
	const snapshot = 10
	for _, lastStale := range []uint64{5, snapshot - 1, snapshot + 5} {
		for _, listed := range []bool{true, false} {
			t.Run(fmt.Sprintf("stale up to %d, Retention.Snapshots %t", lastStale, listed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					transports := inMemory(t, 2)
					m, leader := newMember(t, transports[0]), transports[1].(*raft.InmemTransport)
					if m.trailing = 1000; listed {
						m.opts.Retention.Snapshots = m.snapshots
					}
					require.NoError(t, m.StoreLogs(entriesAt(1, lastStale, 8)))
					voters := raft.DecodeConfiguration(membershipAt(1, 1, "node0", "node1").Data)
					require.NoError(t, m.SetUint64([]byte("CurrentTerm"), 2))
					sink, err := m.snapshots.Create(raft.SnapshotVersionMax, snapshot, 2, voters, 1, leader)
					require.NoError(t, err)
					require.NoError(t, sink.Close())

					last := uint64(snapshot)
					commit := func(word string) {
						req, resp := &raft.AppendEntriesRequest{
							RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}, Term: 2, PrevLogEntry: last, PrevLogTerm: 2,
							Entries: []*raft.Log{{Index: last + 1, Term: 2, Data: []byte(word)}}, LeaderCommitIndex: last + 1,
						}, new(raft.AppendEntriesResponse)
						require.NoError(t, leader.AppendEntries(m.id, m.transport.LocalAddr(), req, resp))
						require.True(t, resp.Success)
						last++
					}
					restart := func() {
						m.stop()
						m.open()
						wrapped(m)
					}
					requireOnly := func(words string) {
						t.Helper()
						m.tail(3).yields("", raft.ErrLogNotFound)
						m.tail(snapshot+1).yields(words, errWaiting)
					}

					restart()
					requireOnly("")
					if lastStale >= snapshot {
						return // raft accepts nothing more until the leader has replaced the stale entries
					}
					commit("a")
					requireOnly("a")
					// A snapshot of its own agrees with the log, and replaces the evidence.
					require.NoError(t, m.raft.Snapshot().Error())
					requireOnly("a")
					restart()
					commit("b")
					requireOnly("a b")
					require.EqualValues(t, snapshot+1, m.Stats().FirstIndex, "the stale entries have gone")
				})
			})
		}
	}
}
