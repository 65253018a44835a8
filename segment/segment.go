// Package segment is the data DB: the files that hold the log, the write path
// into them, and their recovery.
//
// A segment is a header and a chain of frames, the first of them a checkpoint.
// Nothing in it is changed in place: deleting or overwriting entries is another
// frame. This package does not know what a checkpoint or a deletion means. It
// hands frames back, the same way when they are written and when they are
// replayed.
//
// It is a part of lowtide, not an API: other modules cannot construct it.
package segment

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Dir is the directory that holds one store's segments.
type Dir struct {
	FS       vfs.FS
	Path     string
	Mappings *vfs.MapCache
}

// Segment reads one segment. It is safe for concurrent use.
type Segment struct {
	format.SegmentHeader
	Dir  Dir
	Path string

	reader *vfs.MappedFile

	// A scan pins the file by holding scans shared. It has a lock apart from the
	// mapping's, so that it never holds up a read.
	scans    sync.RWMutex
	closed   bool
	scanners sync.Map // the keys are the scans that have the file open
}

// Segment returns a reader for the segment that has the given header. It does
// no I/O.
func (d Dir) Segment(header format.SegmentHeader) *Segment {
	path := d.pathOf(header.File)
	return &Segment{SegmentHeader: header, Dir: d, Path: path, reader: d.Mappings.File(path, header.Size)}
}

func (d Dir) pathOf(file format.FileNumber) string { return filepath.Join(d.Path, file.SegmentName()) }

// ReadHeader returns the header in a file, whichever segment it belongs to.
func (d Dir) ReadHeader(number format.FileNumber) (format.SegmentHeader, error) {
	path := d.pathOf(number)
	file, err := d.FS.Open(path, vfs.Read)
	if err != nil {
		return format.SegmentHeader{}, explain(path, 0, err)
	}
	defer file.Close()
	return readHeader(file, path)
}

func readHeader(file vfs.File, path string) (format.SegmentHeader, error) {
	buf := make([]byte, format.SegmentHeaderSize)
	if _, err := file.ReadAt(buf, 0); err != nil {
		return format.SegmentHeader{}, explain(path, 0, err)
	}
	header, err := format.DecodeSegmentHeader(buf)
	return header, explain(path, 0, err)
}

// CheckHeader confirms that the file still holds this segment.
func (s *Segment) CheckHeader() error {
	found, err := s.Dir.ReadHeader(s.File)
	if err != nil {
		return err
	}
	return s.expect(found)
}

func (s *Segment) expect(found format.SegmentHeader) error {
	switch {
	case found.Store != s.Store:
		return errs.Corrupt(s.Path, 0, "it belongs to another store")
	case found.Salt != s.Salt || found.Seq != s.Seq || found.File != s.File:
		return errs.Corrupt(s.Path, 0, fmt.Sprintf("it should hold segment %d and holds another", s.Seq))
	}
	return nil
}

// Read copies the record in slot out of the mapping with one allocation, checks
// the copy, and sets every field of entry. After Close it gives
// vfs.ErrRetired.
func (s *Segment) Read(slot format.Slot, entry *raft.Log) error {
	var record []byte
	offset := int64(slot.Offset)
	err := format.ErrInvalid
	if slot.Size >= format.RecordHeaderSize && slot.Size <= format.RecordHeaderSize+format.MaxEntry+format.SealOverhead {
		record, err = s.reader.Clone(offset, int(slot.Size))
	}
	if err == nil {
		err = format.DecodeRecord(record, format.Seed(s.Salt, offset), slot.Index, entry)
	}
	if err != nil {
		return explain(s.Path, offset, err)
	}
	return nil
}

// ReadBefore is Read for offsets that may be wrong. It succeeds only if start
// has an intact record of index that is the last before next, so an overwritten
// record of the same index cannot pass for it.
func (s *Segment) ReadBefore(index uint64, start, next uint32, entry *raft.Log) bool {
	const maxSpan = 64 << 10 // bounds what wrong offsets can allocate
	if next <= start || next-start < format.RecordHeaderSize || next-start > maxSpan {
		return false
	}
	span, err := s.reader.Clone(int64(start), int(next-start))
	if err != nil {
		return false
	}
	size := (*format.RecordHeader)(span).Size()
	nextFrame := format.RoundUp(int64(start)+size, format.FrameAlign) + format.FrameHeaderSize
	return (size == int64(len(span)) || nextFrame == int64(next)) &&
		format.DecodeRecord(span[:size:size], format.Seed(s.Salt, int64(start)), index, entry) == nil
}

// Close waits for the reads in progress, and leaves the file neither open nor mapped.
func (s *Segment) Close() error {
	s.scans.Lock()
	defer s.scans.Unlock()
	s.closed = true
	for sc := range s.scanners.Range {
		s.endScan(sc.(*scanner))
	}
	return s.reader.Close()
}

// explain turns the errors that mean damage into an errs.CorruptError.
func explain(path string, offset int64, err error) error {
	switch {
	case errors.Is(err, format.ErrInvalid):
		return errs.Corrupt(path, offset, "the checksum does not match")
	case errors.Is(err, fs.ErrNotExist):
		return errs.Corrupt(path, offset, "the file is missing")
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errs.Corrupt(path, offset, "the file is cut short")
	case errors.Is(err, vfs.ErrFault):
		return errs.Corrupt(path, offset, "the disk cannot read it, or the file is cut short")
	case errors.Is(err, errs.ErrNewerFormat):
		return fmt.Errorf("%s was %w", path, err)
	}
	return err
}
