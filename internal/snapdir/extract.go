package snapdir

import (
	"bytes"
	"io"
	"slices"

	"github.com/lowtide/lowtide/internal/seal"
)

// Extract writes the state to out in one pass, and so finds damage only as it gets there. After
// an error, what out was given is of no use.
func (s Snapshot) Extract(out io.Writer, keys seal.Wrapper) error {
	r, err := s.openAgain(keys)
	if err != nil {
		return err
	}
	defer r.Close()
	buffer := make([]byte, maxBlock)
	if s.Container != nil {
		_, err = io.CopyBuffer(struct{ io.Writer }{out}, r, buffer)
		return err
	}
	summed := &plainFile{file: out, sum: newPlainSum()}
	_, err = io.CopyBuffer(summed, r, buffer)
	if err == nil && !bytes.Equal(summed.sum.Sum(nil), s.CRC) {
		return r.file.damage(0, "it does not match its checksum")
	}
	return err
}

// Unpack writes to out the state in the container that m describes, whose file arrives as a stream.
// key is nil if that is not sealed.
func Unpack(out io.Writer, stored io.Reader, m Meta, key *seal.DataKey) error {
	c, err := newCodec(m, key)
	if err != nil {
		return err
	}
	var l lane
	for at := (cursor{size: m.Size}); !at.ended; at.pass(l.header) {
		l.block = slices.Grow(l.block[:0], headerSize)[:headerSize]
		if _, err := io.ReadFull(stored, l.block); err != nil {
			return err
		}
		l.header, err = at.expect(c, l.block)
		if err == nil {
			l.block = slices.Grow(l.block, int(l.stored))[:headerSize+l.stored]
			_, err = io.ReadFull(stored, l.block[headerSize:])
		}
		if err == nil {
			err = l.decode(c)
		}
		if err != nil {
			return corrupt("the snapshot", at.offset, err.Error())
		}
		if _, err := out.Write(l.state); err != nil {
			return err
		}
	}
	return nil
}
