package segment

import (
	"slices"
	"sync"

	"github.com/lowtide/lowtide/internal/vfs"
)

// pieceSize bounds the memory that writing a frame needs. A smaller frame is one write.
const pieceSize = 4 << 20

// buffers are shared so that a quiet store holds none.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// output gathers consecutive bytes into writes. It keeps the first error and
// writes nothing after it.
type output struct {
	file   vfs.File
	offset int64 // where buf belongs
	buf    []byte
	pooled *[]byte
	err    error
}

func (o *output) begin(file vfs.File, offset int64) {
	pooled := buffers.Get().(*[]byte)
	*o = output{file: file, offset: offset, buf: (*pooled)[:0], pooled: pooled}
}

// reserve prepares for n more bytes.
func (o *output) reserve(n int64) {
	o.buf = slices.Grow(o.buf, int(min(n, int64(pieceSize-len(o.buf)))))
}

func (o *output) put(p []byte) {
	for len(o.buf)+len(p) > pieceSize {
		n := pieceSize - len(o.buf)
		o.buf, p = append(o.buf, p[:n]...), p[n:]
		o.spill()
	}
	o.buf = append(o.buf, p...)
}

func (o *output) putZeros(n int) { o.buf = append(o.buf, make([]byte, n)...) }

// patch replaces bytes that were put earlier.
func (o *output) patch(p []byte, offset int64) {
	if offset >= o.offset {
		copy(o.buf[offset-o.offset:], p)
		return
	}
	o.spill()
	o.write(p, offset)
}

func (o *output) spill() {
	o.write(o.buf, o.offset)
	o.offset += int64(len(o.buf))
	o.buf = o.buf[:0]
}

func (o *output) write(p []byte, offset int64) {
	if o.err == nil && len(p) > 0 {
		_, o.err = o.file.WriteAt(p, offset)
	}
}

func (o *output) finish() error {
	o.spill()
	*o.pooled = o.buf
	buffers.Put(o.pooled)
	o.buf, o.pooled = nil, nil
	return o.err
}
