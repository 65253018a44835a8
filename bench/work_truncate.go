package main

func init() { register("truncate", 30, truncateThenAppend) }

func truncateThenAppend(e *env) error {
	// raft-wal starts a 64 MiB segment at each truncation and slows down as they
	// pile up, so turns are short and the log is compacted between them.
	const cut, added, perTurn = 8, 16, 16
	logs, err := e.newLogs(added)
	if err != nil {
		return err
	}
	var contenders []contender
	for _, l := range logs {
		next := l.appender(shape{added, smallEntry})
		replace := func() error {
			last := l.last.Load()
			if err := l.DeleteRange(last-cut+1, last); err != nil {
				return err
			}
			l.last.Store(last - cut)
			return next()
		}
		contenders = append(contenders, contender{
			name:    l.name,
			prepare: func() error { return l.keep(added) },
			turn: func(s *sample) (err error) {
				for i := 0; i < perTurn && err == nil; i++ {
					err = s.time(replace)
				}
				return err
			},
		})
	}
	ss, err := e.warmAndInterleave(e.size(20), contenders)
	if err != nil {
		return err
	}
	mean := ss.figures((*sample).mean)
	t := e.table("Truncate 8 entries, then append 16", "What a follower does with a conflicting suffix. Entries have 256 B.")
	t.addTimes("Mean, µs", mean).onPage("Truncate %d, append %d", cut, added).speedUp = t.title
	t.addTimes("Median, µs", ss.figures((*sample).median))
	t.add("Allocations per pair of calls", ss.figures((*sample).allocs))
	t.beatPeers("mean", mean, 2, 4)
	return nil
}
