package cluster

import (
	"cmp"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

const stepsPerSchedule = 40

// step is one thing that a schedule can do. Unless it needs a leader, the one
// that it is given may be nil.
type step struct {
	name        string
	weight      int
	needsLeader bool
	do          func(c *cluster, d dice, leader *node)
}

var steps = []step{
	{"write", 6, true, startClients},
	{"take snapshots", 3, false, takeSnapshots},
	{"read under the holds", 3, false, readUnderHolds},
	{"heal", 5, false, func(c *cluster, _ dice, _ *node) { c.heal() }},
	{"partition", 2, false, func(c *cluster, d dice, _ *node) { c.partition(d.some(c.nodes, d.oneTo(len(c.nodes)/2))...) }},
	{"sever single links", 1, false, severLinks},
	{"leave followers behind", 2, true, leaveBehind},
	{"depose the leader", 3, true, depose},
	{"leave followers behind, and depose the leader", 4, true, func(c *cluster, d dice, leader *node) {
		leaveBehind(c, d, leader)
		depose(c, d, leader)
	}},
	{"cut power", 2, false, cutPower},
	{"cut power in a write", 3, false, setTrap},
	{"restart", 2, false, func(c *cluster, _ dice, _ *node) { c.restart(c.nodes...) }},
	{"slow a disk down, or make it fail", 2, true, afflictDisk},
	{"fail calls for a while", 2, true, failCalls},
	{"have a follower stand at once", 1, true, usurp},
	{"change members", 3, true, changeMembers},
	{"transfer leadership", 1, true, func(c *cluster, d dice, leader *node) {
		if others := without(c.voters(leader), leader); len(others) > 0 {
			c.write(leader, d.oneTo(5))
			c.transfer(leader, oneOf(d, others...))
		}
	}},
	{"Restore or RecoverCluster", 1, false, goAroundConsensus},
}

// runSchedule takes the seed's steps, and then has the cluster converge. At the end
// every node must be able to start.
func (c *cluster) runSchedule() {
	var weighted []step
	for _, s := range steps {
		weighted = append(weighted, slices.Repeat([]step{s}, s.weight)...)
	}
	c.aiming.Store(true)
	for i := range uint64(stepsPerSchedule) {
		// Each step has its own dice, so that the course of one does not change the next.
		d := newDice(c.spec.seed, 100+i)
		s, pause := oneOf(d, weighted...), d.upTo(oneOf(d, 50*time.Millisecond, electionTimeout, 2*electionTimeout))
		supervised := !d.oneIn(3) // the nodes that an aimed fault strikes are soon back
		if s.needsLeader && !c.awaitLeader() {
			c.journal.notef("heal, for want of a leader")
			c.heal()
			c.awaitLeader()
		}
		if leader := c.leader(); leader != nil || !s.needsLeader {
			c.journal.notef("%s", s.name)
			s.do(c, d, leader)
		}
		c.pass(pause)
		if supervised {
			c.restart(slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !n.struck.Load() })...)
		}
		if c.over() {
			return
		}
	}
	c.converge()
	if !c.over() {
		c.journal.notef("restart every node")
		c.restartAll()
	}
}

// startClients often has them write again after an answer, which is what a round gathers for.
func startClients(c *cluster, d dice, leader *node) {
	total, each := d.oneTo(25), oneOf(d, 1, 3, 5)
	for range max(1, total/each) {
		c.writeInTurn(leader.process, each)
	}
}

func takeSnapshots(c *cluster, d dice, _ *node) {
	for _, n := range d.some(c.nodes, d.oneTo(len(c.nodes))) {
		c.snapshot(n)
	}
}

func readUnderHolds(c *cluster, _ dice, _ *node) {
	for _, n := range c.nodes {
		c.pass(0)
		if n.alive() {
			n.read(c.ledger)
			n.moveHold()
		}
	}
}

// severLinks breaks links in one direction, so that requests arrive and their
// answers do not.
func severLinks(c *cluster, d dice, _ *node) {
	for range d.oneTo(len(c.nodes)) {
		ends := d.some(c.nodes, 2)
		c.journal.notef("  %v cannot reach %v", ends[0], ends[1])
		c.network.sever(link{ends[0].id, ends[1].id})
	}
}

// leaveBehind cuts off a minority and writes until they will need a snapshot.
func leaveBehind(c *cluster, d dice, leader *node) {
	members := c.members(leader)
	c.partition(d.some(without(members, leader), d.oneTo(max(1, (len(members)-1)/2)))...)
	c.write(leader, int(c.spec.trailingLogs)+d.oneTo(10))
	c.pass(electionTimeout)
	c.snapshot(leader)
}

// depose cuts the leader off with a minority, which gets entries that will never
// commit. The minority is those furthest behind, so they may get a snapshot first.
func depose(c *cluster, d dice, leader *node) {
	members := c.members(leader)
	followers := d.some(without(members, leader), len(members))
	slices.SortStableFunc(followers, func(a, b *node) int { return cmp.Compare(a.raft.LastIndex(), b.raft.LastIndex()) })
	along := followers[:max(0, (len(members)-1)/2-1)]
	if d.oneIn(4) {
		along = along[:d.IntN(len(along)+1)]
	}
	if !d.oneIn(4) {
		c.snapshot(leader)
	}
	c.restart(along...)
	c.partition(append(along, leader)...)
	c.write(leader, oneOf(d, 1, 3, 3, 8, 25))
	if successor := c.awaitElection(5 * electionTimeout); successor != nil && d.oneIn(5) {
		// The successor commits nothing either, so the old leader's entries may yet.
		c.partition(append(along, successor)...)
		c.awaitElection(5 * electionTimeout)
	}
	if d.oneIn(3) {
		c.snapshot(leader)
	}
	if successor := c.leader(); successor != nil {
		c.write(successor, d.oneTo(15))
	}
	if !d.oneIn(3) {
		c.pass(d.upTo(electionTimeout))
		c.journal.notef("  the network heals")
		c.network.heal()
		c.pass(d.upTo(3 * electionTimeout))
	}
}

// victims returns the nodes that lose power together: often one, sometimes all.
func victims(c *cluster, d dice) []*node {
	return d.some(c.nodes, oneOf(d, 1, 1, d.oneTo(len(c.nodes)), len(c.nodes)))
}

// cutPower strikes while writes are under way.
func cutPower(c *cluster, d dice, leader *node) {
	nodes, delay := victims(c, d), d.upTo(5*maxLatency)
	if leader != nil {
		c.write(leader, d.oneTo(10))
	}
	c.pass(delay)
	for _, n := range nodes {
		n.cut()
	}
}

// setTrap leaves a power cut for a later step, or a write of its own, to set off.
func setTrap(c *cluster, d dice, leader *node) {
	var processes []*process
	for _, n := range victims(c, d) {
		processes = append(processes, n.process)
	}
	processes[0].setTrap(d.oneTo(8), processes[1:]...)
	if d.oneIn(2) && leader != nil {
		c.write(leader, d.oneTo(10))
	}
}

// afflictDisk most often picks the leader. The longest delay is past every StallTimeout.
func afflictDisk(c *cluster, d dice, leader *node) {
	oneOf(d, leader, leader, oneOf(d, c.nodes...)).afflict(oneOf(d, 0, 200*time.Millisecond, 6*time.Second), oneOf(d, nil, nil, simdisk.ErrIO))
	c.write(leader, d.oneTo(10))
}

// failCalls begins an outage amid writes.
func failCalls(c *cluster, d dice, leader *node) {
	n := oneOf(d, leader, oneOf(d, c.nodes...), oneOf(d, c.nodes...))
	for range d.oneTo(2) {
		n.suffer(outage(d.IntN(int(outageKinds))), d.upTo(3*electionTimeout))
	}
	c.write(leader, d.oneTo(10))
}

// usurp has clients write to a leader while it is overthrown.
func usurp(c *cluster, d dice, leader *node) {
	others := without(c.voters(leader), leader)
	if len(others) == 0 {
		return
	}
	successor := oneOf(d, others...)
	c.overthrow(leader, successor)
	defer c.network.heal()
	for range d.oneTo(6) {
		c.pass(d.upTo(commitTimeout))
		c.write(leader, 1)
	}
}

// changeMembers makes a few changes, each amid writes.
func changeMembers(c *cluster, d dice, leader *node) {
	for range d.oneTo(3) {
		n, voters := oneOf(d, c.nodes...), c.voters(leader)
		c.write(leader, d.IntN(4))
		switch {
		case len(voters)-int(c.changes.Load()) <= 3 && !c.agreeOnMembers(leader):
			// Two changes that both failed can leave so few voters unable to elect anyone,
			// on any store. Raft refuses its vote to a node that it believes to have none.
		case !slices.Contains(c.members(leader), n) && d.oneIn(4):
			c.join(leader, n, raft.Nonvoter)
		case !slices.Contains(voters, n):
			c.admit(leader, n)
		case len(voters) <= c.spec.fewestVoters:
		case n == leader && len(voters) == 2:
			// If the other voter missed that entry, raft could never elect either again.
		case d.oneIn(3):
			c.demote(leader, n)
		default:
			c.remove(leader, n)
		}
		c.pass(d.upTo(commitTimeout))
	}
}

func goAroundConsensus(c *cluster, d dice, _ *node) {
	if d.oneIn(3) {
		c.recoverCluster()
	} else {
		c.restore()
	}
}
