package segment

import (
	"errors"
	"sync/atomic"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// FillBelow is the size of frame from which blocks that were written before are hardly
// faster than new ones.
const FillBelow = 128 << 10

// fillTo returns how far the zeros go that a frame carries when it ends in new blocks. Its
// flush waits for them, so they must be rare or few. The few end on a round offset, which lets
// Linux cache them in large pages, and that is cheaper.
func fillTo(end, frame int64) int64 {
	switch {
	case frame <= 8<<10:
		return format.RoundUp(end+256*frame, format.BlockSize)
	case frame < FillBelow:
		return format.RoundUp(end, 256<<10)
	}
	return end // they would cost as much as they save
}

// Writer appends frames to a segment. Flush may run beside Write. After an
// error from either, the file's contents are unknown and only Close is safe.
type Writer struct {
	segment *Segment
	file    vfs.File
	nonce   uint64
	end     int64
	chain   uint32
	flushed atomic.Int64
	// The first flush of a block that is only reserved costs a second trip to the disk. With
	// fills set, a batch that ends beyond filled carries zeros for the batches after it.
	fills  bool
	filled int64

	out    output
	frame  Frame
	record format.RecordHeader
	header [format.FrameHeaderSize]byte
}

// Overhead is what a segment needs before its first frame after the checkpoint.
func Overhead(checkpointSize int64) int64 {
	return format.SegmentHeaderSize + format.FrameSize(checkpointSize)
}

// Begin starts the segment in file, which the writer then owns. The header, the
// checkpoint and op, if there is one, go out as one write and are flushed. It
// returns op's frame, or else the checkpoint's. With fills, the writer puts zeros ahead
// of its batches, as pays where the file's blocks may be only reserved.
func (s *Segment) Begin(file vfs.File, fills bool, nonce uint64, checkpoint Op, op *Op) (*Writer, *Frame, error) {
	w := &Writer{segment: s, file: file, fills: fills, nonce: nonce, end: format.SegmentHeaderSize}
	w.out.begin(file, 0)
	w.out.put(s.Append(nil))
	w.encode(checkpoint)
	if op != nil {
		w.encode(*op)
	}
	err := w.out.finish()
	if err == nil {
		err = file.Sync(format.FlushFirstWrite)
	}
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	w.flushed.Store(w.end)
	return w, &w.frame, nil
}

// Map maps the segment through the writer's file if it can, so that reading the newest
// entries needs no free descriptor.
func (w *Writer) Map() { _ = w.segment.reader.Map(w.file) }

// Room is how many more bytes of frames the segment takes.
func (w *Writer) Room() int64 { return w.segment.Size - w.end }

// Chain is the checksum of the last frame header.
func (w *Writer) Chain() uint32 { return w.chain }

// Write appends op, which must fit, without flushing it.
func (w *Writer) Write(op Op) (*Frame, error) {
	w.out.begin(w.file, w.end)
	w.encode(op)
	return &w.frame, w.out.finish()
}

func (w *Writer) encode(op Op) {
	f, salt := &w.frame, w.segment.Salt
	f.start(format.FrameHeader{
		Kind: op.Kind, Length: op.length(), Count: uint32(len(op.Entries)), Previous: w.chain,
		Nonce: w.nonce, Clock: op.Clock, Commit: op.Commit, Flushed: w.flushed.Load(),
	}, w.end)

	// The header carries the body's digest, so it is filled in last.
	var blank [format.FrameHeaderSize]byte
	w.out.reserve(f.End - f.Offset)
	w.out.put(blank[:])
	at := f.Offset + format.FrameHeaderSize
	if !op.Kind.HasRecords() {
		f.Message, f.Digest = op.Message, format.Sum(format.Seed(salt, at), op.Message)
		w.out.put(op.Message)
	}
	for _, entry := range op.Entries {
		size := format.RecordSize(entry)
		w.record.Encode(entry, format.Seed(salt, at))
		w.out.put(w.record[:])
		w.out.put(entry.Data)
		w.out.put(entry.Extensions)
		f.Digest = format.Sum(f.Digest, w.record[:format.RecordSumSize])
		f.addSlot(entry.Index, at, size)
		if isMembership(entry.Type, size) {
			f.Memberships = append(f.Memberships, entry)
		}
		at += size
	}
	w.out.put(blank[:f.End-f.Offset-format.FrameHeaderSize-f.Length])

	header, sum := f.Append(w.header[:0], format.Seed(salt, f.Offset))
	w.out.patch(header, f.Offset)
	w.end, w.chain = f.End, sum
	w.segment.reader.WrittenTo(w.end)
	if w.fills && op.Kind == format.KindBatch && w.end > w.filled {
		w.filled = min(w.segment.Size, fillTo(w.end, f.End-f.Offset))
		w.out.putZeros(int(w.filled - w.end))
	}
}

// Flush makes the frames up to end durable. They must have been written.
func (w *Writer) Flush(end int64) error {
	if err := w.file.Sync(format.FlushCommit); err != nil {
		return err
	}
	w.flushed.Store(end)
	return nil
}

// Close flushes nothing.
func (w *Writer) Close() error { return w.file.Close() }
