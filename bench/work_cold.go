package main

import (
	"errors"
	"fmt"
)

func init() { register("cold", 25, readCold) }

func readCold(e *env) error {
	if !canEvict {
		return nil
	}
	n, run := e.size(logEntries), e.size(logEntries/8)
	logs, err := e.newLogs(n)
	if err != nil {
		return err
	}
	var contenders []contender
	for _, l := range logs {
		evictAll := func() error {
			e.settle()
			return eachFile(l.path, func(path string, _ int64) error { return evict(path) })
		}
		// Mapped pages cannot be evicted, so the store is closed first. The second
		// eviction drops what opening it read.
		chill := func() error { return errors.Join(l.shut(), evictAll(), l.reopen(), evictAll()) }
		burst := randomReader(l, n, 1)
		contenders = append(contenders,
			contender{name: l.name + "/random", prepare: chill, turn: func(s *sample) error {
				s.calls += readBurst
				return burst()
			}},
			contender{name: l.name + "/scan", prepare: chill, turn: func(s *sample) error {
				s.calls += run
				return e.scan(l, run, smallEntry)
			}})
	}
	ss, err := e.interleave(e.size(3), contenders)
	if err != nil {
		return err
	}
	t := e.table("GetLog with a cold cache", fmt.Sprintf("%s entries of 256 B, just opened, "+
		"with the store's files dropped from the page cache. A cache in the disk or its host stays warm.", count(n)))
	random := ss.under("random").figures((*sample).mean)
	t.addTimes(fmt.Sprintf("Mean of the first %d at random, µs", readBurst), random).onPage("Random, cold").speedUp =
		fmt.Sprintf("GetLog, cold cache: the first %d at random", readBurst)
	t.addTimes(fmt.Sprintf("Mean of %s in order, µs", count(run)), ss.under("scan").figures((*sample).mean)).onPage("In order, cold").speedUp =
		fmt.Sprintf("GetLog, cold cache: %s in order", count(run))
	t.beatPeers("the first reads at random", random, 1, 1.5)
	return nil
}
