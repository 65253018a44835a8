package cluster

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// This file is the layer between raft and its stores. It traces raft's calls, aims faults at
// them, and ends the process where raft would panic: a panic on one of raft's goroutines
// would end every run in the test binary.

// errAbove is a failure that the store never hears of, such as that of a user's own wrapper.
var errAbove = errors.New("the layer above the store fails")

// errNoPower keeps a process that runs on after a cut from writing to a real file.
var errNoPower = errors.New("the power is off")

// raftCaller returns the method of raft.Raft that the calling goroutine is in, or "".
func raftCaller() string {
	var stack [32]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(2, stack[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		method, found := strings.CutPrefix(frame.Function, "github.com/hashicorp/raft.(*Raft).")
		if found {
			return method
		}
	}
	return ""
}

// logLayer stands between raft and its log store, with the LogCache if there is one.
type logLayer struct {
	raft.LogStore
	p *process
	// wipeNext is set from an installed snapshot until raft's next deletion.
	wipeNext atomic.Bool
	// unwiped is set while a LogCache has missed a wipe, which failed above it.
	unwiped atomic.Bool
}

// IsMonotonic is raft's first call after it has installed a snapshot.
func (l *logLayer) IsMonotonic() bool {
	p := l.p
	if raftCaller() == "installSnapshot" {
		p.installs.Add(1)
		p.notef("has installed snapshot %d", p.newestSnapshot().index)
		p.noteForgottenMembers()
		l.wipeNext.Store(true)
		if other := p.cutAtInstall.Load(); other != nil {
			p.cutFor(cutBeforeWipe)
			other.cut()
		} else if p.strikes(8) {
			p.cutWithSender(cutBeforeWipe)
		}
	}
	store, ok := l.LogStore.(raft.MonotonicLogStore)
	return ok && store.IsMonotonic()
}

func (l *logLayer) DeleteRange(from, to uint64) error {
	p, truncating, wiping := l.p, raftCaller() == "appendEntries", l.wipeNext.Swap(false)
	if truncating || wiping {
		p.aimAtDeletion()
	}
	done := p.begin()
	err := p.failWrite(failingDeletes)
	if errors.Is(err, errAbove) && (truncating || wiping) {
		p.suspect(divergedUnseen)
		l.unwiped.CompareAndSwap(false, wiping && p.spec.logCache > 0)
	}
	if err == nil {
		l.unwiped.Store(false)
		err = l.LogStore.DeleteRange(from, to)
	}
	verb := "compacts"
	if truncating {
		verb = "truncates"
		p.count(truncated)
	} else if wiping {
		verb = "wipes"
	}
	first, last := p.bounds()
	done("%s %d-%d, and has %d-%d%s", verb, from, to, first, last, failure(err))

	if err != nil {
		p.count(failedDelete)
	} else if truncating || wiping {
		p.aimAfterDeletion(truncating)
	}
	return err
}

func (l *logLayer) StoreLog(entry *raft.Log) error { return l.StoreLogs([]*raft.Log{entry}) }

func (l *logLayer) StoreLogs(entries []*raft.Log) error {
	p, first, last := l.p, entries[0], entries[len(entries)-1]
	if first.Term != p.stoodIn.Load() && raftCaller() == "dispatchLogs" {
		p.notef("appends as leader in term %d, though it last stood in term %d", first.Term, p.stoodIn.Load())
		p.count(forged)
		// Lowtide must refuse a write.
		if p.spec.store == onBolt || first.Type == raft.LogNoop || first.Type == raft.LogConfiguration {
			p.suspect(divergedByHeartbeat, entries...)
		}
	}
	if p.alive() && raftCaller() == "dispatchLogs" {
		p.noteUsurper(entries)
	}
	p.aimAtAppend(first)
	_, end := p.bounds()
	done := p.begin()
	err := p.failWrite(failingAppends)
	if err == nil {
		err = l.LogStore.StoreLogs(entries)
	}
	done("stores %d-%d of terms %d-%d%s%s", first.Index, last.Index, first.Term, last.Term, membersIn(entries), failure(err))
	if err != nil {
		p.count(failedAppend)
		p.noteUnstoredMembers(first)
		return err
	}
	if membersIn(entries) != "" {
		p.ledger.setForgetful(p.id, nil)
	}
	// A later snapshot would hide the hole, so the node has to show now whether it can start.
	if first.Index > end+1 && p.alive() && first.Index > p.newestSnapshot().index+1 {
		p.notef("has left a hole after its snapshot")
		p.cut()
	}
	return nil
}

func (l *logLayer) GetLog(index uint64, entry *raft.Log) error {
	p := l.p
	p.aimAtRead()
	err := errAbove
	if !p.suffers(failingReads) || p.sparesRead() {
		err = l.readBelow(index, entry)
	}
	if err == nil {
		p.noteLeftover(entry)
		if l.unwiped.Load() {
			p.noteStaleRead(index)
		}
		return nil
	}

	caller, injected := raftCaller(), errors.Is(err, errAbove) || errors.Is(err, simdisk.ErrIO)
	if injected {
		p.count(failedRead)
	}
	if injected || caller == "appendEntries" {
		p.notef("cannot read %d in %s: %v", index, caller, err)
	}
	switch {
	case caller == "appendEntries" && errors.Is(err, errAbove):
		p.suspect(divergedUnseen)
	case caller == "appendEntries" && injected && p.spec.store == onBolt:
		p.suspect(divergedByRead)
	case caller != "processLogs":
	case injected:
		p.count(unreadable)
		p.stop(err)
	case p.spec.sheltered && index <= p.newestSnapshot().index:
		p.crash(boltsOwn, fmt.Errorf("entry %d to apply: %w", index, err))
	default:
		p.crash(panicked, fmt.Errorf("entry %d to apply: %w", index, err))
	}
	return err
}

// readBelow gives raft-boltdb, which is not on the simulated disk, the same unreadable disk.
func (l *logLayer) readBelow(index uint64, entry *raft.Log) error {
	if l.p.spec.store == onBolt && l.p.spec.unmapped && l.p.suffers(unreadableDisk) && !l.p.sparesRead() {
		return simdisk.ErrIO
	}
	return l.LogStore.GetLog(index, entry)
}

// failWrite returns the error that keeps a write from the store, or nil. For
// raft-boltdb it also stands in for the disk.
func (p *process) failWrite(above outage) error {
	switch {
	case p.suffers(above):
		return errAbove
	case p.spec.store != onBolt:
		return nil
	case above == failingAppends && p.suffers(fullDisk):
		return simdisk.ErrFull
	}
	return p.flushBolt(commitFlush)
}

// flushBolt gives raft-boltdb the delays, failures and power cuts of a flush.
func (p *process) flushBolt(op simdisk.Op) error {
	err := p.beforeDiskOp(op).Err
	if !p.alive() {
		return errNoPower
	}
	return err
}

func failure(err error) string {
	if err == nil {
		return ""
	}
	return ": " + err.Error()
}

func membersIn(entries []*raft.Log) (text string) {
	for _, entry := range entries {
		if entry.Type == raft.LogConfiguration {
			text += fmt.Sprintf(", members at %d %.8v", entry.Index, raft.DecodeConfiguration(entry.Data).Servers)
		}
	}
	return text
}

// stableLayer stands between raft and its stable store.
type stableLayer struct {
	raft.StableStore
	p        *process
	voteTerm atomic.Uint64
}

func (s *stableLayer) SetUint64(key []byte, value uint64) error {
	p, isTerm := s.p, string(key) == "CurrentTerm"
	if isTerm {
		p.dawdle(2, 2*maxLatency) // raft has changed its state, and not yet its term
	} else {
		s.voteTerm.Store(value)
	}
	err := s.write(func() error { return s.StableStore.SetUint64(key, value) })
	if !isTerm {
		return err
	}
	p.notef("stores term %d%s", value, failure(err))
	switch {
	case err == nil || !p.started.Load(): // run reports a panic in NewRaft
	case p.failed():
		p.stop(err)
	default:
		p.crash(panicked, fmt.Errorf("term %d: %w", value, err))
	}
	return err
}

// Set is the second of the two writes of a vote.
func (s *stableLayer) Set(key, candidate []byte) error {
	p, term := s.p, s.voteTerm.Load()
	if p.strikes(25) {
		p.cutFor(cutInVote)
	}
	err := s.write(func() error { return s.StableStore.Set(key, candidate) })
	p.notef("votes for %s in term %d%s", candidate, term, failure(err))
	if string(candidate) == string(p.id) {
		p.stoodIn.Store(term)
	}
	return err
}

func (s *stableLayer) write(do func() error) error {
	if s.p.spec.store == onBolt && s.p.flushBolt(simdisk.Op{Kind: simdisk.Sync}) != nil {
		return nil // the power is off, and nobody sees what the process does
	}
	return do()
}

// dawdle sometimes holds up one of raft's goroutines, so that a heartbeat can overtake it, or be overtaken.
func (p *process) dawdle(oneIn int, limit time.Duration) {
	if p.strikes(oneIn) {
		p.sleep(p.dice.upTo(limit), nil)
	}
}
