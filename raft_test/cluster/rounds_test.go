package cluster

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

// These tests watch what a leader puts on the wire. All their times are simulated.

const (
	kib, mib = 1 << 10, 1 << 20
	// largestExtended is the size up to which the wrapper adds to a request.
	largestExtended = 2 * mib
	flushTime       = 8 * time.Millisecond
)

// wire lies under the wrapper of the first node, which leads.
type wire struct {
	*transport
	// limit is the largest message that it takes, and rate the bytes that it carries to each
	// follower in a second. Zero means any.
	limit, rate int

	mu       sync.Mutex
	free     map[raft.ServerID]time.Time // when all that was sent has been carried
	accepted map[raft.ServerID][]*raft.AppendEntriesRequest
	tooLarge int
}

// onWire describes three voters with raft's own MaxAppendEntries.
func onWire(w *wire, writeSize int) spec {
	w.free, w.accepted = map[raft.ServerID]time.Time{}, map[raft.ServerID][]*raft.AppendEntriesRequest{}
	s := wrapped(3)
	s.maxAppendEntries, s.writeSize, s.trailingLogs, s.fastHeartbeats = 64, writeSize, never, true
	for i := range s.nodes {
		s.nodes[i].flushTime = flushTime
	}
	s.nodes[0].tamper = func(inner raft.Transport) raft.Transport {
		w.transport = inner.(*transport)
		return w
	}
	return s
}

func bytesIn(request *raft.AppendEntriesRequest) (size int) {
	for _, entry := range request.Entries {
		size += len(entry.Data) + len(entry.Extensions) + 64
	}
	return size
}

func (w *wire) AppendEntries(id raft.ServerID, to raft.ServerAddress, request *raft.AppendEntriesRequest, answer *raft.AppendEntriesResponse) error {
	wait, err := w.queue(id, bytesIn(request))
	time.Sleep(min(wait, rpcTimeout))
	if err == nil {
		err = w.transport.AppendEntries(id, to, request, answer)
	}
	if err == nil && answer.Success && len(request.Entries) > 0 {
		w.mu.Lock()
		defer w.mu.Unlock()
		sent := *request
		w.accepted[id] = append(w.accepted[id], &sent)
	}
	return err
}

// queue returns how long a message takes. One that passes the timeout still holds up those behind it.
func (w *wire) queue(id raft.ServerID, size int) (wait time.Duration, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.rate > 0 {
		wait = max(time.Until(w.free[id]), 0) + time.Duration(size)*time.Second/time.Duration(w.rate)
		w.free[id] = time.Now().Add(wait)
	}
	if wait > rpcTimeout || w.limit > 0 && size > w.limit {
		w.tooLarge++
		return wait, errors.New("the message is too large")
	}
	return wait, nil
}

// take returns the requests with entries that n has accepted since the last call.
func (w *wire) take(n *node) []*raft.AppendEntriesRequest {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer delete(w.accepted, n.id)
	return w.accepted[n.id]
}

func mostEntries(requests []*raft.AppendEntriesRequest) (most int) {
	for _, request := range requests {
		most = max(most, len(request.Entries))
	}
	return most
}

// burst has each client make its writes one after another, and returns how long that took.
func (c *cluster) burst(leader *node, clients, writes int) time.Duration {
	c.t.Helper()
	var all sync.WaitGroup
	var done atomic.Int64
	start := time.Now()
	for range clients {
		all.Go(func() {
			for range writes {
				write := c.ledger.newWrite()
				if leader.raft.Apply(encodeWrite(write, c.spec.writeSize), 0).Error() == nil {
					c.ledger.acknowledge(write)
					done.Add(1)
				}
			}
		})
	}
	stuck := time.AfterFunc(2*time.Minute, leader.cut)
	defer stuck.Stop()
	all.Wait()
	require.EqualValues(c.t, clients*writes, done.Load(), "%v", c.journal)
	return time.Since(start)
}

// level requires that every node gets the whole log from a leader that keeps its place.
func (c *cluster) level(leader *node) {
	c.t.Helper()
	term := leader.raft.CurrentTerm()
	c.network.heal()
	c.until("all have caught up", func() bool {
		return !slices.ContainsFunc(c.nodes, func(n *node) bool { return n.raft.AppliedIndex() < leader.raft.LastIndex() })
	})
	c.pass(rpcTimeout) // for the last answers
	require.Equal(c.t, raft.Leader, leader.raft.State(), "%v", c.journal)
	require.Equal(c.t, term, leader.raft.CurrentTerm(), "%v", c.journal)
}

func TestClusterKeepsWorkingOnATransportThatLimitsMessages(t *testing.T) {
	for _, test := range []struct{ limit, writeSize, clients, mostRefused int }{
		{1 * mib, 4 * kib, 400, 6},
		{1 * mib, 16 * kib, 100, 6},
		{1 * mib, 300 * kib, 6, 8},
		{4 * mib, 16 * kib, 200, 0},
		{4 * mib, 1 * mib, 5, 6},
	} {
		t.Run(fmt.Sprintf("%d MiB, entries of %d KiB", test.limit/mib, test.writeSize/kib), func(t *testing.T) {
			w := &wire{limit: test.limit}
			play(t, onWire(w, test.writeSize), func(c *cluster) {
				a := c.lead()
				c.burst(a, test.clients, 3)
				c.level(a)
				c.partition(c.nodes[2])
				c.burst(a, test.clients, 2)
				c.level(a)
			})
			require.LessOrEqual(t, w.tooLarge, test.mostRefused)
		})
	}
}

// A pipeline sends these writes one by one. Without it, those of a whole round trip make one request.
func TestSteadyLargeWritesThatAPipelineCarriedStillPassALimit(t *testing.T) {
	play(t, onWire(&wire{limit: mib}, 400*kib), func(c *cluster) {
		a := c.lead()
		for range 12 {
			c.write(a, 1)
			c.pass(flushTime + time.Millisecond)
		}
		c.level(a)
	})
}

// The link carries raft's own request in 170 ms, and one four times as large not within the timeout.
func TestRequestsStaySmallOnAThinLink(t *testing.T) {
	w := &wire{rate: 400 * kib}
	play(t, onWire(w, kib), func(c *cluster) {
		a := c.lead()
		c.burst(a, 500, 2)
		c.partition(c.nodes[2])
		c.burst(a, 500, 2)
		c.level(a)
	})
	require.Zero(t, w.tooLarge)
}

func TestClusterGoesOnWhenItsLinksTurnThin(t *testing.T) {
	w := new(wire)
	// The clients may happen to fall into rounds that are small enough for the thin link.
	for try := 0; try < 10 && w.tooLarge == 0; try++ {
		w = new(wire)
		play(t, onWire(w, kib), func(c *cluster) {
			a := c.lead()
			c.burst(a, 300, 4)
			w.mu.Lock()
			w.rate = 400 * kib
			w.mu.Unlock()
			c.burst(a, 300, 6)
			c.level(a)
		})
	}
	require.NotZero(t, w.tooLarge)
	require.LessOrEqual(t, w.tooLarge, 8, "one request to each follower, and the heartbeats behind it")
}

func TestNewMemberGainsManyEntriesAFlushInRequestsOfBoundedSize(t *testing.T) {
	w := new(wire)
	s := onWire(w, 2*kib)
	s.founders = 2
	play(t, s, func(c *cluster) {
		a, late := c.lead(), c.nodes[2]
		c.burst(a, 1000, 5)
		c.join(a, late, raft.Nonvoter)
		c.level(a)
		requests := w.take(late)
		require.LessOrEqual(c.t, len(requests), 10, "raft alone needs 79")
		for _, request := range requests {
			require.LessOrEqual(c.t, bytesIn(request), largestExtended)
		}
	})
}

func TestMemberThatIsRemovedUnderLoadHearsOfItAndOfNothingLater(t *testing.T) {
	play(t, onWire(new(wire), 0), func(c *cluster) {
		a, leaving := c.lead(), c.nodes[2]
		leaving.afflict(300*time.Millisecond, nil) // so that a request is under way
		for range 100 {
			c.writeInTurn(a.process, 10)
		}
		c.pass(100 * time.Millisecond)
		removal := a.raft.RemoveServer(leaving.id, 0, 0)
		require.NoError(c.t, removal.Error())
		c.pass(2 * electionTimeout)
		require.NotContains(c.t, c.members(leaving), leaving)
		require.Equal(c.t, removal.Index(), leaving.raft.LastIndex())
		require.Greater(c.t, a.raft.LastIndex(), removal.Index())
	})
}

func TestBurstTakesOneRoundAWriteWhateverOneFollowerDoes(t *testing.T) {
	for name, trouble := range map[string]func(*node){
		"it works":       func(*node) {},
		"it is slow":     func(n *node) { n.afflict(300*time.Millisecond, nil) },
		"its disk hangs": func(n *node) { n.afflict(forever, nil) },
		"it is dead":     func(n *node) { n.cut() },
	} {
		t.Run(name, func(t *testing.T) {
			const clients, writes = 300, 30
			w := new(wire)
			play(t, onWire(w, 0), func(c *cluster) {
				a, b := c.lead(), c.nodes[1]
				trouble(c.nodes[2])
				c.burst(a, clients, 2) // for the allowance to grow
				w.take(b)
				took := c.burst(a, clients, writes)
				requests := len(w.take(b))
				c.t.Log(requests, "requests in", took)
				require.Less(c.t, requests, writes*3/2)
				require.Less(c.t, took, writes*(2*maxLatency+flushTime))
			})
		})
	}
}

func TestNoOverlapFlushesFirstAndStillSendsLargeRequests(t *testing.T) {
	w := new(wire)
	s := onWire(w, 0)
	s.nodes[0].wrapper.NoOverlap = true
	play(t, s, func(c *cluster) {
		a, late := c.lead(), c.nodes[2]
		c.partition(late)
		c.burst(a, 500, 2)
		c.level(a)
		require.Greater(c.t, mostEntries(w.take(late)), 2*s.maxAppendEntries)

		a.afflict(forever, nil)
		c.write(a, 1)
		c.pass(electionTimeout / 2)
		require.Empty(c.t, w.take(late))
	})
}

func TestFollowersCommittedHasALoneWriteOneMessageAfterItsAcknowledgement(t *testing.T) {
	s := onWire(new(wire), 0)
	s.nodes[1].follows = true
	play(t, s, func(c *cluster) {
		a, b := c.lead(), c.nodes[1]
		c.partition(c.nodes[2]) // so that B has answered by then
		for range 10 {
			c.burst(a, 1, 1)
			c.pass(maxLatency + 2*time.Millisecond)
			require.Equal(c.t, a.raft.LastIndex(), b.followed.Load())
			c.pass(commitTimeout / 3)
		}
	})
}
