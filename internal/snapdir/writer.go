package snapdir

import (
	"cmp"
	"io"
	"math"
	"math/rand/v2"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/seal"
)

// Writer encodes a state file. It must not be used after an error.
type Writer struct {
	// Meta describes the snapshot. Finish completes it.
	Meta Meta
	// Envelope is the wrapped data key of a sealed snapshot.
	Envelope []byte

	out       io.Writer
	codec     codec
	sum       *plainSum // nil for a container
	blockSize int
	lanes     []lane
	filling   int // the lane that Write adds to
}

// NewWriter returns a Writer of raft's layout, or of a container if opts has Compress or Keys.
// With Keys, it draws a data key for this snapshot alone.
func NewWriter(about raft.SnapshotMeta, opts Options) (w *Writer, err error) {
	about.Size = 0
	w = &Writer{Meta: Meta{SnapshotMeta: about}, blockSize: cmp.Or(opts.BlockSize, maxBlock)}
	var key *seal.DataKey
	if opts.Keys != nil {
		key = new(seal.NewDataKey())
		w.Envelope, err = key.Wrap(opts.Keys)
		if err != nil {
			return nil, err
		}
	}
	if opts.Compress || key != nil {
		w.Meta.Container = &Container{
			Version: containerVersion, Salt: rand.Uint64(), Compressed: opts.Compress, Sealed: key != nil,
		}
	} else {
		w.sum, w.blockSize = newPlainSum(math.MaxInt64), min(w.blockSize, plainChunk)
	}
	w.codec = newCodec(w.Meta, key)
	w.lanes = w.codec.newLanes()
	return w, nil
}

// SealedLength is the length of a container that is sealed and not compressed, with size bytes of state.
func SealedLength(size int64) int64 {
	blocks := (size+maxBlock-1)/maxBlock + 1 // with the end
	return size + blocks*(headerSize+seal.Overhead)
}

// Start says where the file goes. It comes before any Write.
func (w *Writer) Start(out io.Writer) { w.out = out }

// Encode writes a whole file to out, with the state of another that keys opens.
func (w *Writer) Encode(out io.Writer, from File, keys seal.Wrapper) error {
	w.Start(out)
	if _, err := from.Extract(w, keys); err != nil {
		return err
	}
	return w.Finish()
}

func (w *Writer) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		l := &w.lanes[w.filling]
		n := min(len(p)-written, w.blockSize-len(l.state))
		l.state = append(l.state, p[written:written+n]...)
		written += n
		if len(l.state) == w.blockSize {
			err = w.encode(0)
		}
	}
	return written, err
}

// encode has the filled lane encoded, and moves on.
func (w *Writer) encode(flags uint32) error {
	l := &w.lanes[w.filling]
	l.header = header{flags: flags, position: w.Meta.Size}
	w.Meta.Size += int64(len(l.state))
	if w.sum != nil {
		w.sum.add(l.state)
		l.block = l.state
	} else {
		l.work.Go(func() { l.err = l.encode(w.codec) })
	}
	return w.advance()
}

// advance frees the next lane by writing its block, which is the oldest.
func (w *Writer) advance() error {
	w.filling = (w.filling + 1) % len(w.lanes)
	l := &w.lanes[w.filling]
	l.work.Wait()
	if l.err != nil || len(l.block) == 0 {
		return l.err
	}
	_, err := w.out.Write(l.block)
	l.block, l.state = l.block[:0], l.state[:0]
	return err
}

// Finish writes all that is left.
func (w *Writer) Finish() (err error) {
	if len(w.lanes[w.filling].state) > 0 {
		err = w.encode(0)
	}
	if err == nil {
		err = w.encode(flagEnd)
	}
	for range w.lanes {
		if err == nil {
			err = w.advance()
		}
	}
	if w.sum != nil {
		w.Meta.CRC = w.sum.sum()
	}
	return err
}
