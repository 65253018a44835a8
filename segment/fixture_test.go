package segment

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

const (
	testSalt = 0x5a17
	testPath = string(filepath.Separator) + "000003.seg"
)

var testCheckpoint = Op{Kind: format.KindCheckpoint, Message: []byte("checkpoint")}

// fixture is one segment on a simulated disk.
type fixture struct {
	*Segment
	t      testing.TB
	disk   *simdisk.Disk
	writer *Writer
	known  format.LogEnd // what the meta file would record
}

func testHeader(size int64) format.SegmentHeader {
	return format.SegmentHeader{Store: 1, Salt: testSalt, Seq: 1, File: 3, Size: size}
}

func segmentOn(disk *simdisk.Disk, header format.SegmentHeader) *Segment {
	return Dir{FS: disk, Path: "/", Mappings: vfs.NewMapCache(disk, 1<<30)}.Segment(header)
}

// newFixture starts a segment in a file of size zeros.
func newFixture(t testing.TB, size int64) *fixture {
	f := &fixture{t: t, disk: simdisk.New()}
	require.NoError(t, f.disk.WriteFile(testPath, make([]byte, size)))
	f.begin(testHeader(size))
	return f
}

// begin starts a segment over whatever the file holds.
func (f *fixture) begin(header format.SegmentHeader) {
	file, err := f.disk.Open(testPath, vfs.Write)
	require.NoError(f.t, err)
	f.Segment = segmentOn(f.disk, header)
	writer, frame, err := f.Begin(file, false, 1, testCheckpoint, nil)
	require.NoError(f.t, err)
	f.writer, f.known.Flushed.Offset = writer, frame.End
}

// batch returns a batch of one entry that spans several sectors.
func batch(index uint64) Op {
	return batchOf(&raft.Log{Index: index, Data: fmt.Appendf(nil, "%01200d", index)})
}

func batchOf(entries ...*raft.Log) Op { return Op{Kind: format.KindBatch, Entries: entries} }

func (f *fixture) write(op Op) Frame {
	frame, err := f.writer.Write(op)
	require.NoError(f.t, err)
	return keep(frame)
}

func (f *fixture) commit(op Op) Frame {
	frame := f.write(op)
	require.NoError(f.t, f.writer.Flush(frame.End))
	return frame
}

// keep copies a frame out of its writer's or scanner's memory.
func keep(frame *Frame) Frame {
	kept := *frame
	kept.Slots = append([]format.Slot(nil), frame.Slots...)
	return kept
}

func (f *fixture) bytes() []byte {
	b, err := f.disk.ReadFile(testPath)
	require.NoError(f.t, err)
	return b
}

// on returns the fixture as the next process finds it on disk.
func (f *fixture) on(disk *simdisk.Disk) *fixture {
	return &fixture{Segment: segmentOn(disk, f.SegmentHeader), t: f.t, disk: disk, known: f.known}
}

// replay returns the indexes of the records that a replay visits.
func (f *fixture) replay() (indexes []uint64, tail Tail, err error) {
	tail, err = f.Replay(f.known, func(frame *Frame) error {
		for _, slot := range frame.Slots {
			indexes = append(indexes, slot.Index)
		}
		return nil
	})
	return indexes, tail, err
}

// reopen replays the segment and resumes it with the given nonce.
func (f *fixture) reopen(nonce uint64) []uint64 {
	indexes, tail, err := f.replay()
	require.NoError(f.t, err)
	f.writer, err = f.Resume(tail, vfs.Write, false, nonce)
	require.NoError(f.t, err)
	return indexes
}
