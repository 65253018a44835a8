package main

import (
	"fmt"
	"os"
	"path/filepath"
)

// shapes are the batches to append, each with the speed-up over raft-wal that
// lowtide must reach.
var shapes = []struct {
	shape
	overWAL float64
}{
	{shape{1, 128}, parity},
	{shape{1, 4 * kib}, 1.5},
	{shape{64, 256}, 1.5},
	{shape{64, kib}, 1.5},
	{shape{64, 16 * kib}, 2},
}

func init() {
	for i, sh := range shapes {
		register(fmt.Sprintf("append-%dx%d", sh.entries, sh.size), 10+i, func(e *env) error {
			return appendBatches(e, sh.shape, sh.overWAL)
		})
	}
}

func appendBatches(e *env, sh shape, overWAL float64) error {
	var contenders []contender
	rolls := map[string]*rollCounter{}
	for _, en := range e.engines() {
		l, err := e.steadyLog(en, sh.size)
		if err != nil {
			return err
		}
		c := contender{name: en.name, turn: e.compacting(l, sh)}
		if en.name == lowtideName || en.name == walName {
			rolls[en.name] = &rollCounter{path: l.path, seen: map[segmentHeader]bool{}}
			c.review = rolls[en.name].look
		}
		contenders = append(contenders, c)
	}
	if e.wants(bareName) {
		bare, err := e.newBareDisk(sh)
		if err != nil {
			return err
		}
		contenders = append(contenders, contender{name: bareName, turn: e.timing(bare)})
	}
	// The warm-up takes the largest batches once through a store's files. Those may have
	// left the cache while the other logs were filled, and bringing them back is no steady state.
	if _, err := e.interleave(e.size(24), contenders); err != nil {
		return err
	}
	for _, r := range rolls {
		r.rolls = 0
	}
	ss, err := e.interleave(e.size(10), contenders)
	if err != nil {
		return err
	}

	mean, p99, rolling := ss.figures((*sample).mean), ss.figures((*sample).p99), figures{}
	for name, r := range rolls {
		rolling[name] = 100 * float64(r.rolls) / float64(ss[name].calls)
	}
	t := e.table("Steady state, "+sh.String(), fmt.Sprintf(
		"Every %s entries, the log is compacted to %s.", count(e.threshold()), count(e.trailing())))
	means := t.addTimes("Mean, µs", mean).onPage("%s", sh)
	means.bars, means.p99 = sh.String(), p99
	t.add("Mean, in times the bare disk", mean.scaled(1/mean.get(bareName)))
	t.addTimes("Median, µs", ss.figures((*sample).median))
	t.addTimes("p99, µs", p99)
	t.add("Commits measured", ss.figures(func(s *sample) float64 { return float64(s.calls) }))
	t.add("Commits that roll, %", rolling)
	t.add("Allocations per call", ss.figures((*sample).allocs))
	t.add("Bytes to the disk per byte stored", ss.figures(func(s *sample) float64 {
		return s.written / float64(s.calls) / float64(sh.bytes())
	}))

	tail := 1.5
	if rolling.get(lowtideName) > 1 {
		tail = 3 // the 99th percentile is a roll, which flushes more than once
	}
	t.atLeast(must, "mean vs raft-wal", mean.over(walName), overWAL)
	t.atLeast(must, "p99 vs raft-wal", p99.over(walName), parity)
	t.nearBareDisk(mean)
	t.atMost(goal, "p99, in times the bare disk", 1/p99.over(bareName), tail, "×")
	return nil
}

// A rollCounter counts rolls by the segment headers that appear between turns,
// since a recycled file keeps its name. It misses a segment that comes and goes
// within one turn.
type rollCounter struct {
	path  string
	seen  map[segmentHeader]bool
	rolls int
}

// A segmentHeader is enough of a file's start to tell one segment from another.
type segmentHeader [64]byte

func (r *rollCounter) look() error {
	return eachFile(r.path, func(path string, size int64) error {
		var header segmentHeader
		if ext := filepath.Ext(path); ext != ".seg" && ext != ".wal" || size < int64(len(header)) {
			return nil
		}
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		if _, err := f.ReadAt(header[:], 0); err != nil {
			return err
		}
		if header != (segmentHeader{}) && !r.seen[header] {
			r.seen[header] = true
			r.rolls++
		}
		return nil
	})
}
