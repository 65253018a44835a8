package segment

import (
	"bufio"
	"errors"
	"io"
	"slices"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Piece is what Salvage finds at one place: a whole frame, a frame whose body is
// damaged, or a hole. It is valid until the next piece.
type Piece struct {
	// Frame has only Offset and End in a hole, which may have held any number of
	// frames of any kind.
	Frame
	// Terms has an item for each slot of a whole frame.
	Terms   []uint64
	Damaged bool
	// Bad has an item for each slot of a damaged frame. A bad slot's index is only
	// what the record claims, or zero.
	Bad []bool
}

// IsHole reports whether not even the frame's header survives.
func (p *Piece) IsHole() bool { return p.Kind == 0 }

// Reach says how far a segment's frames go.
type Reach struct {
	Flushed int64 // at least this far
	Open    bool  // and perhaps further, ending in a torn write
}

// Salvage visits a segment's frames and goes on past damage, at the next frame
// header that checks out under the salt. It needs nothing from the file's own
// header. It tells damage from a torn write as Replay does, and returns the
// blocks that the disk could not read.
func (s *Segment) Salvage(reach Reach, visit func(*Piece) error) (unreadable []int64, err error) {
	file, err := s.Dir.FS.Open(s.Path, vfs.Read)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	limit := reach.Flushed
	if reach.Open {
		limit = max(limit, s.Size)
	}
	disk := &failingFile{File: file}
	sv := salvager{disk: disk, reach: reach, cut: size < limit}
	sv.scanner = &scanner{segment: s, file: disk, in: bufio.NewReaderSize(nil, scanBufferSize), size: min(size, limit)}
	sv.seek(format.SegmentHeaderSize, 0)
	for more := true; more && (reach.Open || sv.offset < reach.Flushed); {
		var piece *Piece
		piece, more = sv.nextPiece()
		if piece != nil {
			if err := visit(piece); err != nil {
				return nil, err
			}
		}
	}
	return disk.unreadable, nil
}

// salvager is a scanner whose reads never fail, so that every error from it means
// bytes that do not check out.
type salvager struct {
	*scanner
	disk  *failingFile
	reach Reach
	cut   bool // the file ends where frames may go on
	piece Piece
}

// nextPiece returns the piece at the scanner's place, or nil at a torn write.
func (sv *salvager) nextPiece() (piece *Piece, more bool) {
	at := sv.offset
	err := sv.next()
	if err != nil {
		if sv.isTorn() {
			return nil, false
		}
		// Beside a running writer the frame may have arrived since the first look.
		sv.seek(at, sv.chain)
		err = sv.next()
	}
	if err == nil {
		sv.piece = Piece{Frame: sv.frame, Terms: sv.terms[:len(sv.frame.Slots)]}
		return &sv.piece, true
	}

	if header, sum, ok := sv.headerAt(at); ok && header.Previous == sv.chain && sv.canList(header) {
		sv.frame.start(header, at)
		bad := sv.checkRecords()
		sv.seek(sv.frame.End, sum)
		return &Piece{Frame: sv.frame, Damaged: true, Bad: bad}, true
	}
	hole := &Piece{Frame: Frame{Offset: at, End: max(at, sv.reach.Flushed)}, Damaged: true}
	var chain uint32
	sv.headersAfter(at, func(offset int64, header format.FrameHeader) bool {
		hole.End, chain, more = offset, header.Previous, true
		return false
	})
	if more {
		sv.seek(hole.End, chain)
	}
	return hole, more
}

// canList reports whether a slot can be made for each record that a damaged frame
// claims. The file's size bounds that, unless the file is cut short: a frame that
// claims very many more is left as a hole.
func (sv *salvager) canList(header format.FrameHeader) bool {
	const beyondTheFile = 4096
	return int64(header.Count) <= sv.size/format.RecordHeaderSize+beyondTheFile
}

// isTorn reports whether nothing says that a whole frame was ever at the
// scanner's place.
func (sv *salvager) isTorn() bool {
	at, end := sv.offset, sv.offset+format.FrameHeaderSize
	if header, _, ok := sv.headerAt(at); ok {
		end = at + format.FrameSize(header.Length)
	}
	overlaps := func(block int64) bool { return block < end && at < block+format.BlockSize }
	bad := badFrame{offset: at, flushed: sv.reach.Flushed}
	bad.missing = sv.cut && end > sv.size || slices.ContainsFunc(sv.disk.unreadable, overlaps)
	if bad.isTorn() {
		sv.headersAfter(at, func(_ int64, header format.FrameHeader) bool {
			bad.flushed = max(bad.flushed, header.Flushed)
			return bad.isTorn()
		})
	}
	return bad.isTorn()
}

func (sv *salvager) headersAfter(offset int64, visit func(int64, format.FrameHeader) bool) {
	_, _ = sv.search(offset+format.FrameAlign, visit) // a read fails only at the file's end
}

func (sv *salvager) headerAt(offset int64) (format.FrameHeader, uint32, bool) {
	raw := make([]byte, format.FrameHeaderSize)
	n, _ := sv.disk.ReadAt(raw, offset)
	header, sum, err := format.DecodeFrameHeader(raw[:n], format.Seed(sv.segment.Salt, offset))
	return header, sum, err == nil
}

// checkRecords gives the damaged frame its slots, and says which are bad. A
// record's own checksum is not enough, since it may be left from a frame that
// recovery dropped: unless the digest vouches for the checksums, all are bad.
func (sv *salvager) checkRecords() (bad []bool) {
	f := &sv.frame
	at := f.Offset + format.FrameHeaderSize
	end := at + f.Length
	var digest uint32
	for range f.Count {
		sv.seek(at, 0)
		raw, err := sv.in.Peek(format.RecordHeaderSize)
		if err != nil {
			break
		}
		sv.record = format.RecordHeader(raw)
		size := sv.record.Size()
		f.addSlot(sv.record.Index(), at, size)
		if size > end-at {
			break
		}
		bad = append(bad, sv.readRecord(size, format.Seed(sv.segment.Salt, at)) != nil)
		digest = format.Sum(digest, sv.record[:format.RecordSumSize])
		at += size
	}
	if at == end && len(bad) == int(f.Count) && digest == f.Digest {
		return bad
	}
	for len(f.Slots) < int(f.Count) {
		f.addSlot(0, f.Offset, 0)
	}
	f.Memberships = nil
	return slices.Repeat([]bool{true}, len(f.Slots))
}

// failingFile reads a file on a disk that may have bad blocks. Those read as
// filler, which no checksum accepts.
type failingFile struct {
	vfs.File
	unreadable []int64
}

// ReadAt gives no error but io.EOF.
func (f *failingFile) ReadAt(p []byte, offset int64) (int, error) {
	if n, err := f.File.ReadAt(p, offset); err == nil || errors.Is(err, io.EOF) {
		return n, err
	}
	for done := 0; done < len(p); {
		at := offset + int64(done)
		block := at - at%format.BlockSize
		part := p[done:min(len(p), done+int(block+format.BlockSize-at))]
		n, err := f.File.ReadAt(part, at)
		if errors.Is(err, io.EOF) {
			return done + n, err
		}
		if err != nil {
			for i := range part {
				part[i] = byte(i) ^ 0xa5
			}
			if !slices.Contains(f.unreadable, block) {
				f.unreadable = append(f.unreadable, block)
			}
		}
		done += len(part)
	}
	return len(p), nil
}
