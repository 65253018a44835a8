package retention

import (
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
)

// Over TCP a heartbeat can raise raft's term under its leader's loop, which then stores a client's
// write in its successor's term. The successor has another entry of that index and term, so the two
// logs pass for equal and the state machines differ.
//
// Every leader begins its term with a no-op. So a write that begins a term is such a forgery, if the
// rest fits: it was made just now, in the stored term, by a node that last voted in the term before it.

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
	if time.Since(entry.AppendedAt).Abs() > time.Minute || k.storedNumber(format.TermKey) != entry.Term {
		return false
	}
	s := k.journal.Head()
	var last raft.Log
	if _, err := s.Read(s.Log.Last(), &last); err != nil {
		return false
	}
	return last.Index+1 == entry.Index && 0 < last.Term && last.Term < entry.Term &&
		last.Term == k.storedNumber(format.VoteTermKey)
}

// storedNumber returns zero for a key that holds none.
func (k *Keeper) storedNumber(key string) uint64 {
	value, _ := k.journal.Meta().Get(key)
	return format.Number(value)
}
