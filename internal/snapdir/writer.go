package snapdir

import (
	"bufio"
	"cmp"
	"hash"
	"hash/crc64"
	"io"
	"math/rand/v2"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/seal"
)

// Layout says how state is written. The zero value is raft's layout, and either of
// Compress and Key makes it a container.
type Layout struct {
	Compress bool
	// Key must not have sealed anything else.
	Key *seal.DataKey
	// BlockSize is how much state is gathered before it is written. The default and
	// the limit are maxBlock.
	BlockSize int
}

// Describe returns the Meta of a new snapshot, which a Writer completes.
func (l Layout) Describe(snapshot raft.SnapshotMeta) Meta {
	m := Meta{SnapshotMeta: snapshot}
	if l.Compress || l.Key != nil {
		m.Container = &Container{Version: containerVersion, Salt: rand.Uint64(), Compressed: l.Compress, Sealed: l.Key != nil}
	}
	return m
}

// Writer encodes a state file. It must not be used after an error.
type Writer interface {
	io.Writer
	// Finish writes all that is left, and returns the complete Meta.
	Finish() (Meta, error)
}

// NewWriter returns a Writer for the snapshot that l described as m.
func (l Layout) NewWriter(file io.Writer, m Meta) (Writer, error) {
	blockSize := min(cmp.Or(l.BlockSize, maxBlock), maxBlock)
	m.Size = 0
	if m.Container == nil {
		raw := &plainFile{file: file, sum: newPlainSum()}
		return &plainWriter{Writer: bufio.NewWriterSize(raw, blockSize), raw: raw, meta: m}, nil
	}
	c, err := newCodec(m, l.Key)
	if err != nil {
		return nil, err
	}
	return &containerWriter{
		file: bufio.NewWriterSize(file, blockSize), meta: m, codec: c, blockSize: blockSize, lanes: newLanes(),
	}, nil
}

func newPlainSum() hash.Hash64 { return crc64.New(crc64.MakeTable(crc64.ECMA)) }

// plainWriter writes raft's layout. The buffer comes before the checksum, which is
// much slower on small pieces.
type plainWriter struct {
	*bufio.Writer
	raw  *plainFile
	meta Meta
}

func (w *plainWriter) Finish() (Meta, error) {
	err := w.Flush()
	w.meta.Size, w.meta.CRC = w.raw.size, w.raw.sum.Sum(nil)
	return w.meta, err
}

type plainFile struct {
	file io.Writer
	sum  hash.Hash64
	size int64
}

// Write sums p while the kernel copies it, since the two take about as long.
func (f *plainFile) Write(p []byte) (int, error) {
	var summing sync.WaitGroup
	summing.Go(func() { f.sum.Write(p) })
	n, err := f.file.Write(p)
	summing.Wait()
	f.size += int64(n)
	return n, err
}

type containerWriter struct {
	file      *bufio.Writer
	meta      Meta // its Size counts the state in the blocks that have been started
	codec     codec
	blockSize int
	lanes     []lane
	filling   int // the lane that Write adds to
}

func (w *containerWriter) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		l := &w.lanes[w.filling]
		n := min(len(p)-written, w.blockSize-len(l.state))
		l.state = append(l.state, p[written:written+n]...)
		written += n
		if len(l.state) == w.blockSize {
			err = w.start(0)
		}
	}
	return written, err
}

// start has the filled lane encoded, and moves on.
func (w *containerWriter) start(flags uint32) error {
	l := &w.lanes[w.filling]
	l.header = header{flags: flags, position: w.meta.Size}
	w.meta.Size += int64(len(l.state))
	l.work.Go(func() { l.err = l.encode(w.codec) })
	return w.advance()
}

// advance frees the next lane by writing its block, which is the oldest.
func (w *containerWriter) advance() error {
	w.filling = (w.filling + 1) % len(w.lanes)
	l := &w.lanes[w.filling]
	l.work.Wait()
	if l.err != nil {
		return l.err
	}
	_, err := w.file.Write(l.block)
	l.block, l.state = l.block[:0], l.state[:0]
	return err
}

func (w *containerWriter) Finish() (Meta, error) {
	if len(w.lanes[w.filling].state) > 0 {
		if err := w.start(0); err != nil {
			return Meta{}, err
		}
	}
	if err := w.start(flagEnd); err != nil {
		return Meta{}, err
	}
	for range w.lanes {
		if err := w.advance(); err != nil {
			return Meta{}, err
		}
	}
	return w.meta, w.file.Flush()
}
