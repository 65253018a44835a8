package main

import (
	"errors"
	"fmt"
	"slices"
)

// growingName is the bare disk when it has to extend a file, as a new store does.
const growingName = "bare disk, new file"

// A firstAppends is the start of a store's life: so many batches of one shape, with no compaction.
type firstAppends struct {
	shape
	appends   int
	stores    int // how many fresh stores each contender gets
	isCharted bool
}

func init() {
	for i, w := range []firstAppends{
		{shape{1, 128}, 1000, 3, false},
		{shape{1, 4 * kib}, 2000, 5, true},
		{shape{64, 256}, 700, 3, false},
		{shape{64, kib}, 1400, 5, true},
		{shape{64, 16 * kib}, 100, 3, false},
	} {
		register(fmt.Sprintf("new-%dx%d", w.entries, w.size), 15+i, w.run)
	}
}

func (w firstAppends) run(e *env) error {
	w.appends, w.stores = e.size(w.appends), e.size(w.stores)
	contenders, err := w.contenders(e)
	if err != nil {
		return err
	}
	lives := map[string][]*sample{}
	for round := range w.stores {
		for _, i := range order(len(contenders), round) {
			// The scope removes each store, and settle sees that through, before the next starts.
			c, s := contenders[i], new(sample)
			e.settle()
			if err := e.scoped(func() error { return e.measure(c, s) }); err != nil {
				return err
			}
			lives[c.name] = append(lives[c.name], s)
		}
	}

	// across ranks each contender's stores by a statistic, and picks the one at quantile q.
	across := func(q float64, statistic func(*sample) float64) figures {
		f := figures{}
		for name, ss := range lives {
			var values []float64
			for _, s := range ss {
				values = append(values, statistic(s))
			}
			slices.Sort(values)
			f[name] = values[int(q*float64(len(values)-1))]
		}
		return f
	}
	mean, p99 := across(0.5, (*sample).mean), across(0.5, (*sample).p99)
	t := e.table("A new store, "+w.String(), fmt.Sprintf("The first %s appends. A figure is the median of %d fresh stores.", count(w.appends), w.stores),
		lowtideName, boltName, walName, pebbleName, bareName, growingName)
	t.offPage = []string{growingName}
	means := t.addTimes("Mean, µs", mean).onPage("New store, %s", w.shape)
	means.p99 = p99
	t.add("Mean, in times the bare disk", mean.scaled(1/mean.get(bareName)))
	t.addTimes("Median, µs", across(0.5, (*sample).median))
	tail := t.addTimes("p99, µs", p99)
	t.addTimes("p99 of the worst store, µs", across(1, (*sample).p99))
	t.addTimes("Slowest append, µs", across(0.5, func(s *sample) float64 { return s.quantile(1) }))
	t.add("Bytes to the disk per byte stored", across(0.5, func(s *sample) float64 {
		return s.written / float64(s.calls) / float64(w.bytes())
	}))
	t.nearBareDisk(mean)
	t.beatPeers("p99", p99, 1.2, 2)
	if w.shape == (shape{64, kib}) {
		t.beatPeers("mean", mean, 1.6, 2.4)
	}
	if w.isCharted {
		means.speedUp = fmt.Sprintf("New store: mean of the first %s appends of %s", count(w.appends), w.shape)
		tail.speedUp = fmt.Sprintf("New store: p99 of the first %s appends of %s", count(w.appends), w.shape)
		t.atMost(goal, "p99, in times the bare disk", 1/p99.over(bareName), 1.5, "×")
	}
	return nil
}

// contenders returns turns that each take a fresh store through its first appends.
func (w firstAppends) contenders(e *env) (all []contender, err error) {
	add := func(name string, open func() (next func() error, err error)) {
		all = append(all, contender{name: name, turn: func(s *sample) (err error) {
			// Open is not billed, but it is inside the turn: a pause after it would
			// let a store prepare its files in the background for free.
			var next func() error
			s.billed -= timed(func() { next, err = open() })
			for i := 0; i < w.appends && err == nil; i++ {
				err = errors.Join(e.ctx.Err(), s.time(next))
			}
			return err
		}})
	}
	for _, en := range e.engines() {
		add(en.name, func() (func() error, error) {
			l, err := e.newLog(en)
			return l.appender(w.shape), err
		})
	}
	if !e.wants(bareName) {
		return all, nil
	}
	bare, err := e.newBareDisk(w.shape)
	add(bareName, func() (func() error, error) { return bare, nil })
	add(growingName, func() (func() error, error) {
		f, err := e.newRawFile()
		return func() error { return errors.Join(f.write(w.bytes()), f.flush()) }, err
	})
	return all, err
}
