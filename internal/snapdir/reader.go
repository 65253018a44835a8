package snapdir

import (
	"bytes"
	"errors"
	"io"
	"slices"
)

// Reader checks a File and yields its state, a few blocks ahead of its caller. It hands out
// no block of a container before that has passed its checksum, nor the last of raft's layout
// before the whole file has. Close may be called twice, and beside Read.
type Reader struct {
	file  File
	codec codec
	sum   *plainSum // nil for a container

	offset   int64 // in the file, of the first block that has not been fetched
	position int64 // in the state, of the same
	ended    bool  // the last block has been fetched, or one has failed

	lanes          []lane
	fetched, taken int // counts of blocks; block n is in lane n modulo their number

	unread []byte // of the block that was taken last
	err    error
}

func newReader(f File, c codec) *Reader {
	r := &Reader{file: f, codec: c, lanes: c.newLanes()}
	if f.Container == nil {
		r.sum = newPlainSum(f.Length)
	}
	return r
}

func (r *Reader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 && r.err == nil {
		r.unread, r.err = r.next()
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, r.err
}

// WriteTo implements io.WriterTo.
func (r *Reader) WriteTo(out io.Writer) (written int64, err error) {
	for ; r.err == nil; r.unread, r.err = r.next() {
		if len(r.unread) == 0 {
			continue
		}
		n, err := out.Write(r.unread)
		written += int64(n)
		if err != nil {
			return written, err
		}
	}
	if errors.Is(r.err, io.EOF) {
		return written, nil
	}
	return written, r.err
}

// Close releases the file.
func (r *Reader) Close() error { return r.file.Close() }

// next returns the state in the next block, which is valid until the following call.
// It must not be called again after an error, io.EOF included.
func (r *Reader) next() ([]byte, error) {
	fetch := r.fetchBlock
	if r.sum != nil {
		fetch = r.fetchPlain
	}
	for ; !r.ended && r.fetched-r.taken < len(r.lanes); r.fetched++ {
		l := &r.lanes[r.fetched%len(r.lanes)]
		// An error waits in its lane, so that the sound blocks before it are handed out.
		if err := fetch(l); err != nil {
			l.err, r.ended = err, true
		}
	}
	if r.taken == r.fetched {
		return nil, io.EOF
	}
	l := &r.lanes[r.taken%len(r.lanes)]
	r.taken++
	l.work.Wait()
	if l.err != nil {
		return nil, l.err
	}
	return l.state, nil
}

// fetchPlain reads a chunk of raft's layout into l.
func (r *Reader) fetchPlain(l *lane) (err error) {
	l.state, err = r.read(l.state[:0], min(r.file.Length-r.offset, plainChunk))
	if err != nil {
		return err
	}
	r.sum.add(l.state)
	if r.offset < r.file.Length {
		return nil
	}
	crc := r.sum.sum()
	if r.file.CRC != nil && !bytes.Equal(r.file.CRC, crc) {
		return corrupt(r.file.Path, 0, "it does not match its checksum")
	}
	r.file.CRC, r.file.Size = crc, r.offset
	return r.end()
}

// fetchBlock reads a block of a container into l, and has it decoded.
func (r *Reader) fetchBlock(l *lane) (err error) {
	offset := r.offset
	l.block, err = r.read(l.block[:0], headerSize)
	if err != nil {
		return err
	}
	l.header = decodeHeader(l.block)
	left := r.file.Size - r.position
	if !r.codec.plausible(l.header) || l.position != r.position || int64(l.length) > left {
		return corrupt(r.file.Path, offset, "a block's header does not check out")
	}
	if l.flags == flagEnd && left > 0 {
		return corrupt(r.file.Path, offset, "it does not hold as much state as its description says")
	}
	r.position += int64(l.length)
	l.block, err = r.read(l.block, int64(l.stored))
	if err == nil && l.flags == flagEnd {
		err = r.end()
	}
	if err != nil {
		return err
	}
	l.work.Go(func() {
		if err := l.decode(r.codec); err != nil {
			l.err = corrupt(r.file.Path, offset, err.Error())
		}
	})
	return nil
}

// read appends the next n bytes of the file to b.
func (r *Reader) read(b []byte, n int64) ([]byte, error) {
	had := len(b)
	b = slices.Grow(b, int(n))[:had+int(n)]
	_, err := io.ReadFull(r.file.Content, b[had:])
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, corrupt(r.file.Path, r.offset, "it is cut short")
	}
	r.offset += n
	return b, err
}

// end checks that nothing follows the last block. It reads on, since a store that checks its
// snapshot as it is read may say so only then.
func (r *Reader) end() error {
	r.ended = true
	n, err := io.ReadFull(r.file.Content, make([]byte, 1))
	switch {
	case n == 0 && !errors.Is(err, io.EOF):
		return err
	case n > 0 || r.offset != r.file.Length:
		return corrupt(r.file.Path, r.offset, "it does not end where its description says")
	}
	return nil
}
