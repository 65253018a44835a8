package format

// cursor reads fields in order. Past the end it yields zeros and remembers, so
// a decoder checks once, in finish.
type cursor struct {
	rest []byte
	bad  bool
}

func (c *cursor) take(n int) []byte {
	if n < 0 || n > len(c.rest) {
		c.rest, c.bad = nil, true
		return nil
	}
	field := c.rest[:n:n]
	c.rest = c.rest[n:]
	return field
}

func (c *cursor) u32() uint32 {
	if b := c.take(4); b != nil {
		return le.Uint32(b)
	}
	return 0
}

func (c *cursor) u64() uint64 {
	if b := c.take(8); b != nil {
		return le.Uint64(b)
	}
	return 0
}

func (c *cursor) flag() bool { return c.u32() != 0 }

func (c *cursor) position() Position { return Position{Seq: c.u64(), Offset: int64(c.u32())} }

// blob reads a length and that many bytes. They are no copy: the image of a small file stays in
// memory anyway, and never changes.
func (c *cursor) blob() []byte { return c.take(int(c.u32())) }

// count reads the length of a list whose items take at least itemSize bytes.
func (c *cursor) count(itemSize int) int {
	n := c.u32()
	if uint64(n) > uint64(len(c.rest)/itemSize) {
		c.rest, c.bad = nil, true
		return 0
	}
	return int(n)
}

func (c *cursor) finish() error {
	if c.bad || len(c.rest) != 0 {
		return ErrInvalid
	}
	return nil
}

func appendFlag(b []byte, set bool) []byte {
	if set {
		return le.AppendUint32(b, 1)
	}
	return le.AppendUint32(b, 0)
}

func appendPosition(b []byte, p Position) []byte {
	return le.AppendUint32(le.AppendUint64(b, p.Seq), uint32(p.Offset))
}

func appendBlob[T string | []byte](b []byte, blob T) []byte {
	return append(le.AppendUint32(b, uint32(len(blob))), blob...)
}
