package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

func init() { register("read", 20, readRandom) }

// readBurst is how many reads share a look at the clock, which would otherwise
// be a large part of a fast read.
const readBurst = 256

// randomReader returns a call that reads readBurst of the first n entries. Equal
// seeds read the same entries.
func randomReader(l *raftLog, n int, seed uint64) func() error {
	random, entry := rand.New(rand.NewPCG(seed, 0)), new(raft.Log)
	return func() error {
		for range readBurst {
			// The data is compared in the scan beforehand. Here that would be a
			// cache miss of its own, a large part of a fast read.
			index := 1 + random.Uint64N(uint64(n))
			if err := l.GetLog(index, entry); err != nil {
				return fmt.Errorf("entry %d: %w", index, err)
			}
			if entry.Index != index || len(entry.Data) != smallEntry {
				return fmt.Errorf("entry %d is not what was stored", index)
			}
		}
		return nil
	}
}

func readRandom(e *env) error {
	const one, two, beside = "one reader", "two readers", "beside a writer"
	n := e.size(logEntries)
	logs, err := e.newLogs(n)
	if err != nil {
		return err
	}
	var contenders []contender
	for _, l := range logs {
		if err := e.scan(l, n, smallEntry); err != nil { // warm-up
			return err
		}
		var seed uint64
		readers := func(goroutines int) func(*sample) error {
			return func(s *sample) error {
				return e.parallel(s, goroutines, readBurst, func() func() error {
					seed++
					return randomReader(l, n, seed)
				})
			}
		}
		contenders = append(contenders,
			contender{name: l.name + "/" + one, turn: readers(1)},
			contender{name: l.name + "/" + two, turn: readers(2)},
			contender{name: l.name + "/" + beside, turn: besideWriter(l, readers(1))})
	}
	ss, err := e.interleave(e.size(6), contenders)
	if err != nil {
		return err
	}

	t := e.table("Random GetLog", fmt.Sprintf("%s entries of 256 B, in the page cache. "+
		"A figure is the elapsed time over the reads of all readers. The writer appends 64 × 256 B with no pause.", count(n)))
	means := map[string]figures{}
	for _, mode := range []string{one, two, beside} {
		means[mode] = ss.under(mode).figures((*sample).mean)
		r := t.addTimes("Mean, "+mode+", µs", means[mode])
		r.speedUp = fmt.Sprintf("Random GetLog in %s entries, %s", count(n), mode)
		if mode != two {
			r.onPage("Random, %s", mode)
		}
	}
	allocs := ss.under(one).figures((*sample).allocs)
	t.add("Allocations per call", allocs)
	t.beatPeers(one, means[one], 10, 15)
	t.beatPeers(two, means[two], 10, 15)
	t.atMost(goal, "allocations per call", allocs.get(lowtideName), 1.01, "")
	t.atLeast(goal, "beside a writer vs alone", means[one].get(lowtideName)/means[beside].get(lowtideName), parity)
	return nil
}

// besideWriter runs a turn while another goroutine appends.
func besideWriter(l *raftLog, turn func(*sample) error) func(*sample) error {
	next := l.appender(shape{64, smallEntry})
	return func(s *sample) error {
		var stop atomic.Bool
		done := make(chan error)
		go func() {
			var err error
			for err == nil && !stop.Load() {
				err = next()
			}
			done <- err
		}()
		err := turn(s)
		stop.Store(true)
		return errors.Join(err, <-done)
	}
}
