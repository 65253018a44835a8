package cluster

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lowtide/lowtide"
)

// dice makes a schedule's choices.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) oneTo(n int) int { return 1 + d.IntN(n) }

func (d dice) upTo(limit time.Duration) time.Duration { return time.Duration(d.Int64N(int64(limit))) }

// some returns count of the nodes in a random order, or all if there are fewer.
func (d dice) some(nodes []*node, count int) []*node {
	nodes = slices.Clone(nodes)
	d.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return nodes[:min(count, len(nodes))]
}

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// wrapping says which nodes of a random cluster have the transport wrapper.
type wrapping string

const (
	noneWrapped wrapping = "none"
	someWrapped wrapping = "some"
	allWrapped  wrapping = "all"
)

// randomSpec returns the cluster that a seed stands for. Raft's limits are small,
// so that a few dozen writes have the effect that tens of thousands have by default.
func randomSpec(seed uint64, kind storeKind, wrapped wrapping) spec {
	d := newDice(seed, 2)
	s := spec{
		seed:             seed,
		founders:         oneOf(d, 3, 4, 5, 5, 5, 6, 7),
		fewestVoters:     3,
		trailingLogs:     oneOf[uint64](d, 1, 4, 8, 12, 12, 20),
		maxAppendEntries: oneOf(d, 1, 2, 4, 4, 8),
		snapshotEvery:    oneOf[uint64](d, 0, 0, 10, 40),
		pipelines:        d.oneIn(2),
		noPreVote:        d.oneIn(4),
		writeSize:        oneOf(d, 0, 0, 100, 1000),
	}
	if d.oneIn(3) {
		s.founders, s.fewestVoters = d.oneTo(3), 1
	}
	for range min(7, max(2, s.founders+d.IntN(3))) {
		n := randomNode(d, kind)
		if wrapped == allWrapped || wrapped == someWrapped && d.oneIn(2) {
			n.wrapper = randomWrapper(d)
			n.options.Retention.KeepForFollowers = oneOf(d, 0, 0, 3*time.Second, time.Minute)
		} else if d.oneIn(3) {
			n.bare, n.options.Retention, n.holdAt, n.follows = true, lowtide.Retention{}, 0, false
		}
		// Without the wrapper, raft can make a node diverge that answers once after a failure.
		n.diesWithItsDisk = n.wrapper == nil
		s.nodes = append(s.nodes, n)
	}
	// Between two nodes without the wrapper, raft can make one on raft-boltdb diverge.
	// So a cluster that has such a node has the wrapper on all the others.
	if wrapped == someWrapped && d.oneIn(3) {
		for i := range s.nodes {
			s.nodes[i].bare, s.nodes[i].diesWithItsDisk, s.nodes[i].wrapper = false, false, randomWrapper(d)
		}
		s.nodes[d.IntN(len(s.nodes))] = randomNode(d, onBolt)
	}
	shareSnapstore(newDice(seed, 13), s.nodes)
	return s
}

func randomWrapper(d dice) *lowtide.TransportOptions {
	return &lowtide.TransportOptions{NoOverlap: d.oneIn(8), StallTimeout: oneOf(d, 0, electionTimeout, -1)}
}

func randomNode(d dice, kind storeKind) nodeSpec {
	return nodeSpec{
		store:     kind,
		logCache:  oneOf(d, 0, 0, 4, 64),
		snapshots: plainSnapshots(d.oneTo(3)),
		holdAt:    oneOf[uint64](d, 0, 0, 0, 0, 1, 2, 2, 10, 30),
		parked:    !d.oneIn(3),
		follows:   d.oneIn(5) && kind != onBolt,
		// A message takes 5 to 20 ms, so a follower often answers before its leader has flushed.
		flushTime: oneOf(d, 0, 2*time.Millisecond, 15*time.Millisecond, 70*time.Millisecond),
		options: lowtide.Options{
			SegmentSize: 64 << 10,
			WriteMode:   oneOf(d, lowtide.WriteSyscall, lowtide.WriteMmap),
			Retention: lowtide.Retention{
				KeepForSnapshots: d.oneIn(4),
				MinEntries:       oneOf[uint64](d, 0, 0, 0, 30, 1000),
				MinAge:           oneOf(d, 0, 0, 0, 20*time.Second),
				MaxAge:           oneOf(d, 0, 0, 0, 30*time.Second),
				CheckInterval:    oneOf(d, 3*time.Second, 15*time.Second),
			},
		},
	}
}
