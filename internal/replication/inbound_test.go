package replication

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

// passesBy has a heartbeat arrive on the fast path, and reports whether raft's handler has got it.
func (r *rig) passesBy(term uint64) bool {
	handled := make(chan error, 1)
	r.wrapper.SetHeartbeatHandler(func(raft.RPC) { handled <- nil })
	go r.inner.heartbeat(raft.RPC{Command: heartbeatIn(term), RespChan: make(chan raft.RPCResponse, 1)})
	return isReady(handled)
}

func TestNoRequestReachesRaftBeforeAttachRaftUnlessThatFailsToCome(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, r *rig) {
		defer r.closeWrapper()
		inbound := r.wrapper.Consumer()
		taken := start(func() error {
			r.inner.requests <- raft.RPC{Command: request(1, 1), RespChan: make(chan raft.RPCResponse, 1)}
			return nil
		})
		time.Sleep(time.Minute) // in NewRaft
		require.False(t, isReady(taken))
		require.Equal(t, unknownVersion().Command, (<-inbound).Command)
		time.Sleep(attachPatience - 1)
		require.False(t, isReady(taken))
		require.False(t, r.passesBy(term))

		time.Sleep(time.Nanosecond)
		accept(inbound) // the request, or the heartbeat before it
		require.True(t, isReady(taken))
		require.True(t, r.passesBy(term))
	})
}

func TestAHeartbeatPassesTheMainLoopByOnlyAtASteadyFollowerOfItsTerm(t *testing.T) {
	const quiet = 600 * ms // more than half of raft's HeartbeatTimeout
	for name, c := range map[string]struct {
		term   uint64
		handle any // what raft has yet to answer
		wait   time.Duration
		want   bool
	}{
		"it is idle":                {term + 1, nil, 0, true},
		"it is slow to store":       {term + 1, &raft.AppendEntriesRequest{Term: term + 1, PrevLogEntry: 20}, quiet, true},
		"a later term":              {term + 2, nil, 0, false},
		"it may be about to stand":  {term + 1, nil, quiet, false},
		"it is considering a vote":  {term + 1, new(raft.RequestVoteRequest), 0, false},
		"it has been told to stand": {term + 1, new(raft.TimeoutNowRequest), 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, Options{}, func(t *testing.T, r *rig) {
				defer r.closeWrapper()
				r.attach(voter("a"))
				r.depose()
				inbound := r.consume()
				accept(inbound) // the wrapper's look at a raft that has stepped down
				if c.handle != nil {
					r.receive(raft.RPC{Command: c.handle})
					rpc := <-inbound
					defer rpc.Respond(&raft.AppendEntriesResponse{Success: true}, nil)
				}
				time.Sleep(c.wait)
				synctest.Wait()
				require.Equal(t, c.want, r.passesBy(c.term))
			})
		})
	}
}

func TestARaftThatWinsWhileItsMembersAreCheckedIsCheckedAgainWhenItStepsDown(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, r *rig) {
		defer r.closeWrapper()
		r.attach(voter("a"))
		node := r.attached.Load()
		r.depose()
		winAgain := func() { time.Sleep(10 * node.heartbeatTimeout()) }
		r.disk.onLook.Store(&winAgain)
		inbound := r.consume()
		accept(inbound)
		time.Sleep(time.Minute)
		require.Equal(t, raft.Leader, node.State())

		r.peers.requests <- raft.RPC{Command: heartbeatIn(node.CurrentTerm() + 1), RespChan: make(chan raft.RPCResponse, 1)}
		select {
		case rpc := <-inbound:
			rpc.Respond(nil, raft.ErrUnsupportedProtocol)
		case <-time.After(time.Minute):
			t.Error("the wrapper has not looked at raft again")
		}
	})
}

func TestAStandInTakesThePlaceOfNoEntryThatRaftCanFind(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, r *rig) {
		require.NoError(t, r.disk.entries.StoreLog(entryAt(5)))
		require.Nil(t, r.StandIn(6, false), "none is wanted")
		r.standIn.Store(6)
		require.Equal(t, &raft.Log{Index: 6, Type: raft.LogNoop}, r.StandIn(6, false))
		r.standIn.Store(5)
		require.Nil(t, r.StandIn(5, false))
		require.NotNil(t, r.StandIn(5, true), "the entry is hidden")
	})
}
