package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/lowtide/lowtide"
)

func init() { register("cleaning", 140, onlyLowtide(appendWhileCleaning)) }

func appendWhileCleaning(e *env) error {
	const calm, busy = "no cleaning", "heavy cleaning"
	const backlogEntry, steps = 16 * kib, 8
	sh, backlog, length := shape{1, 4 * kib}, e.size(512*mib/backlogEntry), 2*e.turn
	l, err := e.newLog(lowtideWith(lowtide.Options{}))
	if err != nil {
		return err
	}
	next := l.appender(sh)
	appends := func(s *sample) error { return e.repeat(length, func() error { return s.time(next) }) }

	// The backlog is written before the turn, and deleted in steps all through it:
	// one deletion would be cleaned up long before the turn's end.
	var freed int64
	cleaning := func(s *sample) error {
		before, step, done := l.stats(), uint64((l.length()-1)/steps), make(chan error)
		go func() {
			var err error
			for i := 0; i < steps && err == nil; i++ {
				pause := time.After(length / steps)
				err = l.deleteThrough(l.first + step - 1)
				<-pause
			}
			done <- err
		}()
		err := appends(s)
		freed += before.DiskBytes - l.stats().DiskBytes
		return errors.Join(err, <-done)
	}
	rounds := e.size(8)
	ss, err := e.interleave(rounds, []contender{
		{name: busy, turn: cleaning, prepare: func() error { return e.fill(l, backlog, backlogEntry) }},
		{name: calm, turn: appends},
	})
	if err != nil {
		return err
	}

	p99 := ss.figures((*sample).p99)
	t := e.table("Appends while lowtide cleans", fmt.Sprintf("One writer appends %s. Meanwhile, in each %v of heavy cleaning, "+
		"%s MiB that were written beforehand are deleted from the same store.", sh, length, number(float64(backlog)*backlogEntry/mib, "")), calm, busy)
	t.add("Median, µs", ss.figures((*sample).median))
	t.add("p99, µs", p99)
	t.add("Worst, µs", ss.figures(func(s *sample) float64 { return s.quantile(1) }))
	t.add("Space returned during the appends, MiB/s", figures{busy: float64(freed) / mib / float64(rounds) / length.Seconds()})
	t.atMost(goal, "p99 with cleaning, as a multiple of p99 without", p99[busy]/p99[calm], 1.5, "×")
	return nil
}
