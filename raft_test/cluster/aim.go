package cluster

import (
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// This file has the faults that a random schedule aims at raft's calls, and the
// evidence that tells what came of those that no store alone can see.

// outage is a fault that lasts for a while.
type outage int

const (
	// Inside the store.
	fullDisk outage = iota
	unreadableDisk
	// Above it.
	failingAppends
	failingDeletes
	failingReads

	outageKinds
)

func (o outage) String() string {
	return [...]string{"a full disk", "a disk that fails reads", "failing appends", "failing deletes", "failing reads"}[o]
}

// suffer begins an outage, unless it is above the store and the cluster has none of those.
func (p *process) suffer(o outage, d time.Duration) {
	if p.spec.sheltered || o >= failingAppends && !p.spec.failsAbove {
		return
	}
	p.notef("has %v for %v", o, d)
	p.outages[o].Store(time.Now().Add(d).UnixNano())
}

func (p *process) suffers(o outage) bool { return time.Now().UnixNano() < p.outages[o].Load() }

// sparesRead lets some reads through an outage, and most of those that would end the process.
// A script's outage spares none.
func (p *process) sparesRead() bool {
	if p.inspectors.Load() > 0 {
		return true
	}
	return p.aiming.Load() && (p.dice.oneIn(3) || raftCaller() == "processLogs" && !p.dice.oneIn(20))
}

// strikes reports whether to aim a fault at the present call.
func (p *process) strikes(oneIn int) bool {
	return p.aiming.Load() && !p.spec.sheltered && p.started.Load() && p.alive() && p.dice.oneIn(oneIn)
}

// cutFor cuts the power, as an aimed fault.
func (p *process) cutFor(aim event) {
	p.count(aim)
	p.notef("is in for one of the %s", aim)
	p.struck.Store(true)
	p.cut()
}

// cutWithSender often takes the leader along, so that it does not send the same again.
func (p *process) cutWithSender(aim event) {
	p.cutFor(aim)
	sender := p.sender.Load()
	if sender != nil && p.dice.oneIn(2) {
		sender.struck.Store(true)
		sender.cut()
	}
}

// aimAtDeletion comes before a truncation or a wipe.
func (p *process) aimAtDeletion() {
	switch {
	case p.strikes(14):
		p.afflict(0, simdisk.ErrIO)
	case p.strikes(8):
		p.suffer(failingDeletes, p.dice.upTo(electionTimeout))
	}
}

// aimAfterDeletion comes between a truncation or a wipe, and the append that follows it.
func (p *process) aimAfterDeletion(truncated bool) {
	switch {
	case truncated && p.strikes(12):
		p.cutWithSender(cutAfterTruncation)
	case p.strikes(12):
		p.suffer(fullDisk, p.dice.upTo(2*electionTimeout))
	case p.strikes(8):
		p.suffer(failingAppends, p.dice.upTo(2*electionTimeout))
	case p.strikes(40):
		p.afflict(0, simdisk.ErrIO)
	}
}

// aimAtAppend picks a leader's changes of members, which raft adopts even if it cannot store them.
func (p *process) aimAtAppend(first *raft.Log) {
	if first.Type == raft.LogConfiguration && p.strikes(8) && raftCaller() == "dispatchLogs" {
		p.suffer(oneOf(p.dice, fullDisk, failingAppends), p.dice.upTo(electionTimeout))
	}
}

// aimAtRead picks the reads with which a follower compares its log with the leader's.
func (p *process) aimAtRead() {
	if p.strikes(60) && raftCaller() == "appendEntries" {
		p.suffer(oneOf(p.dice, unreadableDisk, failingReads), p.dice.upTo(10*maxLatency))
	}
}

// suspect notes the uncommitted entries that a node without the wrapper has, or is about to store, as a
// fault strikes that its store cannot mend. If state machines first differ on one of those, that is the cause.
func (p *process) suspect(cause breach, entries ...*raft.Log) {
	if p.spec.wrapper != nil || !p.alive() {
		return
	}
	p.inspectors.Add(1)
	defer p.inspectors.Add(-1)
	entries = slices.Clone(entries)
	first, last := p.bounds()
	if p.spec.logCache > 0 { // which may still have older ones
		first = 1
	}
	for index := max(first, 1); index <= last; index++ {
		entry := new(raft.Log)
		if p.logs.GetLog(index, entry) == nil {
			entries = append(entries, entry)
		}
	}
	for _, entry := range entries {
		if !p.ledger.isApplied(entry) {
			p.ledger.suspect(entry, cause)
		}
	}
}

// noteForgottenMembers looks whether a node without the wrapper has just installed a snapshot that
// changes of members follow, in its newer snapshot or its log. Raft then goes back to the installed one's members.
func (p *process) noteForgottenMembers() {
	if p.spec.wrapper != nil || !p.alive() {
		return
	}
	for !p.started.Load() && p.alive() { // raft takes requests before NewRaft's caller has its result
		time.Sleep(time.Millisecond)
	}
	if !p.started.Load() {
		return
	}
	installed, servers := p.raft.AppliedIndex(), p.servers()
	index, stored := p.storedMembers()
	if index > installed && !slices.Equal(servers, stored) {
		p.notef("forgets the members at %d", index)
		p.ledger.setForgetful(p.id, servers)
	}
}

// noteUnstoredMembers is told of a failed append. A leader without the wrapper adopts a change of members all the same.
func (p *process) noteUnstoredMembers(entry *raft.Log) {
	if entry.Type == raft.LogConfiguration && p.spec.wrapper == nil && p.alive() && raftCaller() == "dispatchLogs" {
		p.ledger.setForgetful(p.id, raft.DecodeConfiguration(entry.Data).Servers)
	}
}

// storedMembers returns the members that raft would have after a start, and the index of their entry.
func (p *process) storedMembers() (at uint64, servers []raft.Server) {
	p.inspectors.Add(1)
	defer p.inspectors.Add(-1)
	list, err := p.snapshots.List()
	if err != nil || len(list) == 0 {
		return 0, nil
	}
	at, servers = list[0].ConfigurationIndex, list[0].Configuration.Servers
	_, last := p.bounds()
	for index := list[0].Index + 1; index <= last; index++ {
		var entry raft.Log
		if p.store.GetLog(index, &entry) == nil && entry.Type == raft.LogConfiguration {
			at, servers = index, raft.DecodeConfiguration(entry.Data).Servers
		}
	}
	return at, servers
}

// noteUsurper suspects what a leader appends, if it was elected by the members that it had gone back to. So it
// does if the leader lacks applied entries, and has won by a last entry from such a term.
func (p *process) noteUsurper(entries []*raft.Log) {
	first := entries[0]
	if first.Type == raft.LogNoop && p.started.Load() {
		p.inspectors.Add(1)
		last, _ := p.lastEntry()
		p.inspectors.Add(-1)
		if p.ledger.hasGoneBackTo(p.id, p.servers()) || p.ledger.isUsurped(last.term) && p.ledger.hasPassed(first.Index) {
			p.notef("usurps term %d", first.Term)
			p.ledger.usurp(first.Term)
			p.suspect(divergedByMembers)
		}
	}
	if p.ledger.isUsurped(first.Term) {
		for _, entry := range entries {
			p.ledger.suspect(entry, divergedByMembers)
		}
	}
}

// noteStaleRead is suspect for an entry that a LogCache gives raft, though the store has dropped it.
func (p *process) noteStaleRead(index uint64) {
	if errors.Is(p.store.GetLog(index, new(raft.Log)), raft.ErrLogNotFound) {
		p.notef("reads %d from a LogCache that missed its wipe", index)
		p.suspect(divergedUnseen)
	}
}

// noteLeftover counts an entry that raft-boltdb has kept below its snapshot, though it was
// never committed, as the node sends it to a follower.
func (p *process) noteLeftover(entry *raft.Log) {
	if !p.spec.sheltered || p.ledger.isApplied(entry) || raftCaller() != "setNewLogs" {
		return
	}
	if p.ledger.hasPassed(entry.Index) && entry.Index <= p.newestSnapshot().index {
		p.count(leftover)
	}
}
