package offline

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
)

// archiveWriter encodes a stream. Its methods are called in the order in which they stand here,
// and after an error of the output they all return that.
type archiveWriter struct {
	ctx      context.Context // nothing is written once it has ended
	out      io.Writer
	progress func(written int64)
	written  int64
	sum      uint32

	kind  kind
	block []byte // a header to be filled in, and the body so far
	err   error
}

// newArchiveWriter returns a Writer that has written nothing yet.
func newArchiveWriter(ctx context.Context, out io.Writer) *archiveWriter {
	block := make([]byte, blockHeaderSize, blockHeaderSize+maxBlock)
	return &archiveWriter{ctx: ctx, out: out, progress: func(int64) {}, block: block}
}

// Begin starts an attempt, and gives up any before it.
func (w *archiveWriter) Begin(m Manifest) error {
	encoded, err := m.encode()
	if err != nil {
		return fmt.Errorf("the node cannot be backed up: %w", err)
	}
	if w.written == 0 {
		header := le.AppendUint32([]byte(archiveMagic), m.version())
		w.sum = format.Sum(0, header)
		w.write(le.AppendUint32(header, w.sum))
	} else {
		w.mark(kindRestart)
	}
	return w.add(kindManifest, encoded)
}

// Entry adds the next entry, with the time at which it was stored.
func (w *archiveWriter) Entry(entry *raft.Log, stored time.Time) error {
	if err := checkMembership(entry); err != nil {
		return fmt.Errorf("the node cannot be backed up: %w", err)
	}
	var clock [clockSize]byte
	var header format.RecordHeader
	le.PutUint64(clock[:], uint64(stored.UnixNano()))
	header.Encode(entry, 0)
	return w.add(kindLog, clock[:], header[:], entry.Data, entry.Extensions)
}

// Key adds a stable key. Keys come in ascending order. Where the stable store lies apart, those of
// the log's store come first, and an empty key ends them.
func (w *archiveWriter) Key(key string, value []byte) error {
	lengths := le.AppendUint32(le.AppendUint32(nil, uint32(len(key))), uint32(len(value)))
	return w.add(kindKeys, lengths, []byte(key), value)
}

// Write adds to the snapshot's state file.
func (w *archiveWriter) Write(p []byte) (int, error) {
	if err := w.add(kindState, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Finish ends the stream. Without it, no reader takes the stream for a backup.
func (w *archiveWriter) Finish() error {
	w.mark(kindEnd)
	return w.err
}

func (w *archiveWriter) add(k kind, pieces ...[]byte) error {
	if k != w.kind {
		w.flush()
		w.kind = k
	}
	for _, p := range pieces {
		for len(p) > cap(w.block)-len(w.block) {
			room := cap(w.block) - len(w.block)
			w.block, p = append(w.block, p[:room]...), p[room:]
			w.flush()
		}
		w.block = append(w.block, p...)
	}
	return w.err
}

// mark writes a block that has no body.
func (w *archiveWriter) mark(k kind) {
	w.flush()
	w.kind = k
	w.writeBlock()
}

func (w *archiveWriter) flush() {
	if len(w.block) > blockHeaderSize {
		w.writeBlock()
	}
}

func (w *archiveWriter) writeBlock() {
	le.PutUint32(w.block[4:], uint32(w.kind))
	le.PutUint32(w.block[8:], uint32(len(w.block)-blockHeaderSize))
	w.sum = format.Sum(w.sum, w.block[4:])
	le.PutUint32(w.block, w.sum)
	w.write(w.block)
	w.block = w.block[:blockHeaderSize]
}

func (w *archiveWriter) write(p []byte) {
	w.err = cmp.Or(w.err, w.ctx.Err())
	if w.err != nil {
		return
	}
	n, err := w.out.Write(p)
	if err == nil && n < len(p) {
		err = io.ErrShortWrite
	}
	w.written, w.err = w.written+int64(n), err
	w.progress(w.written)
}
