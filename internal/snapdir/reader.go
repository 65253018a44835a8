package snapdir

import (
	"io"
	"slices"

	"github.com/lowtide/lowtide/internal/seal"
)

// containerReader decodes a container, a few blocks ahead of its caller.
type containerReader struct {
	file  *stateFile
	codec codec
	end   int64 // the offset of the end block

	cursor // at the first block that has not been fetched

	lanes          []lane
	fetched, taken int  // counts of blocks; block n is in lane n modulo their number
	stopped        bool // the last lane that was fetched holds io.EOF or an error

	unread []byte // of the block that was taken last
	err    error
}

// newContainerReader checks the end block first. So a file that was cut, or that
// holds less than meta.json claims, is refused before any state is handed out.
func newContainerReader(file *stateFile, m Meta, key *seal.DataKey) (*containerReader, error) {
	c, err := newCodec(m, key)
	if err != nil {
		return nil, err
	}
	last := lane{block: make([]byte, headerSize+c.overhead())}
	r := &containerReader{file: file, codec: c, cursor: cursor{size: m.Size}, lanes: newLanes()}
	r.end = file.size - int64(len(last.block))
	if r.end < 0 {
		return nil, file.damage(0, "it is too short to have an end")
	}
	if _, err := file.ReadAt(last.block, r.end); err != nil {
		return nil, err
	}
	last.header = decodeHeader(last.block)
	if last.flags != flagEnd || !c.plausible(last.header) {
		return nil, file.damage(r.end, "its end is missing")
	}
	if err := last.decode(c); err != nil {
		return nil, file.damage(r.end, err.Error())
	}
	mostBlocks := r.end / (headerSize + 1)
	if last.position != m.Size || m.Size/maxBlock > mostBlocks {
		return nil, file.damage(r.end, "it does not hold as much state as meta.json says")
	}
	return r, nil
}

func (r *containerReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 && r.err == nil {
		var l *lane
		l, r.err = r.next()
		if r.err == nil {
			r.unread = l.state
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, r.err
}

// next returns the next block, checked, which is valid until the following call.
// It must not be called again after an error, io.EOF included.
func (r *containerReader) next() (*lane, error) {
	for ; !r.stopped && r.fetched-r.taken < len(r.lanes); r.fetched++ {
		l := &r.lanes[r.fetched%len(r.lanes)]
		// An error waits in its lane, so that the sound blocks before it are handed out.
		if err := r.fetch(l); err != nil {
			l.err, r.stopped = err, true
		}
	}
	l := &r.lanes[r.taken%len(r.lanes)]
	r.taken++
	l.work.Wait()
	return l, l.err
}

// fetch reads a block into l and has it decoded.
func (r *containerReader) fetch(l *lane) error {
	offset := r.offset
	if offset == r.end && r.position == r.size {
		return io.EOF
	}
	if r.end-offset < headerSize {
		return r.file.damage(offset, "its blocks end before the state does")
	}
	l.block = slices.Grow(l.block[:0], headerSize)[:headerSize]
	if _, err := r.file.ReadAt(l.block, offset); err != nil {
		return err
	}
	h, err := r.expect(r.codec, l.block)
	if err != nil || h.flags == flagEnd || offset+headerSize+int64(h.stored) > r.end {
		return r.file.damage(offset, errBadHeader.Error())
	}
	l.header = h
	l.block = slices.Grow(l.block, int(l.stored))[:headerSize+l.stored]
	if _, err := r.file.ReadAt(l.block[headerSize:], offset+headerSize); err != nil {
		return err
	}
	r.pass(h)
	l.work.Go(func() {
		if err := l.decode(r.codec); err != nil {
			l.err = r.file.damage(offset, err.Error())
		}
	})
	return nil
}
