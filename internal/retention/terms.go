package retention

import (
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
)

// Every leader begins its term with a no-op. Two things follow from that for a store alone.
//
// Over TCP a heartbeat can raise raft's term under its leader's loop, which then stores a client's
// write in its successor's term. The successor has another entry of that index and term, so the two
// logs pass for equal and the state machines differ. So a write that begins a term is such a forgery, if the
// rest fits: it was made just now, in the stored term, by a node that last voted in the term before it.
// Beside a separate stable store, it is enough that the log is raft's.
//
// And once raft appends an entry of its present term, its log is the start of its leader's. Until
// then the log may end in entries that the leader is about to replace.

// CheckTerm refuses a batch that a deposed leader has made in its successor's term.
func (k *Keeper) CheckTerm(entries []*raft.Log) error {
	first := entries[0]
	isWrite := first.Type == raft.LogCommand || first.Type == raft.LogBarrier
	if isWrite && first.Term != k.checkedTerm.Load() && k.isForged(first) {
		return fmt.Errorf("entry %d cannot be stored: it is a write in term %d, which this node does not lead",
			first.Index, first.Term)
	}
	k.checkedTerm.Store(entries[len(entries)-1].Term)
	return nil
}

func (k *Keeper) isForged(entry *raft.Log) bool {
	if time.Since(entry.AppendedAt).Abs() > time.Minute {
		return false
	}
	last := k.lastEntry()
	if last.Index+1 != entry.Index || last.Term == 0 || last.Term >= entry.Term {
		return false
	}
	term := k.storedNumber(format.TermKey)
	if term == 0 {
		return k.IsRafts()
	}
	return term == entry.Term && last.Term == k.storedNumber(format.VoteTermKey)
}

// NoteTerm is called when the key CurrentTerm has been set, which raft also does at its start.
func (k *Keeper) NoteTerm() {
	if k.checkedTerm.Load() == 0 {
		k.checkedTerm.CompareAndSwap(0, k.lastEntry().Term)
	}
	k.raftsTerm.Store(k.storedNumber(format.TermKey))
}

// HasPresentTerm reports whether the log is known to have an entry of raft's present term. Beside a
// separate stable store that is never known.
func (k *Keeper) HasPresentTerm() bool {
	term := k.raftsTerm.Load()
	return term != 0 && k.checkedTerm.Load() >= term
}

// lastEntry returns an entry of term zero if the log is empty or cannot be read.
func (k *Keeper) lastEntry() (last raft.Log) {
	s := k.journal.Head()
	if _, err := s.Read(s.Log.Last(), &last); err != nil {
		return raft.Log{}
	}
	return last
}

// storedNumber returns zero for a key that holds none.
func (k *Keeper) storedNumber(key string) uint64 {
	value, _ := k.journal.Meta().Get(key)
	return format.Number(value)
}
