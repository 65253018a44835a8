package format

// Marks bound the part of the log that raft has given up. Each is the first
// index that it does not cover.
type Marks struct {
	Requested uint64 // raft asked to delete every entry below
	Effective uint64 // every entry below is deleted; never above Requested
	Barrier   uint64 // entries below may be uncommitted, so nothing may keep them
}

// Lowered returns the marks after the entry at index is replaced or removed:
// what raft asked earlier does not apply to what it stores there next.
func (m Marks) Lowered(index uint64) Marks {
	m.Requested, m.Effective = min(m.Requested, index), min(m.Effective, index)
	return m
}

func (m Marks) append(b []byte) []byte {
	return le.AppendUint64(le.AppendUint64(le.AppendUint64(b, m.Requested), m.Effective), m.Barrier)
}

func (c *cursor) marks() Marks {
	m := Marks{Requested: c.u64(), Effective: c.u64(), Barrier: c.u64()}
	c.bad = c.bad || m.Effective > m.Requested
	return m
}

// Deletion is the body of a deletion frame.
type Deletion struct {
	// From and To bound the entries that go, inclusive. With From above To none
	// do, and only the marks change.
	From, To uint64
	// Revokes is true when the entries were wrong rather than old, so the
	// configuration history forgets them too.
	Revokes bool
	// Marks are the marks afterwards.
	Marks Marks
}

// Append encodes d.
func (d Deletion) Append(b []byte) []byte {
	b = le.AppendUint64(le.AppendUint64(b, d.From), d.To)
	return d.Marks.append(appendFlag(b, d.Revokes))
}

// DecodeDeletion decodes the body of a deletion frame.
func DecodeDeletion(b []byte) (Deletion, error) {
	c := cursor{rest: b}
	d := Deletion{From: c.u64(), To: c.u64(), Revokes: c.flag(), Marks: c.marks()}
	return d, c.finish()
}
