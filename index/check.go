package index

import (
	"errors"
	"fmt"
)

// Check verifies the invariants that are listed at Map, and returns the first
// that is broken. It visits every extent, and reads no file.
func (m *Map) Check() error {
	if m.Empty() && *m != (Map{}) {
		return errors.New("index: the map has no newest extent, but is not empty")
	}
	keyed := m.older.walk(func(key uint64, e Extent) bool { return key == e.Last })
	if !keyed || !m.older.balanced() || !m.counts.tables.balanced() {
		return errors.New("index: a tree of the map has a wrong key or is out of balance")
	}
	var entries, last uint64
	live := map[*Table]uint32{}
	for e := range m.All() {
		switch {
		case e.Count == 0 || e.Last < e.First || e.Last-e.First < uint64(e.Count-1):
			return fmt.Errorf("index: the extent from %d to %d claims %d entries", e.First, e.Last, e.Count)
		case entries == 0 && e.First != m.First():
			return fmt.Errorf("index: the first index is given as %d, and is %d", m.First(), e.First)
		case entries > 0 && e.First <= last:
			return fmt.Errorf("index: an extent that starts at %d follows one that ends at %d", e.First, last)
		}
		last = e.Last
		entries += uint64(e.Count)
		live[e.Table] += e.Count
	}
	if entries != m.Entries() || len(live) != m.Tables() {
		return fmt.Errorf("index: the map counts %d entries in %d tables, and has %d in %d",
			m.Entries(), m.Tables(), entries, len(live))
	}
	for table, n := range live {
		if m.Live(table) != n {
			return fmt.Errorf("index: the map counts %d entries in segment %d, and has %d",
				m.Live(table), table.Segment.Seq, n)
		}
	}
	return nil
}
