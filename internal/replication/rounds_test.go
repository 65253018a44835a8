package replication

import (
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

// send begins raft's call with a request for a follower.
func (r *rig) send(to raft.ServerID, req *raft.AppendEntriesRequest) chan error {
	defer synctest.Wait()
	return start(func() error {
		return r.wrapper.AppendEntries(to, raft.ServerAddress(to), req, new(raft.AppendEntriesResponse))
	})
}

// write stores entries that overlap.
func (r *rig) write(indexes ...uint64) {
	for _, index := range indexes {
		require.True(r.t, r.overlaps(entryAt(index)))
	}
}

// flushes returns where the flushes end that have begun since lead.
func (r *rig) flushes() []int64 {
	synctest.Wait()
	r.disk.flushed.L.Lock()
	defer r.disk.flushed.L.Unlock()
	return slices.Clone(r.disk.begun[1:])
}

func TestBatchesShareAFlushThatBeginsAsTheirRequestLeaves(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, r *rig) {
		r.lead()
		r.write(2, 3, 4)
		require.NoError(t, <-r.send("a", request(0, 0)))
		require.NoError(t, <-r.send("b", request(0, 1)))
		require.Empty(t, r.flushes(), "a heartbeat and old entries begin none")

		r.inner.refuses = func(*raft.AppendEntriesRequest) error { return io.EOF } // so that no answer waits for it
		require.Error(t, <-r.send("a", request(1, 1)))
		require.Equal(t, []int64{4}, r.flushes())
		require.NotNil(t, r.roundOf(4))

		r.write(5, 6)
		require.Error(t, <-r.send("a", request(1, 4)))
		require.Equal(t, []int64{4}, r.flushes(), "the next waits for its turn")
	})
}

func TestWhoeverWaitsForARoundBeginsIt(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, r *rig) {
		r.lead()
		r.write(2)
		r.send("a", request(1, 1))
		r.write(3)
		r.send("b", request(1, 2))
		require.Equal(t, []int64{2, 3}, r.flushes())
	})
}

func TestARoundThatNoRequestBeginsIsFlushedInTime(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, r *rig) {
		r.lead()
		r.write(2)
		time.Sleep(longestOpen)
		require.Equal(t, []int64{2}, r.flushes())
	})
}

func TestAFullRoundMakesStoreLogsWaitForTheOneBefore(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, r *rig) {
		large := func(index uint64) *raft.Log {
			return &raft.Log{Index: index, Term: term, Data: make([]byte, maxRequest)}
		}
		r.lead()
		require.True(t, r.overlaps(large(2)))
		stored := r.store(large(3))
		require.False(t, isReady(stored))
		require.Equal(t, []int64{2}, r.flushes())
		r.disk.flush(2, nil)
		require.True(t, isReady(stored))
		require.Equal(t, []int64{2, 3}, r.flushes())
	})
}

func TestTheNextRoundWaitsForTheClientsOfTheLast(t *testing.T) {
	const flush = 8 * ms
	for name, c := range map[string]struct {
		own  uint64 // entries in raft's request
		then func(*rig)
		want uint64
	}{
		"they all come back":      {1, func(r *rig) { r.write(5) }, 5},
		"one stays away":          {1, func(*rig) { time.Sleep(flush / 2) }, 4},
		"raft's request is empty": {0, func(r *rig) { r.write(5) }, 5},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Options{}, func(t *testing.T, r *rig) {
				r.lead()
				r.write(2, 3)
				r.send("a", request(1, 2))
				time.Sleep(flush)
				r.disk.flush(3, nil)

				r.write(4)
				r.send("a", request(3, c.own))
				require.Equal(t, []int64{3}, r.flushes())
				c.then(r)
				require.Equal(t, []int64{3, int64(c.want)}, r.flushes())
				require.Equal(t, c.want, lastCovered(&r.inner.last))
			})
		})
	}
}

func TestARequestThatCannotBeExtendedWaitsForNobody(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, r *rig) {
		r.lead()
		r.attached.Load().covered = true
		r.write(2, 3)
		r.send("a", request(1, 2))
		time.Sleep(8 * ms)
		r.disk.flush(3, nil)

		r.write(4)
		r.send("a", request(3, 1))
		require.EqualValues(t, 4, lastCovered(&r.inner.last))
	})
}

func TestARequestIsExtendedOnlyWithBegunRoundsAndForAMemberThatIsInStep(t *testing.T) {
	for name, c := range map[string]struct {
		to             raft.ServerID
		previous, want uint64
	}{
		"in step":      {"a", 1, 3},
		"backing off":  {"a", 0, 1},
		"not a member": {"gone", 1, 2},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Options{}, func(t *testing.T, r *rig) {
				r.lead()
				require.NoError(t, <-r.send("gone", request(0, 1)))
				r.write(2, 3)
				time.Sleep(longestOpen)
				synctest.Wait()
				r.write(4)
				req := request(c.previous, 1)
				r.send(c.to, req)
				require.Equal(t, c.want, lastCovered(&r.inner.last))
				require.Equal(t, request(c.previous, c.want-c.previous), req, "raft learns what was sent")
			})
		})
	}
}

// The attached raft's log ends at entry 11.
func TestARequestIsNotExtendedWithAnEarlierTermsEntriesThatRaftDoesNotKnowOf(t *testing.T) {
	for entriesTerm, want := range map[uint64]uint64{term - 1: 11, term: 13} {
		withRig(t, Options{}, func(t *testing.T, r *rig) {
			r.attach(voter("a"))
			for index := uint64(1); index <= 13; index++ {
				require.NoError(t, r.disk.entries.StoreLog(&raft.Log{Index: index, Term: entriesTerm}))
			}
			r.disk.Show(r.stateAt(13))
			require.NoError(t, <-r.send("a", request(0, 9)))
			require.NoError(t, <-r.send("a", request(9, 1)))
			require.Equal(t, want, lastCovered(&r.inner.last))
		})
	}
}

func TestARequestInPartsSucceedsOnlyIfTheyAllDo(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, r *rig) {
		r.attach(voter("a"))
		req := request(0, 3)
		for _, entry := range req.Entries {
			entry.Data = make([]byte, smallestPart)
		}
		r.inner.refuses = func(req *raft.AppendEntriesRequest) error {
			if lastCovered(req) == 3 {
				return io.EOF
			}
			return nil
		}
		require.ErrorIs(t, <-r.send("a", req), io.EOF)
		require.Empty(t, r.inner.carried)
		require.ErrorIs(t, <-r.send("a", req), io.EOF)
		require.Equal(t, []uint64{1, 2}, r.inner.carried)

		r.inner.refuses, r.inner.carried = newAgreeable().refuses, nil
		require.NoError(t, <-r.send("a", req))
		require.Equal(t, []uint64{1, 2, 3}, r.inner.carried)
		require.Len(t, req.Entries, 3)
	})
}

func TestADeposedLeaderSendsNothingThatItMayHaveReadSince(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, r *rig) {
		r.lead()
		r.depose()
		for _, req := range []*raft.AppendEntriesRequest{request(1, 1), request(1, 0)} {
			require.ErrorIs(t, <-r.send("a", req), errDeposed)
		}
		require.Equal(t, request(0, 1), &r.inner.last)
	})
}

func TestOnAFastDiskARoundWaitsOnlyForClientsThatHaveBeenPrompt(t *testing.T) {
	const took = 300 * time.Microsecond
	for away, waits := range map[time.Duration]bool{took / 2: true, 2 * took: false} {
		withRig(t, Options{}, func(t *testing.T, r *rig) {
			r.lead()
			last := uint64(1)
			for range promptRounds + 1 {
				time.Sleep(away)
				last++
				require.True(t, r.overlaps(entryAt(last)))
				r.begin(r.newestRound())
				r.disk.flush(int64(last), nil)
				r.followers.get(term, "a", time.Now()).matched = last
				r.endRound(r.attached.Load(), request(last-1, 1), took)
			}
			start := time.Now()
			r.board(t.Context(), request(last, 0))
			require.Equal(t, waits, time.Since(start) > 0, "away for %v", away)
		})
	}
}
