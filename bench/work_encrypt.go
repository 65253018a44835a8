package main

import (
	"errors"
	"fmt"

	"github.com/lowtide/lowtide"
)

// In these tables lowtide encrypts, and the peers cannot.
const plainName = "lowtide, plain"

func init() {
	register("encrypted-append", 68, onlyLowtide(appendEncrypted))
	register("encrypted-read", 69, onlyLowtide(readEncrypted))
	register("encrypted-background", 70, onlyLowtide(appendWhileEncrypting))
}

// encryptedEngines returns lowtide with and without a key, and those of peers that are wanted.
func (e *env) encryptedEngines(peers ...engine) ([]engine, error) {
	keys, err := lowtide.StaticKeys(payload(0, 32))
	engines := []engine{lowtideWith(lowtide.Options{Keys: keys}), {plainName, lowtideWith(lowtide.Options{}).open}}
	for _, peer := range peers {
		if e.wants(peer.name) {
			engines = append(engines, peer)
		}
	}
	return engines, err
}

func appendEncrypted(e *env) error {
	engines, err := e.encryptedEngines(engine{walName, openWAL})
	if err != nil {
		return err
	}
	t := e.table("Encrypted append", "Mean µs per durable append, with compaction. Only the first column encrypts.", lowtideName, plainName, walName)
	for _, sh := range shapes {
		err := e.scoped(func() error {
			var contenders []contender
			for _, en := range engines {
				l, err := e.steadyLog(en, sh.size)
				if err != nil {
					return err
				}
				contenders = append(contenders, contender{name: en.name, turn: e.compacting(l, sh.shape)})
			}
			ss, err := e.warmAndInterleave(e.size(12), contenders)
			if err != nil {
				return err
			}
			mean := ss.figures((*sample).mean)
			r := t.addTimes(sh.String(), mean)
			if sh.size >= kib {
				r.onPage("Append %s", sh.shape)
			}
			t.atLeast(must, fmt.Sprintf("%s vs raft-wal's plain append", sh.shape), mean.over(walName), parity)
			t.atMost(goal, fmt.Sprintf("%s, in plain appends", sh.shape), 1/mean.over(plainName), 1.15, "×")
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func readEncrypted(e *env) error {
	engines, err := e.encryptedEngines(engine{boltName, openBolt}, engine{walName, openWAL}, engine{pebbleName, openPebble})
	if err != nil {
		return err
	}
	n := e.size(logEntries)
	var contenders []contender
	for _, en := range engines {
		l, err := e.newLog(en)
		if err == nil {
			err = e.fill(l, n, smallEntry)
		}
		if err == nil {
			err = e.scan(l, n, smallEntry) // warm-up
		}
		if err != nil {
			return err
		}
		var seed uint64
		contenders = append(contenders, contender{name: en.name, turn: func(s *sample) error {
			seed++
			return e.parallel(s, 1, readBurst, func() func() error { return randomReader(l, n, seed) })
		}})
	}
	ss, err := e.interleave(e.size(8), contenders)
	if err != nil {
		return err
	}
	t := e.table("Encrypted GetLog", fmt.Sprintf("Random reads of %s entries of 256 B, in the page cache. Only the first column encrypts.", count(n)),
		lowtideName, plainName, boltName, walName, pebbleName)
	mean, allocs := ss.figures((*sample).mean), ss.figures((*sample).allocs)
	t.rivals, t.offPage = []string{walName}, []string{boltName, pebbleName}
	t.addTimes("Mean, µs", mean).onPage("Random `GetLog`")
	t.add("Allocations per call", allocs)
	t.atLeast(must, "vs the better peer", mean.overPeers(), 3)
	t.atMost(goal, "allocations per call", allocs.get(lowtideName), 1.01, "")
	return nil
}

// appendWhileEncrypting times commits on a log that was plain and has just been given a key, and on one
// that always had it. Each is open only for its turns, since the background work would slow the other's.
func appendWhileEncrypting(e *env) error {
	const meanwhile, done = "while encrypting", "all encrypted"
	engines, err := e.encryptedEngines()
	if err != nil {
		return err
	}
	n, commits := e.size(4*logEntries), e.size(4000)
	var contenders []contender
	sealed := figures{}
	for i, name := range []string{done, meanwhile} {
		l, err := e.newLog(engines[i])
		if err == nil {
			err = errors.Join(e.fill(l, n, smallEntry), l.shut())
		}
		if err != nil {
			return err
		}
		l.engine = engines[0]
		contenders = append(contenders, contender{name: name, turn: func(s *sample) error {
			if err := l.reopen(); err != nil {
				return err
			}
			plain, next := l.stats().PlainEntries, l.appender(shape{1, smallEntry})
			for range commits {
				if err := errors.Join(e.ctx.Err(), s.time(next)); err != nil {
					return err
				}
			}
			sealed[name] += float64(plain - l.stats().PlainEntries)
			return l.shut()
		}})
	}
	ss, err := e.interleave(e.size(8), contenders)
	if err != nil {
		return err
	}
	t := e.table("Commits beside background encryption", fmt.Sprintf(
		"µs per durable append of one entry of 256 B, on a log of %s such entries.", count(n)), meanwhile, done)
	p99 := ss.figures((*sample).p99)
	t.addTimes("Median", ss.figures((*sample).median))
	t.addTimes("p99", p99)
	t.addTimes("p99.9", ss.figures(func(s *sample) float64 { return s.quantile(0.999) }))
	t.add("Entries encrypted meanwhile", sealed)
	t.atMost(goal, "p99, in that of a log that is all encrypted", p99.get(meanwhile)/p99.get(done), 1.25, "×")
	return nil
}
