package index

import (
	"math"

	"github.com/lowtide/lowtide/internal/format"
)

// Insert returns the map with one frame's records added, in place of any with
// the same indexes. They ascend, and are table's slots from first on.
func (m *Map) Insert(table *Table, first uint32, slots []format.Slot) (Map, error) {
	run := func(from, to int) Extent {
		return Extent{
			Table: table, Slot: first + uint32(from), Count: uint32(to - from),
			First: slots[from].Index, Last: slots[to-1].Index, Clock: slots[from].Clock,
		}
	}
	if whole := run(0, len(slots)); m.Empty() || whole.First > m.Last() {
		if joined, ok := m.newest.join(whole); ok {
			return Map{older: m.older, counts: m.counts, newest: joined, first: m.first}, nil
		}
		edit := m.edit()
		edit.add(whole)
		return edit.finish(), nil
	}

	// Entries survive in the gaps of an overwrite, so each of its dense runs
	// goes in by itself.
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

// editor is a map while it changes: the newest extent is in the tree with the
// others, and counted with them.
type editor struct {
	extents *tree[Extent]
	counts
}

func (m *Map) edit() editor {
	if m.Empty() {
		return editor{}
	}
	ed := editor{extents: m.older.with(m.newest.Last, m.newest), counts: m.counts}
	ed.change(m.newest.Table, int64(m.newest.Count))
	return ed
}

func (ed *editor) finish() Map {
	if ed.extents == nil {
		return Map{}
	}
	newest := ed.extents.atMost(math.MaxUint64).value
	ed.change(newest.Table, -int64(newest.Count))
	first := ed.extents.atLeast(0).value.First
	return Map{older: ed.extents.without(newest.Last), counts: ed.counts, newest: newest, first: first}
}

// add puts in an extent that overlaps none, as part of the one before it if it
// continues that.
func (ed *editor) add(e Extent) {
	ed.change(e.Table, int64(e.Count))
	if before := ed.extents.atMost(e.First); before != nil {
		if joined, ok := before.value.join(e); ok {
			ed.extents, e = ed.extents.without(before.key), joined
		}
	}
	ed.extents = ed.extents.with(e.Last, e)
}

// remove drops the entries from from to to, inclusive.
func (ed *editor) remove(from, to uint64) error {
	if err := ed.divide(from); err != nil {
		return err
	}
	if to < math.MaxUint64 {
		if err := ed.divide(to + 1); err != nil {
			return err
		}
	}
	ed.extents = ed.extents.cut(from, to, func(e Extent) { ed.change(e.Table, -int64(e.Count)) })
	return nil
}

// divide splits the extent, if there is one, that has entries both below index
// and from index on.
func (ed *editor) divide(index uint64) error {
	node := ed.extents.atLeast(index)
	if node == nil || node.value.First >= index {
		return nil
	}
	low, high, err := node.value.split(index)
	if err == nil {
		ed.extents = ed.extents.with(high.Last, high).with(low.Last, low)
	}
	return err
}
