package segment

import (
	"errors"
	"fmt"
	"io"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Tail is the end of the active segment.
type Tail struct {
	End   int64
	Chain uint32 // the checksum of the last frame header
	// Torn is set unless the store was closed cleanly.
	Torn *Torn
}

// Torn is what a crash left.
type Torn struct {
	// Dropped is the size of the unfinished write after the end, as far as its
	// remains show.
	Dropped int64

	flushed      int64 // frames from here to the end may be only in the cache
	flushedChain uint32
	headers      []int64 // of frames after the end
	overtaken    bool    // flushed frames follow after all, so nothing may be dropped
}

// Replay visits the active segment's frames and finds their end. It writes
// nothing. known is what the meta file records.
//
// A frame that does not check out is damage if known, or any later frame
// header, says that its place was flushed. Otherwise it is a torn write, and
// the log ends there.
func (s *Segment) Replay(known format.LogEnd, visit func(*Frame) error) (Tail, error) {
	sc, err := s.openScanner(vfs.Read, scanBufferSize)
	if err != nil {
		return Tail{}, err
	}
	defer sc.file.Close()
	err = sc.through(known.Flushed.Offset, visit)
	if err != nil || known.Clean {
		return Tail{End: sc.offset, Chain: sc.chain}, err
	}

	// starts holds the frames that no header has yet shown to be flushed.
	starts := []Tail{{End: sc.offset, Chain: sc.chain}}
	for {
		err := sc.next()
		if errors.Is(err, format.ErrInvalid) {
			break
		}
		if err == nil {
			err = visit(&sc.frame)
		}
		if err != nil {
			return Tail{}, err
		}
		starts = append(starts, Tail{End: sc.offset, Chain: sc.chain})
		for len(starts) > 1 && starts[1].End <= sc.frame.Flushed {
			starts = starts[1:]
		}
	}

	tail := Tail{End: sc.offset, Chain: sc.chain, Torn: &Torn{flushed: starts[0].End, flushedChain: starts[0].Chain}}
	// A reserve has no entries to leave behind, but it does have old frames.
	isTorn, err := sc.survey(tail.Torn, known.Residue || s.File.IsReserve())
	if err != nil || isTorn {
		return tail, err
	}
	// Beside a running writer the frame may have arrived since the first look.
	err = sc.next()
	if errors.Is(err, format.ErrInvalid) {
		return Tail{}, sc.damage()
	}
	tail.Torn.Dropped, tail.Torn.overtaken = 0, true
	return tail, err
}

// survey notes in torn what lies in the rest of the file, and reports whether the frame at
// the scanner's place is torn. In a file without residue any byte that is not zero belongs
// to the torn write.
func (sc *scanner) survey(torn *Torn, residue bool) (isTorn bool, err error) {
	bad, end := badFrame{offset: sc.offset}, sc.offset
	written, err := sc.search(bad.offset, func(offset int64, header format.FrameHeader) bool {
		bad.flushed = max(bad.flushed, header.Flushed)
		torn.headers = append(torn.headers, offset)
		end = max(end, offset+format.FrameSize(header.Length))
		return bad.isTorn()
	})
	if !residue {
		end = max(end, written)
	}
	torn.Dropped = end - bad.offset
	return bad.isTorn(), err
}

// Resume returns a writer that continues at tail, once all before it is durable
// and nothing after it can come back. fills is as for Begin.
func (s *Segment) Resume(tail Tail, mode vfs.Mode, fills bool, nonce uint64) (*Writer, error) {
	if tail.Torn != nil {
		if err := s.settle(tail); err != nil {
			return nil, err
		}
	}
	file, err := s.Dir.FS.Open(s.Path, mode)
	if err != nil {
		return nil, err
	}
	w := &Writer{segment: s, file: file, fills: fills, nonce: nonce, end: tail.End, chain: tail.Chain}
	w.flushed.Store(tail.End)
	s.reader.WrittenTo(tail.End)
	return w, nil
}

// settle writes again the frames that are not known to be flushed: after a
// failed flush the cache shows bytes that the disk does not have and would
// never get. It zeroes the place of the next header even if that looks empty,
// for the same reason.
func (s *Segment) settle(tail Tail) error {
	if tail.Torn.overtaken {
		return s.changed(tail.End)
	}
	sc, err := s.openScanner(vfs.Write, scanBufferSize)
	if err != nil {
		return err
	}
	defer sc.file.Close()
	torn, length := tail.Torn, tail.End-tail.Torn.flushed
	frames := io.NewSectionReader(sc.file, torn.flushed, length)
	if _, err := io.Copy(io.NewOffsetWriter(sc.file, torn.flushed), frames); err != nil {
		return err
	}
	for _, offset := range append(torn.headers, tail.End) {
		if err := vfs.Zero(sc.file, offset, min(offset+format.FrameHeaderSize, sc.size)); err != nil {
			return err
		}
	}
	if err := sc.file.Sync(format.FlushRecovery); err != nil {
		return err
	}

	// The cache may have dropped those bytes between the replay and the copy.
	sc.seek(torn.flushed, torn.flushedChain)
	for sc.offset < tail.End && err == nil {
		err = sc.next()
	}
	if errors.Is(err, format.ErrInvalid) || err == nil && sc.chain != tail.Chain {
		return s.changed(sc.offset)
	}
	return err
}

func (s *Segment) changed(offset int64) error {
	return fmt.Errorf("%s changed at offset %d during recovery: open it again", s.Path, offset)
}

// Continues reports whether the chain has a frame after tail.
func (s *Segment) Continues(tail Tail) (bool, error) {
	return s.hasFrame(tail, func(*Frame) bool { return true })
}

// hasFrame reports whether the chain has a frame after from that matches.
func (s *Segment) hasFrame(from Tail, matches func(*Frame) bool) (bool, error) {
	sc, err := s.openScanner(vfs.Read, frameBufferSize)
	if err != nil {
		return false, err
	}
	defer sc.file.Close()
	sc.seek(from.End, from.Chain)
	for {
		err := sc.next()
		if errors.Is(err, format.ErrInvalid) {
			return false, nil
		}
		if err != nil || matches(&sc.frame) {
			return err == nil, err
		}
	}
}
