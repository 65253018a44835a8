package main

import (
	"errors"
	"fmt"
)

func init() { register("scan", 27, scanLogs) }

// scanLogs reads whole logs in order, as raft does at a start and for a follower that is far behind.
func scanLogs(e *env) error {
	total := e.size(256 * mib)
	t := e.table(fmt.Sprintf("GetLog of %s MiB in order", count(total/mib)), "Mean µs per entry, with the log in the page cache. "+
		"Here the bare disk reads each entry with a pread into new memory, and computes its CRC.")
	for _, size := range []int{smallEntry, 16 * kib} {
		if err := e.scoped(func() error { return e.scanShape(t, shape{total / size, size}) }); err != nil {
			return err
		}
	}
	return nil
}

func (e *env) scanShape(t *table, sh shape) error {
	var readers []contender
	add := func(name string, readAll func() error) {
		// A virtual machine may drop pages that have been idle for some seconds.
		readers = append(readers, contender{name: name, prepare: readAll, turn: e.counting(1, readAll)})
	}
	for _, en := range e.engines() {
		l, err := e.newLog(en)
		if err != nil {
			return err
		}
		if err := e.fill(l, sh.entries, sh.size); err != nil {
			return err
		}
		add(en.name, func() error { return e.scan(l, sh.entries, sh.size) })
	}
	if e.wants(bareName) {
		f, err := e.newRawFile()
		for err == nil && f.offset < int64(sh.bytes()) {
			err = errors.Join(e.ctx.Err(), f.write(mib))
		}
		if err != nil {
			return err
		}
		add(bareName, func() error { return e.copyAndSum(f, sh.size) })
	}
	rounds := e.size(5)
	if sh.size == smallEntry {
		rounds = 1 // a million calls are steady enough, and take the peers seconds
	}
	ss, err := e.interleave(rounds, readers)
	if err != nil {
		return err
	}
	mean := ss.figures((*sample).mean).scaled(1 / float64(sh.entries))
	t.addTimes(sh.String(), mean).onPage("In order, %s", sh).speedUp = fmt.Sprintf("GetLog of %s in order", sh)
	t.atLeast(must, sh.String()+" vs the better peer", mean.overPeers(), 1.3)
	t.atLeast(goal, sh.String()+" vs a copy and a CRC", mean.over(bareName), 1)
	return nil
}
