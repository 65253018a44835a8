package index

// counts are the numbers of live entries.
type counts struct {
	entries uint64
	tables  *tree[uint32] // by the segment's sequence number; none is zero
}

func (c *counts) of(table *Table) uint32 {
	if node := c.tables.atLeast(table.Segment.Seq); node != nil && node.key == table.Segment.Seq {
		return node.value
	}
	return 0
}

// change records that table has gained live entries, or lost them if by is
// negative.
func (c *counts) change(table *Table, by int64) {
	c.entries += uint64(by)
	if live := c.of(table) + uint32(by); live > 0 {
		c.tables = c.tables.with(table.Segment.Seq, live)
	} else {
		c.tables = c.tables.without(table.Segment.Seq)
	}
}

// Entries is the number of live entries.
func (m *Map) Entries() uint64 { return m.counts.entries + uint64(m.newest.Count) }

// Live is the number of live entries in table.
func (m *Map) Live(table *Table) uint32 {
	if table == m.newest.Table {
		return m.counts.of(table) + m.newest.Count
	}
	return m.counts.of(table)
}

// Tables is the number of tables that have a live entry.
func (m *Map) Tables() int {
	if !m.Empty() && m.counts.of(m.newest.Table) == 0 {
		return int(m.counts.tables.size()) + 1
	}
	return int(m.counts.tables.size())
}
