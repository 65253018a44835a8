package index

import (
	"iter"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
)

// Map is the set of live entries. It is immutable, and its zero value is empty.
//
// The newest extent is kept apart from the others, so that an ordinary append
// copies nothing that grows with the log.
type Map struct {
	older  []Extent
	newest Extent
}

// NewMap returns the map of extents, which ascend and do not overlap. It keeps
// the slice.
func NewMap(extents []Extent) Map {
	if len(extents) == 0 {
		return Map{}
	}
	last := len(extents) - 1
	return Map{older: extents[:last], newest: extents[last]}
}

// Empty reports whether the log has no entry.
func (m *Map) Empty() bool { return m.newest.Count == 0 }

// First is the lowest live index, or zero.
func (m *Map) First() uint64 {
	if len(m.older) > 0 {
		return m.older[0].First
	}
	return m.newest.First
}

// Last is the highest live index, or zero.
func (m *Map) Last() uint64 { return m.newest.Last }

// Len is the number of extents.
func (m *Map) Len() int {
	if m.Empty() {
		return 0
	}
	return len(m.older) + 1
}

// All yields the extents in order.
func (m *Map) All() iter.Seq[Extent] {
	return func(yield func(Extent) bool) {
		for _, e := range m.older {
			if !yield(e) {
				return
			}
		}
		if !m.Empty() {
			yield(m.newest)
		}
	}
}

// Seek returns the first extent that ends at or after index, or nil.
func (m *Map) Seek(index uint64) *Extent {
	if m.Empty() || index > m.newest.Last {
		return nil
	}
	low, high := 0, len(m.older)
	for low < high {
		if middle := int(uint(low+high) / 2); m.older[middle].Last < index {
			low = middle + 1
		} else {
			high = middle
		}
	}
	if low < len(m.older) {
		return &m.older[low]
	}
	return &m.newest
}

// QuickRead is a short cut to the entry at index that leaves its slot alone. If
// it reports false, entry is unchanged and nothing is known: use Extent.Read.
func (m *Map) QuickRead(index uint64, entry *raft.Log) bool {
	e := m.Seek(index)
	if e == nil || index < e.First || index == e.Last || !e.Dense() {
		return false
	}
	start, next := e.Table.hints(e.Slot + uint32(index-e.First))
	return e.Table.Segment.ReadBefore(index, start, next, entry)
}

// Insert returns the map with one frame's records added, in place of any with
// the same indexes. They ascend, and are table's slots from first on.
func (m *Map) Insert(table *Table, first uint32, slots []format.Slot) (Map, error) {
	run := func(from, to int) Extent {
		return Extent{
			Table: table, Slot: first + uint32(from), Count: uint32(to - from),
			First: slots[from].Index, Last: slots[to-1].Index, Clock: slots[from].Clock,
		}
	}
	if whole := run(0, len(slots)); m.Empty() {
		return Map{newest: whole}, nil
	} else if whole.First > m.Last() {
		if joined, ok := m.newest.join(whole); ok {
			return Map{older: m.older, newest: joined}, nil
		}
		return Map{older: append(slices.Clip(m.older), m.newest), newest: whole}, nil
	}

	edit := m.edit()
	for from, to := 0, 1; from < len(slots); from, to = to, to+1 {
		for to < len(slots) && slots[to].Index == slots[to-1].Index+1 {
			to++
		}
		e := run(from, to)
		if err := edit.remove(e.First, e.Last); err != nil {
			return Map{}, err
		}
		edit.add(e)
	}
	return edit.finish(), nil
}

// Delete returns the map without the entries from from to to, inclusive.
func (m *Map) Delete(from, to uint64) (Map, error) {
	if from > to {
		return *m, nil
	}
	edit := m.edit()
	if err := edit.remove(from, to); err != nil {
		return Map{}, err
	}
	return edit.finish(), nil
}

// editor builds a new map in one pass over the old one, from low to high.
type editor struct {
	done, rest []Extent
}

func (m *Map) edit() editor {
	return editor{done: make([]Extent, 0, m.Len()+2), rest: slices.AppendSeq(make([]Extent, 0, m.Len()), m.All())}
}

// remove keeps what lies below from, and drops what lies from there through to.
func (ed *editor) remove(from, to uint64) error {
	for len(ed.rest) > 0 && ed.rest[0].Last < from {
		ed.done, ed.rest = append(ed.done, ed.rest[0]), ed.rest[1:]
	}
	if len(ed.rest) > 0 && ed.rest[0].First < from {
		low, high, err := ed.rest[0].split(from)
		if err != nil {
			return err
		}
		ed.done, ed.rest[0] = append(ed.done, low), high
	}
	for len(ed.rest) > 0 && ed.rest[0].Last <= to {
		ed.rest = ed.rest[1:]
	}
	if len(ed.rest) == 0 || ed.rest[0].First > to {
		return nil
	}
	_, high, err := ed.rest[0].split(to + 1)
	ed.rest[0] = high
	return err
}

func (ed *editor) add(e Extent) {
	if last := len(ed.done) - 1; last >= 0 {
		if joined, ok := ed.done[last].join(e); ok {
			ed.done[last] = joined
			return
		}
	}
	ed.done = append(ed.done, e)
}

func (ed *editor) finish() Map { return NewMap(append(ed.done, ed.rest...)) }
