package segment

import (
	"bytes"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

// testSize makes a search of the tail cross the scanner's buffer.
const testSize = 3 * scanBufferSize

func (f *fixture) flip(offset int64) { require.NoError(f.t, f.disk.Flip(testPath, offset)) }

func (f *fixture) overwrite(offset int64, b []byte) {
	require.NoError(f.t, f.disk.Damage(testPath, offset, b))
}

func (f *fixture) eraseHeader(frame Frame) {
	f.overwrite(frame.Offset, make([]byte, format.FrameHeaderSize))
}

// recycle starts another segment in the file.
func (f *fixture) recycle() {
	header := f.SegmentHeader
	header.Salt++
	header.Seq++
	f.begin(header)
	f.known.Residue = true
}

// powerCuts yields every state in which a power cut can leave the segment.
func (f *fixture) powerCuts(yield func(*fixture) bool) {
	require.Less(f.t, f.disk.Unflushed(), 12, "too many states to try")
	for kept := range 1 << f.disk.Unflushed() {
		if !yield(f.on(f.disk.PowerCutKeeping(func(change int) bool { return kept>>change&1 != 0 }))) {
			return
		}
	}
}

func requireDamage(t testing.TB, err error, offset int64) {
	t.Helper()
	var damage *errs.CorruptError
	require.ErrorAs(t, err, &damage)
	require.Equal(t, testPath, damage.File)
	require.Equal(t, offset, damage.Offset)
}

func TestRecoveryTellsATornWriteFromDamage(t *testing.T) {
	// Entry 1 is committed before each case. The frames of batch are all alike.
	size := batch(1).Size()
	second := Overhead(int64(len(testCheckpoint.Message))) + size
	for _, c := range []struct {
		name    string
		crash   func(f *fixture)
		want    []uint64
		dropped int64
		damage  bool // at the second batch
	}{
		{name: "nothing is torn", want: []uint64{1, 2}, crash: func(f *fixture) { f.commit(batch(2)) }},
		{name: "an unflushed frame is whole", want: []uint64{1, 2}, crash: func(f *fixture) { f.write(batch(2)) }},
		{name: "torn header", want: []uint64{1}, dropped: size, crash: func(f *fixture) {
			f.flip(f.write(batch(2)).Offset + 9)
		}},
		{name: "torn body", want: []uint64{1}, dropped: size, crash: func(f *fixture) {
			f.flip(f.write(batch(2)).End - 100)
		}},
		{name: "torn deletion", want: []uint64{1}, dropped: 64, crash: func(f *fixture) {
			f.flip(f.write(Op{Kind: format.KindDeletion, Message: []byte("deletion")}).End - 1)
		}},
		{name: "a whole frame follows a torn one", want: []uint64{1}, dropped: 2 * size, crash: func(f *fixture) {
			f.eraseHeader(f.write(batch(2)))
			f.write(batch(3))
		}},
		{name: "a later frame proves the header flushed", damage: true, crash: func(f *fixture) {
			f.eraseHeader(f.commit(batch(2)))
			f.write(batch(3))
		}},
		{name: "a later frame proves the body flushed", damage: true, crash: func(f *fixture) {
			f.flip(f.commit(batch(2)).End - 100)
			f.write(batch(3))
		}},
		{name: "the proof is itself torn", damage: true, crash: func(f *fixture) {
			f.eraseHeader(f.commit(batch(2)))
			f.flip(f.write(batch(3)).End - 100)
		}},
		{name: "the meta file proves the flush", damage: true, crash: func(f *fixture) {
			frame := f.commit(batch(2))
			f.known.Flushed.Offset = frame.End
			f.eraseHeader(frame)
		}},
		{name: "a clean end is not searched past", want: []uint64{1}, crash: func(f *fixture) {
			f.known.Flushed.Offset, f.known.Clean = second, true
			f.commit(batch(2))
		}},
		{name: "a recycled file is full of frames of the same size", want: []uint64{7}, crash: func(f *fixture) {
			for index := range uint64(20) {
				f.commit(batch(2 + index))
			}
			f.recycle()
			f.commit(batch(7))
		}},
		{name: "a frame is copied to the end", want: []uint64{1}, dropped: size, crash: func(f *fixture) {
			f.overwrite(second, f.bytes()[second-size:second])
		}},
		{name: "user data holds this segment's own frames", want: []uint64{1}, dropped: 2*size + 104, crash: func(f *fixture) {
			twin := newFixture(f.t, testSize)
			for index := range uint64(4) {
				twin.commit(batch(1 + index))
			}
			// Six bytes align them, and they say that the torn place was flushed.
			data := append(make([]byte, 6), twin.bytes()[second+size:second+3*size]...)
			f.eraseHeader(f.write(batchOf(&raft.Log{Index: 2, Data: data})))
		}},
		{name: "another frame's body lies under the header", want: []uint64{1}, dropped: size, crash: func(f *fixture) {
			twin := newFixture(f.t, testSize)
			twin.commit(batch(1))
			twin.commit(batch(9))
			f.write(batch(2))
			f.overwrite(second+format.FrameHeaderSize, twin.bytes()[second+format.FrameHeaderSize:second+size])
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t, testSize)
			f.commit(batch(1))
			c.crash(f)
			f = f.on(f.disk.Crash())
			before := f.bytes()

			got, tail, err := f.replay()
			require.True(t, bytes.Equal(before, f.bytes()), "a replay writes nothing")
			require.Zero(t, f.disk.Handles())
			if c.damage {
				requireDamage(t, err, second)
				return
			}
			require.NoError(t, err)
			require.Equal(t, c.want, got)
			if f.known.Clean {
				require.Nil(t, tail.Torn)
				return
			}
			require.Equal(t, c.dropped, tail.Torn.Dropped)

			f.reopen(2)
			f.commit(batch(50))
			require.Equal(t, append(c.want, 50), f.on(f.disk.PowerCut(1)).reopen(3))
		})
	}
}

func TestProofOfAFlushIsFoundWhereverItLies(t *testing.T) {
	for length := scanBufferSize - 256; length < scanBufferSize; length += format.FrameAlign {
		f := newFixture(t, testSize)
		damaged := f.commit(batchOf(&raft.Log{Index: 1, Data: make([]byte, length)}))
		f.eraseHeader(damaged)
		f.write(batch(2))
		_, _, err := f.replay()
		requireDamage(t, err, damaged.Offset)
	}
}

func TestAPowerCutLeavesABatchWholeOrAbsent(t *testing.T) {
	f := newFixture(t, 8192)
	f.commit(batch(1))
	f.write(batchOf(batch(2).Entries[0], batch(3).Entries[0]))
	outcomes := map[int]int{}
	for after := range f.powerCuts {
		got := after.reopen(2)
		require.Contains(t, [][]uint64{{1}, {1, 2, 3}}, got)
		outcomes[len(got)]++
	}
	require.Len(t, outcomes, 2)
}

func TestDroppedFramesStayDropped(t *testing.T) {
	f := newFixture(t, 8192)
	f.eraseHeader(f.write(batch(1)))
	orphan := f.write(batch(2))
	orphanBytes := f.bytes()[orphan.Offset:orphan.End]

	f = f.on(f.disk.Crash())
	require.Empty(t, f.reopen(2))
	// Raft sends the same entry again, so the orphan lies just where the next
	// frame would. Even a disk that lost the zeros over it must not revive it.
	f.commit(batch(1))
	f.overwrite(orphan.Offset, orphanBytes)
	require.Equal(t, []uint64{1}, f.on(f.disk.Crash()).reopen(3))
}

func TestANewWriteCannotCompleteADroppedFrame(t *testing.T) {
	f := newFixture(t, 8192)
	torn := f.commit(batch(1))
	f.flip(torn.End - 100)
	f = f.on(f.disk.PowerCut(0))
	require.Empty(t, f.reopen(2))

	// The same body again mends the old one, under whichever header survives.
	f.write(batch(1))
	for after := range f.powerCuts {
		_, err := after.Replay(after.known, func(frame *Frame) error {
			require.True(t, frame.Kind == format.KindCheckpoint || frame.Nonce == 2)
			return nil
		})
		require.NoError(t, err)
	}
}

func failFlushes(op simdisk.Op) (fault simdisk.Fault) {
	if op.Kind == simdisk.Sync {
		fault.Err = simdisk.ErrIO
	}
	return fault
}

// afterFailedFlush has entry 2 in the cache, where no flush will write it.
func afterFailedFlush(t *testing.T) *fixture {
	f := newFixture(t, 8192)
	f.commit(batch(1))
	f.disk.SetHook(failFlushes)
	require.ErrorIs(t, f.writer.Flush(f.write(batch(2)).End), simdisk.ErrIO)
	return f.on(f.disk.Crash())
}

func TestResumeMakesDurableWhatAFailedFlushLeftInTheCache(t *testing.T) {
	f := afterFailedFlush(t)
	require.Equal(t, []uint64{1, 2}, f.reopen(2))
	for after := range f.powerCuts {
		require.Equal(t, []uint64{1, 2}, after.reopen(3))
	}
}

func TestResumeRefusesFramesThatLeftTheCacheSinceTheReplay(t *testing.T) {
	f := afterFailedFlush(t)
	_, tail, err := f.replay()
	require.NoError(t, err)
	f.disk.Evict()
	_, err = f.Resume(tail, vfs.Write, false, 2)
	require.ErrorContains(t, err, "open it again")
	require.Equal(t, []uint64{1}, f.reopen(3))
}

func TestAReadErrorIsNeverATornTail(t *testing.T) {
	f := newFixture(t, testSize)
	f.commit(batchOf(&raft.Log{Index: 1, Data: make([]byte, scanBufferSize)}))
	f.commit(batch(2))
	for failing := 1; ; failing++ {
		reads := 0
		f.disk.SetHook(func(op simdisk.Op) (fault simdisk.Fault) {
			if op.Kind == simdisk.Read {
				if reads++; reads == failing {
					fault.Err = simdisk.ErrIO
				}
			}
			return fault
		})
		got, _, err := f.replay()
		if err == nil {
			require.Equal(t, []uint64{1, 2}, got)
		} else {
			require.ErrorIs(t, err, simdisk.ErrIO)
		}
		if reads < failing {
			require.Greater(t, failing, 3)
			return
		}
	}
}

// A frame that fails on the first look and passes on the second is one that a
// writer beside this reader has just finished, or a read that went wrong.
func TestAFrameThatPassesOnASecondLookIsNeitherDamageNorDropped(t *testing.T) {
	f := newFixture(t, 8192)
	f.commit(batch(1))
	late := f.commit(batch(2))
	f.commit(batch(3))
	f.flip(late.Offset)
	f.disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Kind == simdisk.Read && op.Offset == late.Offset {
			f.disk.SetHook(nil)
			f.flip(late.Offset)
		}
		return simdisk.Fault{}
	})
	got, tail, err := f.replay()
	require.NoError(t, err)
	require.Equal(t, []uint64{1}, got)
	require.Zero(t, tail.Torn.Dropped)

	_, err = f.Resume(tail, vfs.Write, false, 2)
	require.ErrorContains(t, err, "open it again")
	require.Equal(t, []uint64{1, 2, 3}, f.reopen(3))
}

func TestOldFramesInAReserveAreNotADroppedWrite(t *testing.T) {
	old := newFixture(t, 8192)
	old.commit(Op{Kind: format.KindDeletion, Message: []byte("deletion")})
	header := old.SegmentHeader
	header.File, header.Salt = format.FirstReserve, testSalt+1
	reserve := segmentOn(old.disk, header)
	require.NoError(t, old.disk.WriteFile(reserve.Path, old.bytes()))
	file, err := old.disk.Open(reserve.Path, vfs.Write)
	require.NoError(t, err)
	_, _, err = reserve.Begin(file, false, 1, testCheckpoint, nil)
	require.NoError(t, err)

	// A reserve never held an entry, so it is never recorded as having residue.
	tail, err := reserve.Replay(old.known, func(*Frame) error { return nil })
	require.NoError(t, err)
	require.Zero(t, tail.Torn.Dropped)
}

func TestOnlyASecondWriteShowsThatASegmentWasAcknowledged(t *testing.T) {
	f := newFixture(t, 8192)
	for _, want := range []bool{false, true} {
		got, err := f.Outdates(format.LogEnd{Flushed: format.Position{Seq: f.Seq - 1}})
		require.NoError(t, err)
		require.Equal(t, want, got)
		f.write(batch(1))
	}
}

func TestASegmentWhoseHeaderHasGoneWasNotAcknowledged(t *testing.T) {
	f := newFixture(t, 8192)
	f.write(batch(1))
	f.overwrite(0, make([]byte, format.SegmentHeaderSize))
	got, err := f.Outdates(format.LogEnd{Flushed: format.Position{Seq: f.Seq - 1}})
	require.NoError(t, err)
	require.False(t, got)
}

func TestContinuesSeesOnlyTheNextFrameOfTheChain(t *testing.T) {
	f := newFixture(t, 8192)
	tail := Tail{End: f.commit(batch(1)).End, Chain: f.writer.Chain()}
	continues := func(tail Tail) bool {
		found, err := f.Continues(tail)
		require.NoError(t, err)
		return found
	}
	require.False(t, continues(tail))
	f.commit(batch(2))
	require.True(t, continues(tail))
	require.False(t, continues(Tail{End: tail.End, Chain: tail.Chain + 1}))
}
