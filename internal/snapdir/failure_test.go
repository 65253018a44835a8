package snapdir

import (
	"errors"
	"io"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

// failing runs work with the nth operation failing, and with all after it too if
// lasting. It reports whether work came that far.
func failing(disk *simdisk.Disk, n int, lasting bool, work func()) (struck bool) {
	disk.SetHook(func(simdisk.Op) simdisk.Fault {
		if n--; n == -1 || n < 0 && lasting {
			return simdisk.Fault{Err: simdisk.ErrIO, Partial: 1}
		}
		return simdisk.Fault{}
	})
	defer disk.SetHook(nil)
	work()
	return n < 0
}

func TestASnapshotThatFailsAtAnyCallLeavesNothing(t *testing.T) {
	eachLayout(t, func(t *testing.T, opts Options) {
		start, _ := diskWith(t, opts, 1, 2)
		for _, lasting := range []bool{false, true} {
			for n := 0; ; n++ {
				disk := start.Crash()
				s := open(t, disk, opts)
				var err error
				if !failing(disk, n, lasting, func() { _, err = take(s, 3) }) {
					require.Greater(t, n, 20)
					break
				}
				switch {
				case err == nil:
					require.NoError(t, reopens(disk.PowerCutKeeping(func(int) bool { return false }), opts, 2, 3))
				case !lasting:
					require.ErrorIs(t, err, simdisk.ErrIO)
					requireOnly(t, disk, opts, 2, 1)
				}
				require.NoError(t, reopens(disk.PowerCut(uint64(n)), opts, 2, 2))

				// What could not be removed at the time goes with the next snapshot.
				must(take(s, 4))
				requireOnly(t, disk, opts, 4, listed(s)[1])
			}
		}
	})
}

func TestAnExportThatFailsAtAnyCallLosesNothing(t *testing.T) {
	start, _ := diskWith(t, both, 1)
	for n := 0; ; n++ {
		disk := start.Crash()
		if !failing(disk, n, false, func() { _ = exportAll(disk, both.Keys) }) {
			require.Greater(t, n, 20)
			return
		}
		require.NoError(t, reopens(disk.PowerCut(uint64(n)), both, 1, 1))
		require.NoError(t, exportAll(disk, both.Keys))
		requireOnly(t, disk, plain, 1)
	}
}

func TestASnapshotThatDoesNotFitGivesItsRoomBack(t *testing.T) {
	eachLayout(t, func(t *testing.T, opts Options) {
		disk, _ := diskWith(t, opts, 1, 2)
		s, used := open(t, disk, opts), disk.Used()
		for room := int64(0); ; room += simdisk.BlockSize {
			disk.SetCapacity(used + room)
			_, err := take(s, 3)
			if err == nil {
				break
			}
			require.ErrorIs(t, err, vfs.ErrNoSpace)
			require.Equal(t, used, disk.Used())
			requireOnly(t, disk, opts, 2, 1)
		}
		requireOnly(t, disk, opts, 3, 2)
	})
}

func TestAFailedWriteFreesTheDiskAndFailsEveryClose(t *testing.T) {
	eachLayout(t, func(t *testing.T, opts Options) {
		disk := simdisk.New()
		disk.SetCapacity(8 * simdisk.BlockSize)
		sink := must(open(t, disk, opts).Create(1, 1, 1, members, 1, nil))
		var err error
		for err == nil {
			_, err = sink.Write(stateAt(1))
		}
		assert.ErrorIs(t, err, vfs.ErrNoSpace)
		requireOnly(t, disk, opts)

		// A state machine may ignore errors, and raft then asks again.
		disk.SetCapacity(1 << 30)
		_, err = sink.Write([]byte("more"))
		assert.ErrorIs(t, err, vfs.ErrNoSpace)
		assert.ErrorIs(t, sink.Close(), vfs.ErrNoSpace)
		assert.ErrorIs(t, sink.Close(), vfs.ErrNoSpace)
		assert.NoError(t, sink.Cancel())
		requireOnly(t, disk, opts)
	})
}

func TestAFullDiskOpensChangesItsKeyAndLosesItsRemains(t *testing.T) {
	disk, _ := diskWith(t, both, 1)
	sink := must(open(t, disk, both).Create(1, 2, 1, members, 1, nil))
	must(sink.Write(slices.Repeat(stateAt(2), 10)))
	disk = disk.Crash()
	disk.SetCapacity(0)
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Kind == simdisk.Mkdir || op.Kind == simdisk.Create || op.Kind == simdisk.Rename {
			return simdisk.Fault{Err: simdisk.ErrFull}
		}
		return simdisk.Fault{}
	})
	open(t, disk, withKeys(both, keys(2, 1)))
	requireOnly(t, disk, withKeys(both, keys(2)), 1)
}

func TestASnapshotThatACrashLeftUnreapedMakesRoomForTheNext(t *testing.T) {
	three := plain
	three.Retain = 3
	disk, _ := diskWith(t, three, 1, 2, 3)
	disk.SetCapacity(disk.Used())
	s := open(t, disk, plain)
	requireOnly(t, disk, plain, 3, 2, 1)
	assert.Equal(t, []uint64{3, 2}, listed(s))
	must(take(s, 4))
	requireOnly(t, disk, plain, 4, 3)
}

func TestASnapshotThatIsBeingSentOutlastsItsReaping(t *testing.T) {
	eachLayout(t, func(t *testing.T, opts Options) {
		for _, likeWindows := range []bool{false, true} {
			disk, ids := diskWith(t, opts, 1, 2)
			disk.SetStrict(likeWindows)
			s := open(t, disk, opts)
			_, state, err := s.Open(ids[0])
			require.NoError(t, err)
			must(take(s, 3))
			assert.Equal(t, []uint64{3, 2}, listed(s))
			assert.Equal(t, stateAt(1), must(io.ReadAll(state)))
			require.NoError(t, state.Close())
			must(take(s, 4))
			requireOnly(t, disk, opts, 4, 3)
		}
	})
}

func TestASecondOpenCannotMakeTheFirstPublishHalfASnapshot(t *testing.T) {
	for n, reached := 0, true; reached; n++ {
		disk, _ := diskWith(t, plain, 1)
		sink := must(open(t, disk, plain).Create(1, 2, 1, members, 1, nil))
		must(sink.Write(stateAt(2)))
		var closed error
		calls := 0
		reached = false
		disk.SetHook(func(simdisk.Op) simdisk.Fault {
			if calls++; calls == n+1 {
				reached, closed = true, sink.Close()
			}
			return simdisk.Fault{}
		})
		open(t, disk, plain)
		if disk.SetHook(nil); reached && closed == nil {
			requireOnly(t, disk, plain, 2, 1)
		} else if reached {
			requireOnly(t, disk, plain, 1)
		}
	}
}

func TestAReaderBesideANodeAlwaysFindsASoundSnapshot(t *testing.T) {
	one := both
	one.Retain = 1
	for n, reached := 0, true; reached; n++ {
		disk, _ := diskWith(t, one, 1)
		s, calls := open(t, disk, one), 0
		reached = false
		disk.SetHook(func(simdisk.Op) simdisk.Fault {
			if calls++; calls == n+1 {
				reached = true
				must(take(s, 2))
			}
			return simdisk.Fault{}
		})
		found := must(List(disk, dir))
		require.Len(t, found, 1)
		if err := found[0].Check(t.Context(), nil, func(_, _ int64) {}); err != nil {
			require.NoError(t, found[0].Problem)
			require.False(t, errors.As(err, new(*errs.CorruptError)), "a snapshot that was reaped is not damaged: %v", err)
		}
	}
}

func TestOnlySnapshotsAndTheirRemainsAreRemoved(t *testing.T) {
	disk, ids := diskWith(t, plain, 1)
	copied := must(disk.ReadFile(filepath.Join(dir, ids[0], MetaFile)))
	var others []string
	for _, name := range []string{"1-1-1", "notes.tmp/a", ids[0] + ".bak/meta.json", "lost+found/a"} {
		others = append(others, filepath.Join(dir, name))
		require.NoError(t, disk.WriteFile(filepath.Join(dir, name), copied))
	}
	// Raft's store leaves this when the disk is full.
	require.NoError(t, disk.WriteFile(filepath.Join(dir, "1-9-1700000000000.tmp", PlainFile), stateAt(9)))

	s := open(t, disk, plain)
	assert.Len(t, disk.Files(dir), len(others)+2)
	for index := range uint64(3) {
		must(take(s, 2+index))
	}
	assert.Equal(t, []uint64{4, 3}, listed(s))
	assert.Subset(t, disk.Files(dir), others)
}
