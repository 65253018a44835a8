package main

import (
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"slices"
	"time"
)

const clusterName = "cluster"

func init() { register(clusterName, 70, measureClusters) }

// A load is one row of the cluster's tables.
type load struct {
	name, label string // for -loads, and for the reader
	rounds      int
	turn        func(*env, *cluster, *sample) error
	report      func(clusterTables, string, samples) *row // returns the main row
	withBolt    bool                                      // raft-boltdb, which takes the longest, runs too
	isCold      bool                                      // no turn comes first to warm up
}

var loadsOnPage = []string{"burst-1", "burst-8", "burst-64", "burst-512", "large-48", "far-1", "far-512", "feed", "join"}

// A loadGroup is the loads that share their clusters.
type loadGroup struct {
	setup
	loads []load
}

func (s scale) loadGroups() []loadGroup {
	// The history takes a store past its first, small files.
	history := shape{s.size(128), 64 * kib}
	const far = "20 ms apart, "
	return []loadGroup{
		{setup{nodes: 3, history: history}, []load{
			burstLoad("burst", "", 1, 30).besideBolt(),
			burstLoad("burst", "", 8, 30).besideBolt(),
			burstLoad("burst", "", 64, 30).besideBolt(),
			burstLoad("burst", "", 512, 4).besideBolt(),
			steadyLoad(1), steadyLoad(8), steadyLoad(64), steadyLoad(512),
			openLoad("open", "Open loop, ", 1000), openLoad("open", "Open loop, ", 10_000),
			{name: "feed", label: "A lone write reaches a follower, ms", rounds: 12, turn: followLoneWrite, report: clusterTables.addFeed},
			{name: "large-48", label: "48 clients × 10 of 16 KiB", rounds: 6, turn: writing(inBursts(48, 10), 16*kib), report: clusterTables.addRate},
		}},
		{setup{nodes: 3, history: history, roundTrip: 20 * time.Millisecond}, []load{
			burstLoad("far", far, 1, 8).over(3), burstLoad("far", far, 64, 8).over(3), burstLoad("far", far, 512, 4).over(3),
			openLoad("far-open", far+"open loop, ", 1000).over(3),
		}},
		{setup{nodes: 5, history: history}, []load{
			burstLoad("five", "Five nodes, ", 1, 30).over(4),
			burstLoad("five", "Five nodes, ", 64, 30).over(4),
			burstLoad("five", "Five nodes, ", 512, 4).over(4),
		}},
		{setup{nodes: 3, history: history, unbatched: true}, []load{
			burstLoad("defaults", "No BatchApplyCh, ", 8, 30).over(4),
			burstLoad("defaults", "No BatchApplyCh, ", 64, 30).over(4),
			burstLoad("defaults", "No BatchApplyCh, ", 512, 4).over(4),
		}},
		{setup{nodes: 3, history: shape{s.joinEntries(), smallEntry}}, []load{{
			name: "join", label: "A new member takes " + count(s.joinEntries()) + " entries, ms",
			rounds: 3, turn: joinCluster, report: clusterTables.addJoin, isCold: true,
		}}},
	}
}

// joinEntries shrinks less than other sizes, or a join would be little but its fixed costs.
func (s scale) joinEntries() int { return min(30_000, s.size(120_000)) }

func burstLoad(name, label string, clients, writes int) load {
	return load{
		name: fmt.Sprintf("%s-%d", name, clients), label: fmt.Sprintf("%s%s × %d", label, clientCount(clients), writes),
		rounds: 6, turn: writing(inBursts(clients, writes), smallEntry), report: clusterTables.addRate,
	}
}

func steadyLoad(clients int) load {
	return load{
		name: fmt.Sprintf("steady-%d", clients), label: "Steady, " + clientCount(clients),
		rounds: 5, turn: writing(steadily(clients), smallEntry), report: clusterTables.addSteady,
	}
}

func openLoad(name, label string, perSecond int) load {
	return load{
		name: fmt.Sprintf("%s-%d", name, perSecond), label: label + count(perSecond) + " a second",
		rounds: 6, turn: writing(atRate(perSecond), smallEntry), report: clusterTables.addOpen,
	}
}

func (l load) besideBolt() load {
	l.withBolt = true
	return l
}

func (l load) over(rounds int) load {
	l.rounds = rounds
	return l
}

func clientCount(n int) string {
	if n == 1 {
		return "1 client"
	}
	return fmt.Sprintf("%d clients", n)
}

// loadNames lists what -loads chooses from.
func loadNames() (names []string) {
	for _, group := range fullScale.loadGroups() {
		for _, l := range group.loads {
			names = append(names, l.name)
		}
	}
	return names
}

func measureClusters(e *env) error {
	tables := e.newClusterTables()
	for _, group := range e.loadGroups() {
		group.loads = slices.DeleteFunc(group.loads, func(l load) bool { return !slices.Contains(e.loads, l.name) })
		err := e.scoped(func() error { return e.measureGroup(group, tables) })
		if err != nil {
			return err
		}
	}
	return nil
}

// measureGroup runs each load on the same clusters, which start when one first needs them.
func (e *env) measureGroup(group loadGroup, tables clusterTables) (err error) {
	clusters := map[string]*cluster{}
	for _, l := range group.loads {
		var contenders []contender
		for i, kind := range nodeKinds {
			if !e.wants(kind.name) || kind.name == boltName && !l.withBolt {
				continue
			}
			if clusters[kind.name] == nil {
				// The leader's goroutines inherit the profile's tag.
				pprof.Do(e.ctx, pprof.Labels("contender", kind.name), func(context.Context) {
					clusters[kind.name], err = e.startCluster(i, group.setup)
				})
			}
			if err != nil {
				return fmt.Errorf("%s: %s: %w", l.name, kind.name, err)
			}
			c := clusters[kind.name]
			turn := func(s *sample) error { return l.turn(e, c, s) }
			settle := func() error { return c.callFollowers("Settle", e.quiet) }
			contenders = append(contenders, contender{name: kind.name, turn: turn, review: settle})
		}
		ss, err := e.measureLoad(l, contenders)
		if err != nil {
			return fmt.Errorf("%s: %w", l.name, err)
		}
		r := l.report(tables, l.label, ss)
		if slices.Contains(loadsOnPage, l.name) {
			r.onPage("%s", l.label)
		}
	}
	return nil
}

func (e *env) measureLoad(l load, contenders []contender) (samples, error) {
	if !l.isCold && e.scale == fullScale {
		_, err := e.interleave(1, contenders)
		if err != nil {
			return nil, err
		}
	}
	return e.interleave(e.size(l.rounds*e.repeats), contenders)
}

// writing returns a turn in which clients write, and every node must then have applied it all.
func writing(clients pattern, size int) func(*env, *cluster, *sample) error {
	return func(e *env, c *cluster, s *sample) error {
		err := clients(e, func() error { return c.write(size) }, s)
		if err != nil {
			return err
		}
		return e.confirm(c)
	}
}

// followLoneWrite times how long after its answer a write to an idle cluster shows on a
// follower: in Committed with the wrapper, and otherwise in the state machine.
// The two processes read the same wall clock.
func followLoneWrite(e *env, c *cluster, s *sample) error {
	method, next := "AwaitApplied", c.acknowledged.total().Entries+1
	if c.leader.kind.wrapped {
		method, next = "AwaitCommitted", c.leader.LastIndex()+1
	}
	var at time.Time
	shown := c.followers[0].begin(method, next, &at)
	// A reader that polls has time to slow down.
	err := errors.Join(e.sleep(e.turn), c.write(smallEntry))
	if err != nil {
		return err
	}
	answered := time.Now()
	err = shown()
	if err != nil {
		return err
	}
	// A follower can be told before the client's goroutine gets to run.
	s.add(max(time.Microsecond, at.Sub(answered)))
	return e.confirm(c)
}

// joinCluster times an empty node from when it is added until it has applied the whole log.
// Then the node leaves.
func joinCluster(e *env, c *cluster, s *sample) error {
	return e.scoped(func() error {
		f, err := e.newFollower(c.nextSpec())
		if err != nil {
			return err
		}
		err = f.call("Start", none{}, nil)
		if err != nil {
			return err
		}
		var at time.Time
		level := f.begin("AwaitApplied", c.acknowledged.total().Entries, &at)
		start := time.Now()
		err = c.leader.AddNonvoter(f.server.ID, f.server.Address, 0, 0).Error()
		if err != nil {
			return err
		}
		err = level()
		if err != nil {
			return err
		}
		s.add(at.Sub(start))
		return errors.Join(c.checkApplied(f), c.leader.RemoveServer(f.server.ID, 0, 0).Error())
	})
}

// clusterTables are the tables that the loads add their rows to.
type clusterTables struct{ rates, delays *table }

func (e *env) newClusterTables() clusterTables {
	disk := "the local disk"
	if e.flushDelay > 0 {
		disk = fmt.Sprintf("flushes that take %v longer", e.flushDelay)
	}
	var columns []string
	for _, kind := range nodeKinds {
		columns = append(columns, kind.name)
	}
	t := clusterTables{
		rates:  e.table("A cluster's rate, on "+disk, "Writes a second. In a burst, \"× 30\" is each client's writes.", columns...),
		delays: e.table("A cluster's delays, on "+disk, "Milliseconds.", columns...),
	}
	t.rates.rivals = []string{walName, tunedName}
	t.rates.offPage = []string{boltName}
	t.delays.rivals, t.delays.offPage = t.rates.rivals, t.rates.offPage
	return t
}

func (t clusterTables) addDelay(label string, ss samples, statistic func(*sample) float64) *row {
	return t.delays.addTimes(label, ss.figures(statistic).scaled(1e-3))
}

func (t clusterTables) addRate(label string, ss samples) *row {
	rate := t.rates.addRates(label, ss.figures((*sample).pace))
	rate.p99 = t.addDelay(label+": p99", ss, (*sample).p99).figures
	return rate
}

func (t clusterTables) addSteady(label string, ss samples) *row {
	rate := t.addRate(label, ss)
	rate.speedUp = "Three raft nodes. " + label
	return rate
}

func (t clusterTables) addOpen(label string, ss samples) *row {
	median := t.addDelay(label+": p50", ss, (*sample).median)
	t.addDelay(label+": p99", ss, (*sample).p99)
	return median
}

func (t clusterTables) addFeed(label string, ss samples) *row {
	median := t.addDelay(label+": p50", ss, (*sample).median)
	t.addDelay(label+": worst", ss, func(s *sample) float64 { return s.quantile(1) })
	return median
}

func (t clusterTables) addJoin(label string, ss samples) *row {
	return t.addDelay(label, ss, (*sample).median)
}
