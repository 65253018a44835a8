package segment

import (
	"bytes"
	"encoding/binary"
	"errors"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/heaptest"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

var le = binary.LittleEndian

// seedFrames returns the bytes after the header of a small segment that has
// every kind of frame.
func seedFrames(t testing.TB) []byte {
	f := newFixture(t, 704)
	f.commit(batchOf(&raft.Log{Index: 1, Data: []byte("one")}, &raft.Log{Index: 3, Type: raft.LogConfiguration, Extensions: []byte("x")}))
	f.write(Op{Kind: format.KindDeletion, Message: []byte("deletion")})
	f.write(Op{Kind: format.KindMove, Entries: []*raft.Log{{Index: 2}}})
	return f.bytes()[format.SegmentHeaderSize:]
}

// reseal mends the checksums and the chain of whatever in file starts like a
// frame, so that mutations reach the code behind them.
func reseal(file []byte) {
	var chain uint32
	for at := int64(format.SegmentHeaderSize); at+format.FrameHeaderSize <= int64(len(file)); {
		header, body := file[at:], at+format.FrameHeaderSize
		if le.Uint32(header) != format.FrameMagic {
			return
		}
		length := int64(le.Uint32(header[8:]))
		message := file[body:min(body+length, int64(len(file)))]
		digest := format.Sum(format.Seed(testSalt, body), message)
		if format.Kind(le.Uint32(header[4:])).HasRecords() {
			digest = resealRecords(message, body)
		}
		le.PutUint32(header[16:], chain)
		le.PutUint32(header[20:], digest)
		chain = format.Sum(format.Seed(testSalt, at), header[:52])
		le.PutUint32(header[52:], chain)
		at += format.FrameSize(length)
	}
}

func resealRecords(b []byte, at int64) (digest uint32) {
	for len(b) >= format.RecordHeaderSize {
		size := min((*format.RecordHeader)(b).Size(), int64(len(b)))
		le.PutUint32(b, format.Sum(format.Seed(testSalt, at), b[format.RecordSumSize:size]))
		digest = format.Sum(digest, b[:format.RecordSumSize])
		b, at = b[size:], at+size
	}
	return digest
}

// forge returns a segment whose header claims size and whose frames have right checksums,
// except that the byte at flip, if there is one, is then inverted.
func forge(t *testing.T, frames []byte, size int64, flip uint16) *fixture {
	header := testHeader(size)
	file := append(header.Append(nil), frames...)
	reseal(file)
	if int(flip) < len(file) {
		file[flip] ^= 0xff
	}
	disk := simdisk.New()
	require.NoError(t, disk.WriteFile(testPath, file))
	return &fixture{Segment: segmentOn(disk, header), t: t, disk: disk}
}

func FuzzScan(f *testing.F) {
	const noFlip = 0xffff
	frames := seedFrames(f)
	f.Add(frames, uint32(704), uint16(noFlip))
	f.Add(frames, uint32(704), uint16(200))
	// In a segment that claims 4 GiB, each field in turn claims 2 GiB.
	for i := 0; i < 200; i += 4 {
		huge := bytes.Clone(frames)
		le.PutUint32(huge[i:], 0x7fffffff)
		f.Add(huge, uint32(0xffffffff), uint16(noFlip))
	}
	f.Fuzz(func(t *testing.T, frames []byte, size uint32, flip uint16) {
		s := forge(t, frames, int64(size), flip)
		var visited []Frame
		var err error
		heaptest.Bounded(t, len(frames), func() {
			visited = nil
			err = s.Scan(s.Size, func(frame *Frame) error { visited = append(visited, keep(frame)); return nil })
		})
		if err != nil {
			require.ErrorIs(t, err, errs.ErrCorrupt)
		}
		end := int64(format.SegmentHeaderSize)
		for i, frame := range visited {
			require.Equal(t, end, frame.Offset)
			require.Equal(t, i == 0, frame.Kind == format.KindCheckpoint)
			require.Len(t, frame.Slots, int(frame.Count))
			for n, slot := range frame.Slots {
				require.NoError(t, s.Read(slot, new(raft.Log)))
				require.True(t, n == 0 || frame.Slots[n-1].Index < slot.Index)
			}
			body := frame.Offset + format.FrameHeaderSize
			require.False(t, frame.Offset <= int64(flip) && int64(flip) < body+frame.Length, "a damaged frame passed")
			end = frame.End
		}
		require.True(t, len(visited) == 0 || end <= s.Size)
	})
}

// FuzzReplay checks that whatever a replay accepts can be resumed, and is all
// there after another append and a power cut.
func FuzzReplay(f *testing.F) {
	frames := seedFrames(f)
	for _, flip := range []uint16{0xffff, 10, 130, 200, 290, 400} {
		f.Add(frames, uint16(128), flip, false, false)
	}
	f.Add(frames, uint16(128), uint16(0xffff), true, true)
	f.Fuzz(func(t *testing.T, frames []byte, flushed, flip uint16, clean, residue bool) {
		s := forge(t, frames, int64(format.SegmentHeaderSize+len(frames)), flip)
		// The meta file never names a segment before its checkpoint is flushed.
		s.known = format.LogEnd{Clean: clean, Residue: residue}
		s.known.Flushed.Offset = max(int64(flushed), format.SegmentHeaderSize+1)
		var tail Tail
		var err error
		heaptest.Bounded(t, len(frames), func() { _, tail, err = s.replay() })
		if errors.Is(err, errs.ErrCorrupt) {
			return
		}
		require.NoError(t, err)
		require.True(t, s.known.Flushed.Offset <= tail.End && tail.End <= s.Size)

		want := s.reopen(2)
		if op := batchOf(&raft.Log{Index: 77}); op.Size() <= s.writer.Room() {
			want, tail.End = append(want, 77), s.commit(op).End
			if clean {
				s.known.Flushed.Offset = tail.End
			}
		}
		got, again, err := s.on(s.disk.PowerCut(0)).replay()
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Equal(t, tail.End, again.End)
	})
}

// FuzzSalvage checks that the pieces tile the segment, and that a record which
// is not marked bad can be read.
func FuzzSalvage(f *testing.F) {
	frames := seedFrames(f)
	for _, flip := range []uint16{0xffff, 10, 130, 200, 290, 400} {
		f.Add(frames, uint32(704), uint16(128), flip, true)
	}
	// The batch claims 2 GiB and ten million records.
	huge := bytes.Clone(frames)
	le.PutUint32(huge[80:], 1<<31)
	le.PutUint32(huge[84:], 10_000_000)
	f.Add(huge, uint32(0xffffffff), uint16(704), uint16(0xffff), false)

	f.Fuzz(func(t *testing.T, frames []byte, size uint32, flushed, flip uint16, open bool) {
		s := forge(t, frames, int64(size), flip)
		// Each damaged frame costs a search, which has a buffer of its own.
		searches := bytes.Count(frames, le.AppendUint32(nil, format.FrameMagic))
		heaptest.Bounded(t, len(frames)+1024*searches, func() {
			end := int64(format.SegmentHeaderSize)
			_, err := s.Salvage(Reach{Flushed: int64(flushed), Open: open}, func(piece *Piece) error {
				require.Equal(t, end, piece.Offset)
				require.Len(t, piece.Slots, int(piece.Count))
				for n, slot := range piece.Slots {
					if (!piece.Damaged || !piece.Bad[n]) && int64(slot.Offset+slot.Size) <= s.Size {
						require.NoError(t, s.Read(slot, new(raft.Log)))
					}
				}
				end = piece.End
				return nil
			})
			require.NoError(t, err)
			require.GreaterOrEqual(t, end, int64(flushed))
		})
	})
}
