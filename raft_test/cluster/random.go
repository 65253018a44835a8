package cluster

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/lowtide/lowtide"
)

// dice makes a schedule's choices. Any goroutine may throw them.
type dice struct{ *rand.Rand }

type lockedSource struct {
	mu     sync.Mutex
	source rand.Source
}

func (s *lockedSource) Uint64() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.source.Uint64()
}

func newDice(seed, stream uint64) dice {
	return dice{rand.New(&lockedSource{source: rand.NewPCG(seed, stream)})}
}

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) oneTo(n int) int { return 1 + d.IntN(n) }

func (d dice) upTo(limit time.Duration) time.Duration {
	return time.Duration(1 + d.Int64N(int64(limit)))
}

// some returns count of the nodes in a random order, or all if there are fewer.
func (d dice) some(nodes []*node, count int) []*node {
	nodes = slices.Clone(nodes)
	d.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return nodes[:min(count, len(nodes))]
}

func oneOf[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// kind says what the nodes of a random cluster run on. A seed gives every kind the same
// settings, as far as they apply, and the same steps.
type kind struct {
	name string
	// fit makes a node that has every option into one of this kind.
	fit func(n *nodeSpec, d dice, in place)
	// allowed lists the outcomes that do not fail the test.
	allowed []*outcome
}

// place is what a kind may go by, besides its dice.
type place struct {
	floors bool // in this cluster, stores without the wrapper have options too
	chosen bool // true of one founder
}

var (
	allowedAlone = slices.Concat(survivable, []*outcome{racedOutcome, forgotOutcome, unseenOutcome})

	raftnodeKind   = &kind{"raftnode", func(n *nodeSpec, _ dice, _ place) { n.useRaftnode() }, []*outcome{fineOutcome}}
	aloneKind      = &kind{"alone", fitAlone, allowedAlone}
	mixedKind      = &kind{"mixed", fitMixed, allowedAlone}
	boltKind       = &kind{"bolt", func(n *nodeSpec, _ dice, _ place) { n.useBolt() }, outcomes}
	besideBoltKind = &kind{"beside-bolt", fitBesideBolt, []*outcome{boltsOutcome, fineOutcome}}

	kinds = []*kind{raftnodeKind, aloneKind, mixedKind, boltKind, besideBoltKind}
)

func fitAlone(n *nodeSpec, d dice, in place) {
	n.store = oneOf(d, onLowtide, onLowtide, onDropIn)
	n.wrapper, n.options.Retention.KeepForFollowers = nil, 0
	if !in.floors {
		n.dropOptions()
	}
}

func fitMixed(n *nodeSpec, d dice, in place) {
	switch d.IntN(3) {
	case 0:
		n.useRaftnode()
	case 1:
		fitAlone(n, d, in)
	default: // the four calls
	}
}

func fitBesideBolt(n *nodeSpec, _ dice, in place) {
	if in.chosen {
		n.useBolt()
		n.sheltered = true
	} else {
		n.useRaftnode()
	}
}

func (s *nodeSpec) useRaftnode() {
	s.store, s.logCache, s.separateStable = onRaftnode, 0, false
	if s.wrapper == nil {
		s.wrapper = &lowtide.TransportOptions{}
	}
	s.useSnapstore(s.snapstore.Retain, s.snapstore.Compress, s.options.Keys != nil)
}

func (s *nodeSpec) useBolt() {
	s.store, s.wrapper, s.separateStable = onBolt, nil, false
	s.dropOptions()
}

// dropOptions leaves only the size of segments, which lets a short run fill some.
func (s *nodeSpec) dropOptions() {
	s.bare, s.holdAt, s.follows = true, 0, false
	s.options = lowtide.Options{SegmentSize: s.options.SegmentSize}
}

// randomSpec returns the cluster that a seed stands for. Raft's limits are small,
// so that a few dozen writes have the effect that tens of thousands have by default.
func randomSpec(seed uint64, k *kind) spec {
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
		fastHeartbeats:   !d.oneIn(4),
	}
	if d.oneIn(3) {
		s.founders, s.fewestVoters = d.oneTo(3), 1
	}
	floors, failsAbove, chosen := d.oneIn(4), d.oneIn(3), d.IntN(s.founders)
	for i := range min(7, max(2, s.founders+d.IntN(3))) {
		n := randomNode(d)
		n.failsAbove = failsAbove
		k.fit(&n, newDice(seed, uint64(10+i)), place{floors: floors, chosen: i == chosen})
		s.nodes = append(s.nodes, n)
	}
	return s
}

// randomNode returns a node that makes the four calls.
func randomNode(d dice) nodeSpec {
	n := nodeSpec{
		store:          onLowtide,
		logCache:       oneOf(d, 0, 0, 4, 64),
		separateStable: d.oneIn(4),
		unmapped:       d.oneIn(3),
		holdAt:         oneOf[uint64](d, 0, 0, 0, 0, 1, 2, 2, 10, 30),
		attachDelay:    oneOf(d, 0, 0, maxLatency),
		parked:         !d.oneIn(3),
		follows:        d.oneIn(5),
		wrapper:        &lowtide.TransportOptions{NoOverlap: d.oneIn(8), StallTimeout: oneOf(d, 0, electionTimeout, -1)},
		// A message takes 5 to 20 ms, so a follower often answers before its leader has flushed.
		flushTime: oneOf(d, 0, 2*time.Millisecond, 15*time.Millisecond, 70*time.Millisecond),
		options: lowtide.Options{
			SegmentSize: 64 << 10,
			WriteMode:   oneOf(d, lowtide.WriteSyscall, lowtide.WriteMmap),
			Retention: lowtide.Retention{
				KeepForSnapshots: d.oneIn(4),
				KeepForFollowers: oneOf(d, 0, 0, 3*time.Second, time.Minute),
				MinEntries:       oneOf[uint64](d, 0, 0, 0, 30, 1000),
				MinAge:           oneOf(d, 0, 0, 0, 20*time.Second),
				MaxAge:           oneOf(d, 0, 0, 0, 30*time.Second),
				CheckInterval:    oneOf(d, 3*time.Second, 15*time.Second),
			},
		},
	}
	retain := d.oneTo(3)
	n.snapshots, n.snapstore.Retain = plainSnapshots(retain), retain
	if d.oneIn(2) {
		n.useSnapstore(retain, d.oneIn(2), d.oneIn(2))
	}
	return n
}
