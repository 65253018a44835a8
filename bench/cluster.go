package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
)

// patience is how long anything in a cluster may take before the run fails.
const patience = 30 * time.Second

// A setup is what the contenders' clusters have in common.
type setup struct {
	nodes     int
	roundTrip time.Duration // added between any two nodes
	unbatched bool          // BatchApplyCh is off, as it is by default
	history   shape         // what the log holds at the start
}

// A cluster is a leader in this process, its followers, and a record of the writes that it has taken.
type cluster struct {
	spec         NodeSpec
	leader       *node
	followers    []*follower
	started      int // nodes, with those that have left
	issued       atomic.Uint64
	acknowledged tally
}

// startCluster returns a cluster of nodeKinds[kind] that has a leader, and lasts until the scope ends.
func (e *env) startCluster(kind int, s setup) (*cluster, error) {
	c := &cluster{
		spec:   NodeSpec{Kind: kind, RoundTrip: s.roundTrip, Unbatched: s.unbatched, Patient: e.patient},
		leader: &node{env: e},
	}
	var first raft.Server
	err := c.leader.Open(c.nextSpec(), &first)
	if err != nil {
		return nil, err
	}
	servers := []raft.Server{first}
	for range s.nodes - 1 {
		f, err := e.newFollower(c.nextSpec())
		if err != nil {
			return nil, err
		}
		c.followers = append(c.followers, f)
		servers = append(servers, f.server)
	}
	history := History{raft.Configuration{Servers: servers}, s.history.entries, s.history.size}
	err = errors.Join(c.leader.Fill(history, nil), c.callFollowers("Fill", history))
	if err != nil {
		return nil, err
	}
	for i := range uint64(s.history.entries) {
		c.acknowledged.add(payload(2+i, s.history.size))
	}
	err = errors.Join(c.leader.Start(none{}, nil), c.callFollowers("Start", none{}))
	if err != nil {
		return nil, err
	}

	// The first node is told to stand, before a timeout has another do so.
	request := raft.TimeoutNowRequest{RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}}
	err = c.leader.transport.TimeoutNow(first.ID, first.Address, &request, new(raft.TimeoutNowResponse))
	if err != nil {
		return nil, err
	}
	_, err = await(e, "a leader", c.leader.LeaderCh())
	if err != nil {
		return nil, err
	}
	return c, e.confirm(c)
}

// nextSpec describes one more node.
func (c *cluster) nextSpec() NodeSpec {
	c.started++
	spec := c.spec
	spec.ID = raft.ServerID(strconv.Itoa(c.started))
	return spec
}

// callFollowers runs a method that has no reply on all followers at once.
func (c *cluster) callFollowers(method string, arg any) (err error) {
	var waits []func() error
	for _, f := range c.followers {
		waits = append(waits, f.begin(method, arg, nil))
	}
	for _, wait := range waits {
		err = errors.Join(err, wait())
	}
	return err
}

// write applies one command, and waits for the result.
func (c *cluster) write(size int) error {
	data := payload(c.issued.Add(1), size)
	err := c.leader.Apply(data, 0).Error()
	if err == nil {
		c.acknowledged.add(data)
	}
	return err
}

// confirm brings the followers level, and checks that every node has applied the writes
// that were acknowledged, and no others.
func (e *env) confirm(c *cluster) error {
	deadline := time.Now().Add(patience)
	for slices.ContainsFunc(c.followers, c.isBehind) && time.Now().Before(deadline) {
		// A barrier carries the commit index, which would else wait for raft's CommitTimeout.
		err := errors.Join(c.leader.Barrier(0).Error(), e.sleep(time.Millisecond))
		if err != nil {
			return err
		}
	}
	// The leader may still be applying its history.
	err := c.leader.AwaitApplied(c.acknowledged.total().Entries, new(time.Time))
	err = errors.Join(err, c.checkTotal(c.leader.conf.LocalID, c.leader.fsm.total()))
	for _, f := range c.followers {
		err = errors.Join(err, c.checkApplied(f))
	}
	return err
}

// isBehind is false for a follower that does not answer, which checkApplied then reports.
func (c *cluster) isBehind(f *follower) bool {
	var got Total
	err := f.call("Applied", none{}, &got)
	return err == nil && got.Entries < c.acknowledged.total().Entries
}

func (c *cluster) checkApplied(f *follower) error {
	var got Total
	err := f.call("Applied", none{}, &got)
	if err != nil {
		return err
	}
	return c.checkTotal(f.server.ID, got)
}

func (c *cluster) checkTotal(id raft.ServerID, got Total) error {
	want := c.acknowledged.total()
	if got != want {
		return fmt.Errorf("node %s has applied %v, but the clients wrote %v", id, got, want)
	}
	return nil
}

// await receives from ch, unless that takes too long or the run is interrupted.
func await[T any](e *env, what string, ch <-chan T) (v T, err error) {
	select {
	case v = <-ch:
		return v, nil
	case <-time.After(patience):
		return v, fmt.Errorf("waited %v for %s", patience, what)
	case <-e.ctx.Done():
		return v, e.ctx.Err()
	}
}
