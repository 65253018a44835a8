package segment

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

// changes returns the operations by which do changes the disk.
func (f *fixture) changes(do func()) (kinds []simdisk.Kind, longest int64) {
	f.disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Kind.Changes() {
			kinds, longest = append(kinds, op.Kind), max(longest, op.Length)
		}
		return simdisk.Fault{}
	})
	defer f.disk.SetHook(nil)
	do()
	return kinds, longest
}

// scan returns the frames after the checkpoint.
func (f *fixture) scan(end int64) (frames []Frame, err error) {
	err = f.Scan(end, func(frame *Frame) error {
		if frame.Kind != format.KindCheckpoint {
			frames = append(frames, keep(frame))
		}
		return nil
	})
	return frames, err
}

func TestACommitIsOneWriteAndOneFlush(t *testing.T) {
	f := newFixture(t, 1<<20)
	op := batchOf()
	for index := range uint64(64) {
		op.Entries = append(op.Entries, batch(index).Entries...)
	}
	once := []simdisk.Kind{simdisk.Write, simdisk.Sync}
	kinds, _ := f.changes(func() { f.commit(op) })
	require.Equal(t, once, kinds)

	file, err := f.disk.Open(testPath, vfs.Write)
	require.NoError(t, err)
	kinds, _ = f.changes(func() { _, _, err = f.Begin(file, false, 1, testCheckpoint, &op) })
	require.NoError(t, err)
	require.Equal(t, once, kinds, "so is the first, with its header and checkpoint")
	require.Zero(t, f.disk.Unflushed())
}

func TestAScanYieldsTheFramesThatTheWriterDid(t *testing.T) {
	f := newFixture(t, 1<<20)
	at := time.Unix(5, 6).UTC()
	membership := &raft.Log{Index: 4, Type: raft.LogConfiguration, Data: []byte("servers"), AppendedAt: at}
	oversized := &raft.Log{Index: 9, Type: raft.LogConfiguration, Data: make([]byte, maxMembership)}
	written := []Frame{
		f.commit(Op{Kind: format.KindBatch, Clock: 10, Commit: 3, Entries: []*raft.Log{{Index: 3}, membership, oversized}}),
		f.write(Op{Kind: format.KindDeletion, Clock: 11, Message: []byte("odd")}),
		f.write(Op{Kind: format.KindMove, Clock: 2, Entries: batch(1).Entries}),
	}
	require.Equal(t, []*raft.Log{membership}, written[0].Memberships)
	require.Equal(t, written[0].End, written[2].Flushed)
	require.Equal(t, f.Size-written[2].End, f.writer.Room())

	scanned, err := f.scan(written[2].End)
	require.NoError(t, err)
	require.Equal(t, written, scanned)
	checkpoint, err := f.Checkpoint()
	require.NoError(t, err)
	require.Equal(t, testCheckpoint.Message, checkpoint)
}

func TestALargeFrameGoesOutInBoundedPieces(t *testing.T) {
	data := make([]byte, pieceSize+1000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	const overhead = format.FrameHeaderSize + format.RecordHeaderSize
	for _, length := range []int{pieceSize - overhead, pieceSize - overhead - 16, len(data)} {
		f := newFixture(t, pieceSize+1<<14)
		op := batchOf(&raft.Log{Index: 1, Data: data[:length]}, batch(2).Entries[0])
		var frame Frame
		_, longest := f.changes(func() { frame = f.commit(op) })
		require.LessOrEqual(t, longest, int64(pieceSize))

		f = f.on(f.disk.PowerCut(0))
		require.Equal(t, []uint64{1, 2}, f.reopen(2))
		var entry raft.Log
		require.NoError(t, f.Read(frame.Slots[0], &entry))
		require.True(t, bytes.Equal(data[:length], entry.Data))
	}
}

func TestAFrameHeaderMayStraddleTwoPieces(t *testing.T) {
	f := newFixture(t, pieceSize+1<<14)
	file, err := f.disk.Open(testPath, vfs.Write)
	require.NoError(t, err)
	checkpoint, op := Op{Kind: format.KindCheckpoint, Message: make([]byte, pieceSize-Overhead(0)-24)}, batch(1)
	_, frame, err := f.Begin(file, false, 1, checkpoint, &op)
	require.NoError(t, err)
	require.EqualValues(t, pieceSize-24, frame.Offset)
	frames, err := f.scan(frame.End)
	require.NoError(t, err)
	require.Len(t, frames, 1)
}

func TestAFailedPieceEndsTheWrite(t *testing.T) {
	f := newFixture(t, pieceSize+1<<14)
	writes := 0
	f.disk.SetHook(func(simdisk.Op) simdisk.Fault {
		writes++
		return simdisk.Fault{Err: simdisk.ErrIO}
	})
	_, err := f.writer.Write(batchOf(&raft.Log{Data: make([]byte, pieceSize)}))
	require.ErrorIs(t, err, simdisk.ErrIO)
	require.Equal(t, 1, writes)
}

func TestAFailedBeginClosesTheFile(t *testing.T) {
	f := newFixture(t, 8192)
	f = f.on(f.disk.Crash())
	file, err := f.disk.Open(testPath, vfs.Write)
	require.NoError(t, err)
	f.disk.SetHook(failFlushes)
	_, _, err = f.Begin(file, false, 1, testCheckpoint, nil)
	require.ErrorIs(t, err, simdisk.ErrIO)
	require.Zero(t, f.disk.Handles())
}

func TestEveryFlippedByteOfAFlushedSegmentIsDamage(t *testing.T) {
	f := newFixture(t, 1024)
	// The bodies are multiples of eight bytes: padding is not checked.
	first := f.commit(batchOf(&raft.Log{Index: 1, Data: []byte("abc")}, &raft.Log{Index: 2, Extensions: []byte("x")}))
	last := f.commit(Op{Kind: format.KindDeletion, Message: []byte("deletion")})
	checkpointEnd := int64(format.SegmentHeaderSize + format.FrameHeaderSize + len(testCheckpoint.Message))
	for _, span := range [][2]int64{{0, format.SegmentHeaderSize}, {format.SegmentHeaderSize, checkpointEnd}, {first.Offset, first.End}, {last.Offset, last.End}} {
		for offset := span[0]; offset < span[1]; offset++ {
			f.flip(offset)
			_, err := f.scan(last.End)
			requireDamage(t, err, span[0])
			f.flip(offset)
		}
	}
}

func TestEveryReadChecksItsRecord(t *testing.T) {
	f := newFixture(t, 1024)
	want := raft.Log{Index: 1, Term: 2, Data: []byte("abc"), Extensions: []byte("x")}
	slot := f.commit(batchOf(&want)).Slots[0]
	for offset := int64(slot.Offset); offset < int64(slot.Offset+slot.Size); offset++ {
		var entry raft.Log
		f.flip(offset)
		requireDamage(t, f.Read(slot, &entry), int64(slot.Offset))
		require.Zero(t, entry)
		f.flip(offset)
		require.NoError(t, f.Read(slot, &entry))
		require.Equal(t, want, entry)
	}
	for _, wrong := range []format.Slot{
		{Index: 2, Offset: slot.Offset, Size: slot.Size},
		{Index: 1, Offset: slot.Offset, Size: 0xffffffff},
		{Index: 1, Offset: 0xffffffff, Size: slot.Size},
	} {
		requireDamage(t, f.Read(wrong, new(raft.Log)), int64(wrong.Offset))
	}
}

func TestAReadAllocatesOnceAndOutlivesTheSegment(t *testing.T) {
	f := newFixture(t, 8192)
	slot := f.commit(batch(1)).Slots[0]
	var entry raft.Log
	var err error
	require.EqualValues(t, 1, testing.AllocsPerRun(100, func() { err = f.Read(slot, &entry) }))
	require.NoError(t, err)

	require.NoError(t, f.Close())
	f.overwrite(0, make([]byte, f.Size))
	require.Equal(t, batch(1).Entries[0].Data, entry.Data)
	require.ErrorIs(t, f.Read(slot, &entry), vfs.ErrRetired)
}

func TestAFileThatIsNotTheSegmentIsDamage(t *testing.T) {
	other := func(change func(*format.SegmentHeader)) func(*fixture) error {
		return func(f *fixture) error {
			header := f.SegmentHeader
			change(&header)
			return f.disk.Damage(testPath, 0, header.Append(nil))
		}
	}
	for name, c := range map[string]struct {
		harm func(*fixture) error
		says string
	}{
		"removed":     {func(f *fixture) error { return f.disk.Delete(testPath) }, "missing"},
		"cut short":   {func(f *fixture) error { return f.disk.Truncate(testPath, 20) }, "cut short"},
		"other store": {other(func(h *format.SegmentHeader) { h.Store++ }), "another store"},
		"other salt":  {other(func(h *format.SegmentHeader) { h.Salt++ }), "holds another"},
		"other seq":   {other(func(h *format.SegmentHeader) { h.Seq++ }), "holds another"},
		"other file":  {other(func(h *format.SegmentHeader) { h.File++ }), "holds another"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 8192)
			require.NoError(t, f.CheckHeader())
			require.NoError(t, c.harm(f))
			_, _, replayErr := f.replay()
			for _, err := range []error{f.CheckHeader(), replayErr} {
				require.ErrorIs(t, err, errs.ErrCorrupt)
				require.ErrorContains(t, err, c.says)
			}
		})
	}
}

func TestASmallBatchOnFreshBlocksFillsThemForTheNext(t *testing.T) {
	const size = 512 << 10
	f := newFixture(t, size)
	start := f.known.Flushed.Offset
	require.NoError(t, f.disk.Damage(testPath, start, bytes.Repeat([]byte{0xff}, int(size-start))))
	written := func() int { return len(bytes.TrimRight(f.bytes(), "\xff")) }
	f.writer.fills = true

	var first Frame
	kinds, _ := f.changes(func() { first = f.commit(batch(1)) })
	require.Equal(t, []simdisk.Kind{simdisk.Write, simdisk.Sync}, kinds)
	filled := written()
	require.Greater(t, int64(filled), 256*(first.End-first.Offset))

	want := []uint64{1}
	for index := uint64(2); f.writer.Room() >= batch(index).Size(); index++ {
		if f.commit(batch(index)).End <= int64(filled) {
			require.Equal(t, filled, written())
		}
		want = append(want, index)
	}
	require.Len(t, f.bytes(), size, "the zeros stop at the end of the file")
	require.Equal(t, want, f.reopen(2))
}

func TestZerosAreEitherRareOrFew(t *testing.T) {
	for frame := int64(format.FrameHeaderSize); frame < 2*FillBelow; frame += 1000 {
		fill := fillTo(frame, frame) - frame
		require.True(t, fill >= 0 && fill <= 256<<10 || fill >= 200*frame && fill <= 2<<20, "%d bytes after a frame of %d", fill, frame)
	}
}

func TestCloseLeavesNoFileOpenThoughAScanIsPaused(t *testing.T) {
	f := newFixture(t, 1<<20)
	end := f.commit(batch(1)).End
	require.NoError(t, f.writer.Close())
	err := f.Scan(end, func(*Frame) error {
		require.NoError(t, f.Close())
		require.Zero(t, f.disk.Handles())
		return nil
	})
	require.ErrorIs(t, err, vfs.ErrRetired)
}
