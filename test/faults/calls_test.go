package faults

import (
	"math"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// inEveryLife runs check on store, after a power cut, and after a clean close.
// The log comes from memory, from a replay and from a checkpoint in turn.
func inEveryLife(t *testing.T, disk *simdisk.Disk, store *storetest.Store, check func(*storetest.Store)) {
	t.Helper()
	cut := disk.PowerCutKeeping(keepNone)
	check(store)
	require.NoError(t, store.Close())
	check(open(t, cut, small))
	check(open(t, disk, small))
}

func TestMissingEntryIsRaftsOwnError(t *testing.T) {
	disk := simdisk.New()
	store := open(t, disk, small)
	require.Same(t, raft.ErrLogNotFound, store.GetLog(0, new(raft.Log)))
	require.NoError(t, store.StoreLogs(slices.Concat(span(5, 10, 1, 9), span(13, 15, 1, 9))))
	require.NoError(t, store.StoreLogs(span(20, 30, 1, segmentSize/10)))
	require.NoError(t, store.DeleteRange(0, 6))
	require.NoError(t, store.DeleteRange(22, 23))
	require.NoError(t, store.DeleteRange(29, 30))

	inEveryLife(t, disk, store, func(store *storetest.Store) {
		for _, index := range []uint64{0, 4, 5, 6, 11, 12, 16, 19, 22, 23, 29, 30, 31, 1<<32 + 7, math.MaxUint64} {
			require.Same(t, raft.ErrLogNotFound, store.GetLog(index, new(raft.Log)), "index %d", index)
		}
	})
}

func TestWipedLogStartsAgainAnywhere(t *testing.T) {
	for _, index := range []uint64{0, 7, 499, 500, 550, 600, 601, 9000} {
		disk := simdisk.New()
		store := open(t, disk, small)
		storeInBatches(t, store, 10, span(500, 600, 1, 2000))
		require.NoError(t, store.DeleteRange(500, 600))
		want := storeInBatches(t, store, 1, span(index, index, 2, 10))

		inEveryLife(t, disk, store, func(store *storetest.Store) {
			require.NoError(t, store.Purge(t.Context()))
			requireLog(t, store, want)
		})
	}
}

func TestPrefixDeletePastTheLastEntryLeavesAWorkingStore(t *testing.T) {
	for _, to := range []uint64{100, 101, 5000, math.MaxUint64} {
		disk := simdisk.New()
		store := open(t, disk, small)
		storeInBatches(t, store, 10, span(1, 100, 1, 2000))
		require.NoError(t, store.DeleteRange(0, to))
		require.NoError(t, store.Purge(t.Context()))

		for _, after := range []*simdisk.Disk{disk.Crash(), disk.PowerCutKeeping(keepNone)} {
			store := open(t, after, small)
			requireLog(t, store, nil)
			want := storeInBatches(t, store, 2, span(101, 104, 2, 10))
			inEveryLife(t, after, store, func(store *storetest.Store) { requireLog(t, store, want) })
		}
	}
}

func TestInvertedRangeDeletesAndWritesNothing(t *testing.T) {
	disk := simdisk.New()
	store := open(t, disk, small)
	want := storeInBatches(t, store, 4, span(1, 12, 1, 10))
	ops := record(disk, func() {
		for _, r := range [][2]uint64{{9, 3}, {1, 0}, {13, 12}, {12, 1}, {math.MaxUint64, 0}} {
			require.NoError(t, store.DeleteRange(r[0], r[1]))
		}
	})
	require.Empty(t, ops)
	requireLog(t, store, want)
}

func TestChangingASliceChangesNothingStored(t *testing.T) {
	eachWriteMode(t, func(t *testing.T, opts lowtide.Options) {
		opts.Sync = lowtide.SyncNever // a write that is put off would show
		store := openIn(t, tempPath(t), opts, storetest.Env{})
		fresh := func() []*raft.Log {
			return []*raft.Log{entry(1, 1, 10), entry(2, 1, 2*segmentSize), {Index: 3, Extensions: []byte("extension")}}
		}
		scribble := func(entries []*raft.Log) {
			for _, e := range entries {
				clear(e.Data[:cap(e.Data)])
				clear(e.Extensions[:cap(e.Extensions)])
				*e = raft.Log{}
			}
		}
		scribble(storeInBatches(t, store, 1, fresh()))
		got, err := readLog(store)
		require.NoError(t, err)
		scribble(got)
		requireLog(t, store, fresh())
	})
}

func TestIndexesBeyond32BitsAreNotCutShort(t *testing.T) {
	for _, around := range []uint64{1 << 31, 1 << 32, 1 << 63, math.MaxUint64 - 50} {
		disk := simdisk.New()
		store := open(t, disk, small)
		want := storeInBatches(t, store, 7, span(around-50, around+50, around, 2000))
		require.NoError(t, store.DeleteRange(0, around-10))
		require.NoError(t, store.Purge(t.Context()))

		inEveryLife(t, disk, store, func(store *storetest.Store) {
			requireLog(t, store, want[41:])
			require.Same(t, raft.ErrLogNotFound, store.GetLog(around^1<<40, new(raft.Log)))
		})
	}
}

func TestSecondWriterIsRefusedAndTheFirstKeepsItsLock(t *testing.T) {
	if path, ok := inChild(); ok {
		_, err := lowtide.Open(path, small)
		require.ErrorIs(t, err, lowtide.ErrLocked)
		return
	}
	path := tempPath(t)
	first := openIn(t, path, small, storetest.Env{})
	// An fcntl lock would end when a refused or read-only Open closes its files.
	for range 2 {
		_, err := lowtide.Open(path, small)
		require.ErrorIs(t, err, lowtide.ErrLocked)
		require.NoError(t, openIn(t, path, readOnly, storetest.Env{}).Close())
		output, err := child(t, path).CombinedOutput()
		adoptVerdict(t, output, err)
	}
	want := storeInBatches(t, first, 1, span(1, 3, 1, 10))
	require.NoError(t, first.Close())
	requireLog(t, openIn(t, path, small, storetest.Env{}), want)
}
