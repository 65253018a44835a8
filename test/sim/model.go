package sim

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
)

// entry is an entry that was given to the store. Its Term is unique in its world.
type entry struct {
	raft.Log
	stored  time.Time
	servers []raft.Server // of a membership entry that decodes
}

// logState is the log after some call. Its slices are never changed.
type logState struct {
	entries []*entry // ascending
	history []*entry // ascending
	commit  uint64

	requested, barrier uint64
	// The rules may leave the store a choice of effective mark. Entries below
	// the one that it took are then gone.
	effective span
}

// span is an inclusive range of indexes.
type span struct{ lo, hi uint64 }

func exactly(index uint64) span { return span{index, index} }

// search returns how many of entries lie below index, and whether one is at it.
func search(entries []*entry, index uint64) (int, bool) {
	return slices.BinarySearchFunc(entries, index, func(e *entry, index uint64) int { return cmp.Compare(e.Index, index) })
}

func (s logState) at(index uint64) *entry {
	if i, ok := search(s.entries, index); ok {
		return s.entries[i]
	}
	return nil
}

// bounds returns the first and the last index, or zeros.
func (s logState) bounds() (first, last uint64) {
	if len(s.entries) == 0 {
		return 0, 0
	}
	return s.entries[0].Index, s.entries[len(s.entries)-1].Index
}

func without(entries []*entry, drop func(*entry) bool) []*entry {
	return slices.DeleteFunc(slices.Clone(entries), drop)
}

func with(entries []*entry, e *entry) []*entry {
	i, exists := search(entries, e.Index)
	if exists {
		entries[i] = e
		return entries
	}
	return slices.Insert(entries, i, e)
}

// gapEnd returns the index after the last gap that batch opens beyond the log's
// end, or zero.
func (s logState) gapEnd(batch []*entry) (end uint64) {
	_, last := s.bounds()
	exists := len(s.entries) > 0
	for _, e := range batch {
		if exists && e.Index > last+1 {
			end = e.Index
		}
		last, exists = max(last, e.Index), true
	}
	return end
}

// appended returns the log with an ascending batch stored.
func (s logState) appended(batch []*entry, commit uint64) logState {
	first := batch[0].Index
	s.barrier = max(s.barrier, s.gapEnd(batch))
	s = s.lowered(first)
	s.entries = slices.Clone(s.entries)
	for _, e := range batch {
		s.entries = with(s.entries, e)
	}
	s.history = without(s.history, func(e *entry) bool { return e.Index >= first && s.at(e.Index) != e })
	for _, e := range batch {
		if e.servers != nil {
			s.history = with(s.history, e)
		}
	}
	s.commit = commit
	return s
}

func (s logState) lowered(index uint64) logState {
	s.requested, s.effective = min(s.requested, index), exactly(min(s.effective.lo, index))
	return s
}

// revoked returns the log after a truncation or a delete in the middle.
func (s logState) revoked(from, to uint64) logState {
	inside := func(e *entry) bool { return from <= e.Index && e.Index <= to }
	s.entries, s.history = without(s.entries, inside), without(s.history, inside)
	return s
}

// marked returns the log once the effective mark is known.
func (s logState) marked(effective uint64) logState {
	below, _ := search(s.entries, effective)
	s.entries, s.effective = s.entries[below:], exactly(effective)
	_, last := s.bounds()
	s.commit = min(s.commit, last)
	return s
}

// stableState is what is durable at once under every sync policy.
type stableState struct {
	keys  map[string][]byte
	holds []lowtide.Hold // sorted by name
}

func (s stableState) withKey(key string, value []byte) stableState {
	s.keys = maps.Clone(s.keys)
	s.keys[key] = value
	return s
}

func (s stableState) withoutHold(name string) stableState {
	s.holds = slices.DeleteFunc(slices.Clone(s.holds), func(h lowtide.Hold) bool { return h.Name == name })
	return s
}

func (s stableState) withHold(hold lowtide.Hold) stableState {
	s = s.withoutHold(hold.Name)
	s.holds = append(s.holds, hold)
	slices.SortFunc(s.holds, func(a, b lowtide.Hold) int { return cmp.Compare(a.Name, b.Name) })
	return s
}

// model is every state in which a store may be found. It is copied by value.
//
// The guarantees come down to which of logs a recovery may return. Each is the
// whole log after some call, so a lost call, half a batch, an entry that comes
// back and one that goes unasked all match none of them.
type model struct {
	// logs runs from the last flush that the meta file records. Those after now
	// are in doubt: their call is in flight, or has failed.
	logs []logState
	// witnessed is the last flush that a later, flushed frame records, durable
	// the last flush, and now what the store shows.
	witnessed, durable, now int
	// oldest is the first of logs that the next Open may return.
	oldest int

	// stables has the state that the store shows, and then one in doubt.
	stables []stableState
	// overrun is the index below which a hold may have been marked lost.
	overrun uint64
	// historyLost is set while the history may be rebuilt from the log.
	historyLost bool
}

func newModel() model {
	return model{logs: []logState{{}}, stables: []stableState{{keys: map[string][]byte{}}}}
}

func (m *model) log() logState       { return m.logs[m.now] }
func (m *model) stable() stableState { return m.stables[0] }

// expect puts the outcomes of a call in doubt.
func (m *model) expect(e effect) {
	m.logs = slices.Concat(m.logs, e.byRules, e.logs)
	m.stables = slices.Concat(m.stables, e.stables)
	m.overrun = max(m.overrun, e.wipesBelow)
	for _, s := range m.logs[m.now+1:] {
		first, _ := s.marked(s.effective.hi).bounds()
		m.overrun = max(m.overrun, first, s.effective.hi, s.barrier)
	}
}

// resolve ends all doubt.
func (m *model) resolve() {
	m.logs, m.stables, m.overrun = m.logs[:m.now+1], m.stables[:1], 0
}

// recorded notes that the meta file has the last flush.
func (m *model) recorded() {
	m.logs = m.logs[m.durable:]
	m.witnessed, m.durable, m.now, m.oldest = 0, 0, m.now-m.durable, m.now-m.durable
}
