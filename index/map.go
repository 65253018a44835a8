package index

import (
	"iter"

	"github.com/hashicorp/raft"
)

// Map is the set of live entries. It is immutable and cheap to copy, and its
// zero value is empty.
//
// The newest extent is kept apart from the others, so that an ordinary append,
// which only lengthens it, allocates nothing. Any other change takes time that
// is logarithmic in the number of extents, and a step more for each extent that
// it drops whole.
//
// Check verifies the invariants:
//
//  1. No extent is empty, or has more entries than indexes.
//  2. The extents ascend and do not overlap.
//  3. The trees are balanced, and an extent's key is its last index.
//  4. First, Entries, Tables and Live agree with a recount of the extents.
type Map struct {
	older  *tree[Extent]
	counts counts // of older
	newest Extent
	first  uint64 // the lowest live index
}

// NewMap returns the map of extents, which ascend and do not overlap.
func NewMap(extents []Extent) Map {
	var edit editor
	items := make([]item[Extent], len(extents))
	for i, e := range extents {
		items[i] = item[Extent]{e.Last, e}
		edit.change(e.Table, int64(e.Count))
	}
	edit.extents = treeOf(items)
	return edit.finish()
}

// Empty reports whether the log has no entry.
func (m *Map) Empty() bool { return m.newest.Count == 0 }

// First is the lowest live index, or zero.
func (m *Map) First() uint64 { return m.first }

// Last is the highest live index, or zero.
func (m *Map) Last() uint64 { return m.newest.Last }

// Len is the number of extents.
func (m *Map) Len() int { return int(m.older.size()) + int(min(m.newest.Count, 1)) }

// All yields the extents in order.
func (m *Map) All() iter.Seq[Extent] {
	return func(yield func(Extent) bool) {
		if m.older.walk(func(_ uint64, e Extent) bool { return yield(e) }) && !m.Empty() {
			yield(m.newest)
		}
	}
}

// Seek returns the first extent that ends at or after index, or nil.
func (m *Map) Seek(index uint64) *Extent {
	if m.Empty() || index > m.newest.Last {
		return nil
	}
	if index < m.newest.First {
		if node := m.older.atLeast(index); node != nil {
			return &node.value
		}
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
