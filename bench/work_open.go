package main

import (
	"fmt"

	"github.com/hashicorp/raft"
)

func init() { register("open", 60, openClosed) }

// opening is a contender that closes the store and times its next start. The
// start includes what raft does first, so that a lazy Open gains nothing.
func opening(l *raftLog) contender {
	start := func() error {
		if err := l.reopen(); err != nil {
			return err
		}
		last, err := l.LastIndex()
		if err != nil {
			return err
		}
		if want := l.last.Load(); last != want {
			return fmt.Errorf("the log ends at %d after Open, not at %d", last, want)
		}
		return l.read(last, smallEntry, new(raft.Log))
	}
	return contender{name: l.name, prepare: l.shut, turn: func(s *sample) error { return s.time(start) }}
}

func openClosed(e *env) error {
	logs, err := e.newLogs(0)
	if err != nil {
		return err
	}
	t := e.table("Open after a clean close", "Open, LastIndex and GetLog of the last entry, with a warm cache. Entries have 256 B.")
	for _, n := range []int{e.size(logEntries), e.size(4 * logEntries)} {
		var contenders []contender
		for _, l := range logs {
			if err := e.fill(l, n-l.length(), smallEntry); err != nil {
				return err
			}
			contenders = append(contenders, opening(l))
		}
		ss, err := e.interleave(e.size(9), contenders)
		if err != nil {
			return err
		}
		median, size := ss.figures((*sample).median), count(n)+" entries"
		r := t.addTimes(size+", median, µs", median)
		r.speedUp = "Open after a clean close, " + size
		if n > e.size(logEntries) {
			r.onPage("`Open`, %s", size)
		}
		t.beatPeers(size, median, 0.8, 1)
	}
	return nil
}
