package snapdir

import (
	"bytes"
	"errors"
	"hash"
	"sync"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/seal"
)

// Checker holds a state file to its checksums while it is copied. It needs no key, and
// keeps none of the file.
type Checker struct {
	work  sync.WaitGroup
	meta  Meta
	plain hash.Hash64 // nil for a container

	cursor        // at the block that is passing
	head   []byte // its header, as far as it has come
	block  header
	left   uint32 // of its body
	sum    uint32
	err    error

	opener codec // has a cipher if the blocks are authenticated
	whole  lane  // the block that is passing, for that
}

// Authenticate makes c open each block of a sealed container too. It comes before any Add.
func (c *Checker) Authenticate(key seal.DataKey) (err error) {
	c.opener, err = newCodec(c.meta, &key)
	return err
}

// NewChecker returns a Checker for the snapshot that m describes.
func NewChecker(m Meta) *Checker {
	if m.Container == nil {
		return &Checker{meta: m, plain: newPlainSum()}
	}
	return &Checker{meta: m, cursor: cursor{size: m.Size}}
}

// Add starts to check the next bytes of the file, beside the caller's copy of them, since
// raft's checksum takes about as long. p must stay as it is until the next call returns.
func (c *Checker) Add(p []byte) {
	c.Wait()
	c.work.Go(func() { c.add(p) })
}

// Wait returns once all that was added has been checked.
func (c *Checker) Wait() { c.work.Wait() }

func (c *Checker) add(p []byte) {
	if c.plain != nil {
		c.plain.Write(p)
		c.position += int64(len(p))
		return
	}
	for len(p) > 0 && c.err == nil {
		if len(c.head) < headerSize {
			n := min(len(p), headerSize-len(c.head))
			c.head, p = append(c.head, p[:n]...), p[n:]
			if len(c.head) < headerSize {
				return
			}
			c.startBlock()
			if c.err != nil { // its length may be anything
				return
			}
		}
		n := min(len(p), int(c.left))
		if c.opener.cipher != nil {
			c.whole.block = append(c.whole.block, p[:n]...)
		}
		c.sum, c.left, p = format.Sum(c.sum, p[:n]), c.left-uint32(n), p[n:]
		if c.left == 0 {
			c.endBlock()
		}
	}
}

func (c *Checker) startBlock() {
	codec := codec{Container: *c.meta.Container}
	c.block, c.err = c.expect(codec, c.head)
	c.sum, c.left = codec.checksum(c.block, c.head), c.block.stored
	c.whole.header, c.whole.block = c.block, append(c.whole.block[:0], c.head...)
}

func (c *Checker) endBlock() {
	if c.sum != le.Uint32(c.head) {
		c.err = errBadBlock
		return
	}
	if c.opener.cipher != nil {
		c.err = c.whole.decode(c.opener)
	}
	c.pass(c.block)
	c.head = c.head[:0]
}

// Finish returns the snapshot's description, or says how the file is damaged. One in
// raft's layout that came without a checksum is given the file's.
func (c *Checker) Finish() (Meta, error) {
	c.Wait()
	m := c.meta
	switch {
	case c.plain != nil && m.CRC != nil && !bytes.Equal(m.CRC, c.plain.Sum(nil)):
		return m, errors.New("it does not match its checksum")
	case c.plain != nil:
		m.CRC, m.Size = c.plain.Sum(nil), c.position
	case c.err != nil:
		return m, c.err
	case !c.ended || len(c.head) > 0 || c.position != m.Size:
		return m, errors.New("it does not end where meta.json says")
	}
	return m, nil
}
