package cluster

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/raft"
)

// record is one step of a state machine: a write, and the index it came at.
type record struct {
	Index uint64
	Write uint64 // every write has a number of its own, from 1
}

// ledger is the one sequence that every state machine must follow. The first
// machine to take a step decides what that step is.
type ledger struct {
	journal *journal

	mu           sync.Mutex
	sequence     []record
	byIndex      map[uint64]uint64 // the write at each index that has one
	yielded      map[uint64]uint64 // what Committed gave at each index; 0 for no write
	lastWrite    uint64
	acknowledged map[uint64]bool
	highest      uint64            // the last index at which a write was applied
	suspects     map[record]breach // see process.suspect
	// forgetful has the members that each node has gone back to, until it stores a change of them.
	forgetful map[raft.ServerID][]raft.Server
	usurped   map[uint64]bool // the terms of process.noteUsurper
	// aborted has the writes that a sheltered leader's Restore has aborted, by their index. overtaking are
	// those of them that it has then told a follower to commit.
	aborted    map[uint64]uint64
	overtaking map[record]bool
	split      bool // state machines differ, so nothing more can be checked
}

func newLedger(j *journal) *ledger {
	return &ledger{
		journal: j, byIndex: map[uint64]uint64{}, yielded: map[uint64]uint64{},
		acknowledged: map[uint64]bool{}, suspects: map[record]breach{}, forgetful: map[raft.ServerID][]raft.Server{},
		usurped: map[uint64]bool{}, aborted: map[uint64]uint64{}, overtaking: map[record]bool{},
	}
}

// newWrite returns a number that no write has had.
func (l *ledger) newWrite() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastWrite++
	return l.lastWrite
}

// observe checks the steps that a node's machine has taken, from step from on.
func (l *ledger) observe(id raft.ServerID, steps []record, from int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := from; i < len(steps) && !l.split; i++ {
		if i == len(l.sequence) {
			l.sequence = append(l.sequence, steps[i])
			l.byIndex[steps[i].Index] = steps[i].Write
			l.highest = max(l.highest, steps[i].Index)
		} else if steps[i] != l.sequence[i] {
			l.split = true
			cause := causeOfSplit(l.suspects, steps[i], l.sequence[i])
			if l.overtaking[steps[i]] && l.sequence[i].Index == 0 { // in the place of the Restore
				cause = boltsOwn
			}
			l.journal.failf(cause, "step %d is %+v on %s, and was %+v before", i, steps[i], id, l.sequence[i])
			if write := l.sequence[i].Write; cause == diverged && l.acknowledged[write] && steps[i].Index >= l.sequence[i].Index {
				l.journal.failf(lostWrite, "%s has passed over write %d", id, write)
			}
		}
	}
}

// causeOfSplit names the breach of two machines whose first differing steps are a and b.
func causeOfSplit(suspects map[record]breach, a, b record) breach {
	if a.Index > b.Index {
		a, b = b, a
	}
	if a.Index != b.Index && a.Index != 0 { // a step at 0 is a Restore
		b = record{Index: a.Index} // the other machine had no write there
	}
	return cmp.Or(suspects[a], suspects[b], diverged)
}

// cause names the breach of a reader that finds write got at index, where others have want. A reader
// can be alone in that, since no state machine sees a no-op.
func (l *ledger) cause(otherwise breach, index, got, want uint64) breach {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.causeLocked(otherwise, index, got, want)
}

func (l *ledger) causeLocked(otherwise breach, index, got, want uint64) breach {
	return cmp.Or(l.suspects[record{index, got}], l.suspects[record{index, want}], otherwise)
}

func (l *ledger) suspect(entry *raft.Log, cause breach) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.suspects[record{entry.Index, writeIn(entry)}] = cause
}

func (l *ledger) setForgetful(id raft.ServerID, servers []raft.Server) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forgetful[id] = servers
}

func (l *ledger) hasGoneBackTo(id raft.ServerID, servers []raft.Server) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.forgetful[id] != nil && slices.Equal(l.forgetful[id], servers)
}

func (l *ledger) usurp(term uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.usurped[term] = true
}

func (l *ledger) isUsurped(term uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.usurped[term]
}

func (l *ledger) abort(index, write uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.aborted[index] = write
}

// noteCommit is told of each request that a sheltered leader sends.
func (l *ledger) noteCommit(request *raft.AppendEntriesRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	vouched := request.PrevLogEntry + uint64(len(request.Entries))
	if l.aborted[vouched] == 0 {
		return
	}
	for index, write := range l.aborted {
		if index <= min(vouched, request.LeaderCommitIndex) {
			l.overtaking[record{index, write}] = true
		}
	}
}

func (l *ledger) isSplit() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.split
}

// hasPassed reports whether a machine has come as far as index.
func (l *ledger) hasPassed(index uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return index <= l.highest
}

// isApplied reports whether the machines have passed the entry's index, and agree with the entry.
func (l *ledger) isApplied(entry *raft.Log) bool {
	return l.hasPassed(entry.Index) && l.writeAt(entry.Index) == writeIn(entry)
}

// writeAt returns the write that was applied at index, or 0.
func (l *ledger) writeAt(index uint64) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byIndex[index]
}

// yield notes an entry that Committed gave. No machine need have applied it yet, so
// checkComplete compares the two.
func (l *ledger) yield(id raft.ServerID, entry *raft.Log) {
	l.journal.count(followed)
	l.mu.Lock()
	defer l.mu.Unlock()
	if before, ok := l.yielded[entry.Index]; ok && before != writeIn(entry) {
		cause := l.causeLocked(misread, entry.Index, writeIn(entry), before)
		l.journal.failf(cause, "entry %d is write %d on %s, and was write %d before", entry.Index, writeIn(entry), id, before)
	}
	l.yielded[entry.Index] = writeIn(entry)
}

func (l *ledger) acknowledge(write uint64) {
	l.journal.count(acknowledged)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.acknowledged[write] = true
}

// checkComplete checks a machine that has caught up: it must have taken every
// step that any machine took, and have every acknowledged write.
func (l *ledger) checkComplete(id raft.ServerID, steps []record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.split {
		return
	}
	if len(steps) < len(l.sequence) {
		l.journal.failf(diverged, "%s ends after %d steps, and another machine took %d", id, len(steps), len(l.sequence))
	}
	for index, write := range l.yielded {
		if write != l.byIndex[index] {
			cause := l.causeLocked(misread, index, write, l.byIndex[index])
			l.journal.failf(cause, "entry %d was write %d, and write %d was applied", index, write, l.byIndex[index])
		}
	}
	missing := maps.Clone(l.acknowledged)
	for _, step := range steps {
		delete(missing, step.Write)
	}
	if len(missing) > 0 {
		l.journal.failf(lostWrite, "%s lacks writes %v", id, slices.Sorted(maps.Keys(missing)))
	}
}
