package cluster

import (
	"context"
	"errors"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
)

// This file is the two readers that a node may have. One follows the log under a
// hold, as far as the state machine has come. The other loops over Committed.

const holdName = "reader"

// hold returns the reader's hold, if there is one.
func (p *process) hold() (lowtide.Hold, bool) {
	if p.lowtide != nil {
		if holds := p.lowtide.Holds(); len(holds) > 0 {
			return holds[0], true
		}
	}
	return lowtide.Hold{}, false
}

// read checks what the reader would get now. The process must be at rest. A store that
// has failed cannot mark a hold lost when a snapshot overruns it, so only Committed is right there.
func (p *process) read(l *ledger) {
	hold, ok := p.hold()
	if !ok || hold.Lost || p.failed() && p.newestSnapshot().index >= hold.Index {
		return
	}
	p.inspectors.Add(1)
	defer p.inspectors.Add(-1)
	_, last := p.bounds()
	for index := hold.Index; index <= min(p.raft.AppliedIndex(), last); index++ {
		var entry raft.Log
		err := p.lowtide.GetLog(index, &entry)
		if err != nil {
			p.journal.failf(brokenHold, "entry %d under a hold at %d: %v; %v", index, hold.Index, err, p)
			return
		}
		if got, want := writeIn(&entry), l.writeAt(index); got != want {
			cause := l.cause(brokenHold, index, got, want)
			p.journal.failf(cause, "entry %d under a hold at %d is write %d, and write %d was committed; %v", index, hold.Index, got, want, p)
			return
		}
		p.journal.count(holdRead)
	}
}

// moveHold moves the hold past all that is applied. The store may refuse, as it
// does while a restarted node has applied less than its hold has passed.
func (p *process) moveHold() {
	hold, ok := p.hold()
	if !ok || p.spec.parked && !hold.Lost {
		return
	}
	next := p.raft.AppliedIndex() + 1
	if next != hold.Index || hold.Lost {
		err := p.lowtide.Hold(holdName, next)
		p.journal.notef("  %s moves its hold from %d (lost: %t) to %d: %v", p.id, hold.Index, hold.Lost, next, err)
		if hold.Lost && err == nil {
			p.journal.count(holdLost)
		}
	}
}

// follow reads from Committed until raft shuts down. Whenever the entries that it needs
// are gone, it goes on after the newest snapshot.
func (p *process) follow() {
	for p.alive() {
		next := p.followed.Load() + 1
		for entry, err := range p.lowtide.Committed(context.Background(), next) {
			switch {
			case !p.alive() || errors.Is(err, raft.ErrRaftShutdown):
				return
			case errors.Is(err, raft.ErrLogNotFound) && p.newestSnapshot().index >= next:
				p.followed.Store(p.newestSnapshot().index)
			case isInjected(err):
				p.sleep(commitTimeout, nil)
			case err != nil || entry.Index != next:
				p.journal.failf(misread, "for entry %d it gives %+v and %v; %v", next, entry, err, p)
				return
			default:
				p.ledger.yield(p.id, entry)
				p.followed.Store(next)
				next++
			}
		}
	}
}
