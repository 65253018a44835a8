package offline

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/snapdir"
)

// archiveWriter encodes a stream. Its methods are called in the order in which they stand here,
// and after an error of the output they all return that.
type archiveWriter struct {
	out      io.Writer
	manifest Manifest
	written  int64
	sum      uint32

	kind  kind
	block []byte // a header to be filled in, and the body so far
	err   error
}

// newArchiveWriter returns a Writer that has written nothing yet.
func newArchiveWriter(out io.Writer) *archiveWriter {
	return &archiveWriter{out: out, block: newBlock()}
}

func newBlock() []byte { return make([]byte, blockHeaderSize, blockHeaderSize+maxBlock) }

// Written counts the bytes that the output has taken.
func (w *archiveWriter) Written() int64 { return w.written }

// Begin starts an attempt, and gives up any before it.
func (w *archiveWriter) Begin(m Manifest) error {
	encoded, err := m.encode()
	if err != nil {
		return fmt.Errorf("the node cannot be backed up: %w", err)
	}
	w.manifest = m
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

// badState is how State reports a snapshot that fails its checks.
func badState(why error) error { return errs.Corruptf("", 0, "%v", why) }

// State adds the snapshot's state file, and checks it on the way.
func (w *archiveWriter) State(file io.Reader) error {
	w.flush()
	w.kind = kindState
	checker, spare := snapdir.NewChecker(*w.manifest.Snapshot), newBlock()
	defer checker.Wait()
	for left := w.manifest.StateSize; left > 0 && w.err == nil; {
		body := w.block[blockHeaderSize:][:min(left, maxBlock)]
		_, err := io.ReadFull(file, body)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return badState(errors.New("it is shorter than its description says"))
		} else if err != nil {
			return err
		}
		w.block, left = w.block[:blockHeaderSize+len(body)], left-int64(len(body))
		checker.Add(body)
		w.flush()
		w.block, spare = spare, w.block
	}
	if w.err != nil {
		return w.err
	}
	// A store that checks its snapshot as it is read may say so only at the end.
	if n, err := io.ReadFull(file, make([]byte, 1)); n > 0 {
		return badState(errors.New("it is longer than its description says"))
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	if _, err := checker.Finish(); err != nil {
		return badState(err)
	}
	return nil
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
	if w.err != nil {
		return
	}
	n, err := w.out.Write(p)
	if err == nil && n < len(p) {
		err = io.ErrShortWrite
	}
	w.written, w.err = w.written+int64(n), err
}
