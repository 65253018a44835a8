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
	size  int64 // of the state
	end   int64 // the offset of the end block

	// Of the first block that has not been fetched.
	offset, position int64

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
	r := &containerReader{file: file, codec: c, size: m.Size, end: file.size - int64(len(last.block)), lanes: newLanes()}
	if r.end < 0 {
		return nil, file.damage(0, "it is too short to have an end")
	}
	if _, err := file.ReadAt(last.block, r.end); err != nil {
		return nil, err
	}
	if last.header = decodeHeader(last.block); last.flags != flagEnd || !c.plausible(last.header) {
		return nil, file.damage(r.end, "its end is missing")
	}
	if err := last.decode(c); err != nil {
		return nil, file.damage(r.end, err.Error())
	}
	mostBlocks := r.end / (headerSize + 1)
	if last.position != m.Size || m.Size/MaxBlock > mostBlocks {
		return nil, file.damage(r.end, "it does not hold as much state as meta.json says")
	}
	return r, nil
}

func (r *containerReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 && r.err == nil {
		var l *lane
		if l, r.err = r.next(); r.err == nil {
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
	l.header = decodeHeader(l.block)
	next := offset + headerSize + int64(l.stored)
	if l.flags == flagEnd || !r.codec.plausible(l.header) || l.position != r.position || int64(l.length) > r.size-r.position || next > r.end {
		return r.file.damage(offset, "a block's header does not check out")
	}
	l.block = slices.Grow(l.block, int(l.stored))[:headerSize+l.stored]
	if _, err := r.file.ReadAt(l.block[headerSize:], offset+headerSize); err != nil {
		return err
	}
	r.offset, r.position = next, r.position+int64(l.length)
	l.work.Go(func() {
		if err := l.decode(r.codec); err != nil {
			l.err = r.file.damage(offset, err.Error())
		}
	})
	return nil
}
