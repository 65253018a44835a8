package segment

import (
	"bufio"
	"errors"
	"io"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// The sizes of a scanner's buffer, for many frames and for one.
const (
	scanBufferSize  = 64 << 10
	frameBufferSize = 4 << 10
)

// scanner reads a segment's frames in order. It uses system calls, not the
// mapping, so that an I/O error stays apart from bytes that do not check out.
type scanner struct {
	segment *Segment
	file    vfs.File
	in      *bufio.Reader
	size    int64  // frames end at or before this
	offset  int64  // of the next frame
	chain   uint32 // the checksum of the last good frame header
	frame   Frame
	terms   []uint64 // of its records
	record  format.RecordHeader
}

func (s *Segment) openScanner(mode vfs.Mode, bufferSize int) (*scanner, error) {
	file, err := s.Dir.FS.Open(s.Path, mode)
	if err != nil {
		return nil, explain(s.Path, 0, err)
	}
	found, err := readHeader(file, s.Path)
	if err == nil {
		err = s.expect(found)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	sc := &scanner{segment: s, file: file, in: bufio.NewReaderSize(nil, bufferSize), size: min(s.Size, found.Size)}
	sc.seek(format.SegmentHeaderSize, 0)
	return sc, nil
}

func (sc *scanner) seek(offset int64, chain uint32) {
	sc.offset, sc.chain = offset, chain
	sc.in.Reset(io.NewSectionReader(sc.file, offset, max(0, sc.size-offset)))
}

// next reads the frame at sc.offset into sc.frame. If that is not the next
// whole frame of the chain it gives format.ErrInvalid and stays where it was.
func (sc *scanner) next() error {
	sum, err := sc.readFrame()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = format.ErrInvalid
	}
	if err != nil {
		sc.seek(sc.offset, sc.chain)
		return err
	}
	sc.offset, sc.chain = sc.frame.End, sum
	return nil
}

func (sc *scanner) readFrame() (uint32, error) {
	raw, err := sc.in.Peek(format.FrameHeaderSize)
	if err != nil {
		return 0, err
	}
	header, sum, err := format.DecodeFrameHeader(raw, format.Seed(sc.segment.Salt, sc.offset))
	if err != nil {
		return 0, err
	}
	f := &sc.frame
	f.start(header, sc.offset)
	isFirst := sc.offset == format.SegmentHeaderSize
	if header.Previous != sc.chain || f.End > sc.size || isFirst != (header.Kind == format.KindCheckpoint) {
		return 0, format.ErrInvalid
	}
	if _, err := sc.in.Discard(format.FrameHeaderSize); err != nil {
		return 0, err
	}
	body := f.Offset + format.FrameHeaderSize
	if header.Kind.HasRecords() {
		err = sc.readRecords(body)
	} else {
		err = sc.readMessage(body)
	}
	if err == nil {
		_, err = sc.in.Discard(int(f.End - body - f.Length))
	}
	return sum, err
}

func (sc *scanner) readMessage(at int64) (err error) {
	// ReadAll grows with the bytes that are really there.
	f := &sc.frame
	f.Message, err = io.ReadAll(io.LimitReader(sc.in, f.Length))
	if err != nil {
		return err
	}
	if int64(len(f.Message)) != f.Length || format.Sum(format.Seed(sc.segment.Salt, at), f.Message) != f.Digest {
		return format.ErrInvalid
	}
	return nil
}

func (sc *scanner) readRecords(at int64) error {
	f := &sc.frame
	end := at + f.Length
	var digest uint32
	for i := range f.Count {
		raw, err := sc.in.Peek(format.RecordHeaderSize)
		if err != nil {
			return err
		}
		sc.record = format.RecordHeader(raw)
		size, index := sc.record.Size(), sc.record.Index()
		if size > end-at || i > 0 && index <= f.Slots[i-1].Index {
			return format.ErrInvalid
		}
		if err := sc.readRecord(size, format.Seed(sc.segment.Salt, at)); err != nil {
			return err
		}
		digest = format.Sum(digest, sc.record[:format.RecordSumSize])
		f.addSlot(index, at, size)
		sc.terms = append(sc.terms[:i], sc.record.Term())
		at += size
	}
	if at != end || digest != f.Digest {
		return format.ErrInvalid
	}
	return nil
}

// readRecord checks the record whose header is sc.record, a bufferful at a time.
func (sc *scanner) readRecord(size int64, seed uint32) error {
	if isMembership(sc.record.Type(), size) {
		raw, entry := make([]byte, size), new(raft.Log)
		if _, err := io.ReadFull(sc.in, raw); err != nil {
			return err
		}
		if err := format.DecodeRecord(raw, seed, sc.record.Index(), entry); err != nil {
			return err
		}
		sc.frame.Memberships = append(sc.frame.Memberships, entry)
		return nil
	}
	sum, skip := seed, format.RecordSumSize
	for size > 0 {
		raw, err := sc.in.Peek(int(min(size, int64(sc.in.Size()))))
		if err != nil {
			return err
		}
		sum, skip = format.Sum(sum, raw[skip:]), 0
		n, _ := sc.in.Discard(len(raw)) // buffered, so it cannot fail
		size -= int64(n)
	}
	if sum != sc.record.Sum() {
		return format.ErrInvalid
	}
	return nil
}

// through visits the frames up to end. They were flushed, so one that does not
// check out is damage.
func (sc *scanner) through(end int64, visit func(*Frame) error) error {
	for sc.offset < end {
		err := sc.next()
		if errors.Is(err, format.ErrInvalid) || err == nil && sc.offset > end {
			return sc.damage()
		}
		if err == nil {
			err = visit(&sc.frame)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (sc *scanner) damage() error {
	return errs.Corrupt(sc.segment.Path, sc.offset, "a flushed frame does not check out")
}

// Scan checks the header and the frames up to end, and calls visit with each.
// After Close it gives vfs.ErrRetired. Close waits for the frame that is being
// read, but not for visit, which may pause.
func (s *Segment) Scan(end int64, visit func(*Frame) error) error {
	s.scans.RLock()
	defer s.scans.RUnlock()
	if s.closed {
		return vfs.ErrRetired
	}
	sc, err := s.openScanner(vfs.Read, scanBufferSize)
	if err != nil {
		return err
	}
	s.scanners.Store(sc, nil)
	defer s.endScan(sc)
	return sc.through(end, func(frame *Frame) error {
		err := s.visitUnlocked(visit, frame)
		if err == nil && s.closed {
			return vfs.ErrRetired
		}
		return err
	})
}

// endScan closes sc's file, unless it has been already.
func (s *Segment) endScan(sc *scanner) {
	_, open := s.scanners.LoadAndDelete(sc)
	if open {
		_ = sc.file.Close() // it was only read
	}
}

func (s *Segment) visitUnlocked(visit func(*Frame) error, frame *Frame) error {
	s.scans.RUnlock()
	defer s.scans.RLock()
	return visit(frame)
}

// Checkpoint returns the body of the segment's first frame.
func (s *Segment) Checkpoint() ([]byte, error) {
	sc, err := s.openScanner(vfs.Read, frameBufferSize)
	if err != nil {
		return nil, err
	}
	defer sc.file.Close()
	err = sc.next()
	if errors.Is(err, format.ErrInvalid) {
		err = sc.damage()
	}
	return sc.frame.Message, err
}
