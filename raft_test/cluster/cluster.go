package cluster

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// node is a machine: what outlasts a power cut.
type node struct {
	id       raft.ServerID
	spec     nodeSpec
	disk     *simdisk.Disk
	boltPath string
	*process // the latest
}

func (n *node) String() string { return string(n.id) }

func (n *node) as(suffrage raft.ServerSuffrage) raft.Server {
	return raft.Server{Suffrage: suffrage, ID: n.id, Address: raft.ServerAddress(n.id)}
}

// cluster is the nodes, and the things that a test can do to them.
type cluster struct {
	t       *testing.T
	spec    spec
	rng     *rand.Rand
	journal *journal
	ledger  *ledger
	network *network
	nodes   []*node
	clients sync.WaitGroup
	changes atomic.Int32 // of the members or the leader, that are under way
	aiming  atomic.Bool  // faults at raft's calls, and late snapshots
	healed  bool         // for good
}

// longestRun is far more simulated time than any run needs.
const longestRun = 2 * time.Hour

// simulate starts a cluster in a bubble of simulated time, hands it to drive, and
// returns the record of what happened. live may be nil.
func simulate(t *testing.T, s spec, live io.Writer, drive func(*cluster)) (j *journal) {
	// A panic that ends the test binary prints this label with its goroutine.
	pprof.SetGoroutineLabels(pprof.WithLabels(t.Context(), pprof.Labels("run", t.Name(), "seed", fmt.Sprint(s.seed))))
	var own bubble
	defer own.excuseRaftsLeak()
	synctest.Test(t, func(t *testing.T) {
		own, j = currentBubble(), newJournal(live)
		j.notef("%v", s)
		c := &cluster{
			t: t, spec: s, rng: rand.New(rand.NewPCG(s.seed, 1)),
			journal: j, ledger: newLedger(j),
		}
		c.network = newNetwork(s, j)
		// Raft's timers would keep a run that waits for ever going for ever.
		watchdog := time.AfterFunc(longestRun, func() { panic(fmt.Sprintf("%vthe run does not end", j)) })
		defer watchdog.Stop()
		defer c.close()
		for i, described := range s.nodes {
			n := &node{id: raft.ServerID(rune('A' + i)), spec: described}
			j.notef("%v: %v", n, described)
			c.nodes = append(c.nodes, n)
			c.replace(n)
		}
		for _, n := range c.nodes[:s.founders] {
			c.open(n)
			founders := membership(c.nodes[:s.founders])
			n.must("bootstrap", raft.BootstrapCluster(n.config, n.logs, n.stable, n.snapshots, n.transport, founders))
		}
		for _, n := range c.nodes {
			require.NoError(t, n.run(), "%v%v cannot start", j, n)
		}
		drive(c)
	})
	return j
}

func (c *cluster) close() {
	c.network.dropStragglers()
	for _, n := range c.nodes {
		if n.process != nil {
			n.cut()
		}
	}
	for _, n := range c.nodes {
		if n.process != nil {
			<-n.halted
		}
	}
	c.clients.Wait()
	time.Sleep(rpcTimeout) // for the requests that pipelines still have under way
}

func membership(nodes []*node) (members raft.Configuration) {
	for _, n := range nodes {
		members.Servers = append(members.Servers, n.as(n.spec.suffrage))
	}
	return members
}

// replace gives n, which is new or halted, an empty disk and a process that has
// not started raft yet.
func (c *cluster) replace(n *node) {
	n.disk = simdisk.New()
	if n.spec.store == onBolt {
		n.boltPath = filepath.Join(c.t.TempDir(), "raft.db")
	}
	c.boot(n)
	if n.spec.store != onBolt && n.spec.holdAt > 0 {
		c.open(n)
		n.must("place its hold", n.lowtide.Hold(holdName, n.spec.holdAt))
	}
}

// reboot gives n, whose power is cut, a process that has yet to open its stores.
func (c *cluster) reboot(n *node) {
	<-n.halted
	n.disk = n.remains
	c.boot(n)
}

// open opens n's stores, for work on them before raft starts.
func (c *cluster) open(n *node) {
	require.NoError(c.t, n.openStores(), "%v%v cannot open its stores", c.journal, n)
}

// restart starts those of the nodes whose power is cut, or whose store has failed for good.
func (c *cluster) restart(nodes ...*node) {
	for _, n := range nodes {
		if n.alive() && !n.failed() || c.ruined() {
			continue
		}
		n.cut()
		before := n.process
		c.reboot(n)
		err := n.run()
		if err != nil {
			c.journal.failf(cannotStart, "%v: %v", n, err)
			n.cut()
			<-n.halted
			n.process = before // whose raft can still be asked what it last knew
			continue
		}
		// A quorum often hides that a leader committed an entry before its own flush.
		// Without the wrapper, an old snapshot can make raft wipe such an entry.
		if committed := before.committed.Load(); n.spec.wrapper != nil && n.foundAtStart.index < committed {
			c.journal.failf(unflushed, "%v had committed entry %d", n, committed)
		}
	}
}

func (c *cluster) restartAll() {
	for _, n := range c.nodes {
		n.cut()
	}
	c.restart(c.nodes...)
}

// ruined reports whether a node has failed to start.
func (c *cluster) ruined() bool { return slices.Contains(c.journal.failures(), cannotStart) }

// over reports whether there is no point in going on.
func (c *cluster) over() bool { return c.ruined() || c.ledger.isSplit() }

// partition heals the network, and then parts side from the other nodes.
func (c *cluster) partition(side ...*node) {
	c.journal.notef("  %v are cut off", side)
	c.network.heal()
	for _, in := range side {
		for _, out := range without(c.nodes, side...) {
			c.network.sever(link{in.id, out.id})
			c.network.sever(link{out.id, in.id})
		}
	}
}

// disarm takes back every power cut that has not struck yet, and cures the disks.
func (c *cluster) disarm() {
	for _, n := range c.nodes {
		n.trap.Store(nil)
		n.cure()
		for o := range n.outages {
			n.outages[o].Store(0)
		}
	}
}

// heal ends every fault.
func (c *cluster) heal() {
	c.disarm()
	c.network.heal()
	c.restart(c.nodes...)
}

// pass lets time go by, and returns with every node at rest.
func (c *cluster) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// await reports whether done came true within limit.
func (c *cluster) await(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); c.pass(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// awaitLeader reports whether some node leads within a few elections.
func (c *cluster) awaitLeader() bool {
	return c.await(4*electionTimeout, func() bool { return c.leader() != nil })
}

// awaitElection returns the next node to win an election, before any of its
// requests has arrived. It returns nil if none wins within limit.
func (c *cluster) awaitElection(limit time.Duration) *node {
	var term uint64
	if leader := c.leader(); leader != nil {
		term = leader.raft.CurrentTerm()
	}
	for range limit / (minLatency - time.Millisecond) {
		c.pass(minLatency - time.Millisecond)
		if leader := c.leader(); leader != nil && leader.raft.CurrentTerm() > term {
			return leader
		}
	}
	return nil
}

func (c *cluster) running() []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !n.alive() })
}

// leader returns the running node that leads in the highest term, or nil.
func (c *cluster) leader() (leader *node) {
	for _, n := range c.running() {
		if n.raft.State() == raft.Leader && (leader == nil || n.raft.CurrentTerm() > leader.raft.CurrentTerm()) {
			leader = n
		}
	}
	return leader
}

// members returns the nodes in the latest configuration that n knows.
func (c *cluster) members(n *node) []*node {
	servers := n.servers()
	return slices.DeleteFunc(slices.Clone(c.nodes), func(other *node) bool {
		return !slices.ContainsFunc(servers, func(s raft.Server) bool { return s.ID == other.id })
	})
}

// voters returns those of n's members that vote.
func (c *cluster) voters(n *node) []*node {
	servers := n.servers()
	return slices.DeleteFunc(slices.Clone(c.nodes), func(other *node) bool { return !slices.Contains(servers, other.as(raft.Voter)) })
}

func without(nodes []*node, gone ...*node) []*node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return slices.Contains(gone, n) })
}

// write has count clients send a write each to n. It does not wait for them.
func (c *cluster) write(n *node, count int) {
	for range count {
		c.writeInTurn(n.process, 1)
	}
}

// writeInTurn has one client send p so many writes, each once the one before has succeeded.
func (c *cluster) writeInTurn(p *process, writes int) {
	write := c.ledger.newWrite()
	var future raft.ApplyFuture
	c.request(p, func() raft.Future {
		future = p.raft.Apply(encodeWrite(write, c.spec.writeSize), time.Second)
		if p.spec.sheltered && errors.Is(p.outcome(future), raft.ErrAbortedByRestore) {
			c.ledger.abort(future.Index(), write)
		}
		return future
	}, func() {
		c.ledger.acknowledge(write)
		p.committed.Store(max(p.committed.Load(), future.Index()))
		if writes > 1 {
			c.writeInTurn(p, writes-1)
		}
	})
}

// request makes a call to p on a client's goroutine, and runs succeeded if the
// client learns of success before p loses power.
func (c *cluster) request(p *process, call func() raft.Future, succeeded func()) {
	if !p.alive() {
		return
	}
	c.clients.Go(func() {
		if p.outcome(call()) == nil && p.alive() {
			succeeded()
		}
	})
}

// snapshot has n take a snapshot and compact its log, if raft is willing.
func (c *cluster) snapshot(n *node) {
	if n.alive() && n.outcome(n.raft.Snapshot()) == nil {
		c.journal.notef("  after a snapshot, %v", n.process)
	}
}
