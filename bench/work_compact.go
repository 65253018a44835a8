package main

import "fmt"

func init() { register("compact", 40, compact) }

func compact(e *env) error {
	n, rounds := e.size(logEntries), e.size(3)
	logs, err := e.newLogs(0)
	if err != nil {
		return err
	}
	var contenders []contender
	flushes := figures{}
	for _, l := range logs {
		contenders = append(contenders, contender{
			name:    l.name,
			prepare: func() error { return e.fill(l, n-l.length(), smallEntry) },
			turn: func(s *sample) error {
				before := l.stats().Flushes
				err := s.time(func() error { return l.keep(e.trailing()) })
				if l.name == lowtideName {
					flushes[l.name] = max(flushes[l.name], float64(l.stats().Flushes-before))
				}
				return err
			},
		})
	}
	if e.wants(bareName) {
		bare, err := e.newBareDisk(shapes[0].shape)
		if err != nil {
			return err
		}
		contenders = append(contenders, contender{name: bareName, turn: func(s *sample) error { return s.time(bare) }})
	}
	ss, err := e.interleave(rounds, contenders)
	if err != nil {
		return err
	}
	call := ss.figures((*sample).median)
	t := e.table("Compact", fmt.Sprintf("One DeleteRange takes a log of 256 B entries from %s to %s. "+
		"The bare disk is one small flush after the same pause.", count(n), count(e.trailing())))
	t.addTimes("The call, median, µs", call).onPage("Compact: the call").speedUp = fmt.Sprintf("Compact %s entries to %s: the call", count(n), count(e.trailing()))
	t.offPage = []string{bareName}
	all := t.addTimes("With the work that it leaves behind, mean, µs", ss.figures((*sample).mean))
	all.onPage("Compact, with later work").speedUp = "The same, with the work that it leaves behind"
	t.add("Flushes in the call, at most", flushes)
	t.atLeast(must, "the call vs the better peer", call.overPeers(), 20)
	t.atMost(goal, "flushes in the call", flushes.get(lowtideName), 1, "")
	return nil
}
