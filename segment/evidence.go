package segment

import (
	"encoding/binary"
	"errors"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
)

// The two judgements on which no acknowledged write is lost in silence. Open and the
// tools gather their evidence in different ways, and both decide here.

// badFrame is what is known about a place where no frame checks out.
type badFrame struct {
	offset int64
	// flushed is the furthest that the meta file or a later frame header says the segment
	// was flushed.
	flushed int64
	// missing is true if the disk cannot supply the frame's bytes, or the file ends in them.
	missing bool
}

// isTorn reports whether a write that a crash interrupted explains the frame, so that the
// log ends there. Otherwise it is damage.
func (b badFrame) isTorn() bool { return b.flushed <= b.offset && !b.missing }

// Sign is what another file shows of how far the writer got.
type Sign struct {
	// Seq is a segment that the writer has begun.
	Seq uint64
	// Used is true if it has taken a write after its first one.
	Used bool
	// PastEnd is true if a frame follows the place where the meta file has the log end.
	PastEnd bool
}

// Outdates reports whether the sign shows end to come from an old copy of the meta file,
// which would make the log seem shorter than it is. A writer clears a clean end before it
// writes past it. It uses a segment, or begins the next, only once the meta file names it.
func (s Sign) Outdates(end format.LogEnd) bool {
	next := end.Flushed.Seq + 1
	return s.PastEnd && end.Clean || s.Seq > next || s.Seq == next && s.Used
}

// Outdates is Sign.Outdates for what the segment shows. It reads the file only if it must.
func (s *Segment) Outdates(end format.LogEnd) (bool, error) {
	sign := Sign{Seq: s.Seq}
	if s.Seq != end.Flushed.Seq+1 {
		return sign.Outdates(end), nil
	}
	// Only a frame of a later write can tell of a flush.
	var err error
	sign.Used, err = s.hasFrame(Tail{End: format.SegmentHeaderSize}, func(f *Frame) bool { return f.Flushed > 0 })
	if errors.Is(err, errs.ErrCorrupt) {
		return false, nil // its header was only in the cache, after a failed flush
	}
	return sign.Outdates(end), err
}

// search visits the frame headers from offset on that check out under the salt, in or out of
// the chain, for as long as visit returns true. It returns the end of the last word that it
// passed and that is not zero. The scanner stays where it was.
func (sc *scanner) search(offset int64, visit func(int64, format.FrameHeader) bool) (written int64, err error) {
	defer sc.seek(sc.offset, sc.chain)
	sc.seek(offset, sc.chain)
	for at := offset; at < sc.size; {
		window, err := sc.in.Peek(int(min(sc.size-at, scanBufferSize)))
		if err != nil {
			return 0, explain(sc.segment.Path, at+int64(len(window)), err)
		}
		// A header that straddles the window's end is left to the next window.
		step := len(window)
		if at+int64(step) < sc.size {
			step -= format.FrameHeaderSize
		}
		for i := 0; i+format.FrameAlign <= step; i += format.FrameAlign {
			word, offset := binary.LittleEndian.Uint64(window[i:]), at+int64(i)
			if word != 0 {
				written = offset + format.FrameAlign
			}
			if uint32(word) != format.FrameMagic {
				continue
			}
			header, _, err := format.DecodeFrameHeader(window[i:], format.Seed(sc.segment.Salt, offset))
			if err == nil && !visit(offset, header) {
				return written, nil
			}
		}
		n, _ := sc.in.Discard(step) // buffered, so it cannot fail
		at += int64(n)
	}
	return written, nil
}
