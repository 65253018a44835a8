package faults

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

// dieBeforeFlush returns the disk of a process that wrote entries and died.
func dieBeforeFlush(t *testing.T, disk *simdisk.Disk, store *storetest.Store, entries []*raft.Log) *simdisk.Disk {
	t.Helper()
	disk.SetHook(func(op simdisk.Op) simdisk.Fault { return simdisk.Fault{Crash: op.Why == format.FlushCommit} })
	require.ErrorIs(t, store.StoreLogs(entries), simdisk.ErrCrashed)
	return disk.Crash()
}

func TestAnySubsetOfTheLastCommitLeavesItWholeOrAbsent(t *testing.T) {
	eachWriteMode(t, func(t *testing.T, opts lowtide.Options) {
		disk, store := withBaseLog(t, opts)
		batch := span(7, 9, 1, effort(1000, 500))
		disk = dieBeforeFlush(t, disk, store, batch)
		meta, err := disk.Open(filepath.Join(simPath, format.MetaName), vfs.Write)
		require.NoError(t, err)
		require.NoError(t, errors.Join(meta.Sync(format.FlushSecondImage), meta.Close())) // leaves only the commit's sectors
		sectors := disk.Unflushed()
		require.GreaterOrEqual(t, sectors, 4)

		for subset := range 1 << sectors {
			want := baseLog()
			if subset == 1<<sectors-1 {
				want = append(want, batch...)
			}
			cut := disk.PowerCutKeeping(func(sector int) bool { return subset>>sector&1 == 1 })
			store := open(t, cut, opts)
			requireLog(t, store, want)
			want = append(want, storeInBatches(t, store, 1, span(10, 10, 2, 10))...)
			requireLog(t, open(t, cut.PowerCutKeeping(keepNone), opts), want)
		}
	})
}

// The script makes the store, then starts segments on a file made on the spot,
// on a spare and on a recycled file.
func TestCrashAtEachStepOfStartingASegmentLosesNothing(t *testing.T) {
	disk := simdisk.New()
	var acknowledged, pending []*raft.Log
	steps := 0
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Kind.Changes() {
			steps++
			for _, after := range []*simdisk.Disk{disk.Crash(), disk.PowerCutKeeping(keepNone), disk.PowerCut(uint64(steps))} {
				store := open(t, after, small)
				requireLog(t, store, acknowledged, pending)
				require.NoError(t, store.StoreLog(entry(100, 2, segmentSize)))
			}
		}
		return simdisk.Fault{}
	})

	env, now := simulated(disk), time.Unix(1, 0)
	env.Now = func() time.Time { return now }
	store := openIn(t, simPath, small, env)
	for index := uint64(1); index <= 8; index++ {
		now = now.Add(6 * time.Second) // a writer in a hurry is made no spare
		next := entry(index, 1, segmentSize/3)
		pending = append(slices.Clone(acknowledged), next)
		require.NoError(t, store.StoreLog(next))
		acknowledged = pending
		if index == 5 {
			pending = acknowledged[4:]
			require.NoError(t, store.DeleteRange(1, 4))
			acknowledged = pending
			require.NoError(t, store.Tick())
		}
		if index > 2 {
			store.Chores()
		}
	}
	disk.SetHook(nil)
	segments := store.Segments()
	require.True(t, segments[len(segments)-1].Residue, "the last segment is on a recycled file")
	require.EqualValues(t, 2, store.Stats().MissedSpares, "of four segments")
}

func TestDamagedBodyOfTheLastBatchAfterACrashIsDroppedAndReported(t *testing.T) {
	disk, store := withBaseLog(t, small)
	file, start := tail(store)
	// Their records fill the frame to its alignment, so every byte counts.
	require.NoError(t, store.StoreLogs(span(7, 8, 1, 22)))
	_, end := tail(store)

	for offset := start + format.FrameHeaderSize; offset < end; offset += int64(effort(1, 11)) {
		crashed := disk.Crash()
		require.NoError(t, crashed.Flip(file, offset))
		store := open(t, crashed, small)
		requireLog(t, store, baseLog())
		require.Equal(t, end-start, store.Stats().DroppedTailBytes)
	}
	require.Zero(t, open(t, disk.Crash(), small).Stats().DroppedTailBytes)
}

func TestDamageBeforeFlushedFramesIsNotAShorterLog(t *testing.T) {
	for name, write := range map[string]func(*storetest.Store) error{
		"a batch":    func(store *storetest.Store) error { return store.StoreLogs(span(7, 8, 1, 22)) },
		"a deletion": func(store *storetest.Store) error { return store.DeleteRange(5, 6) },
	} {
		for witness, prove := range map[string]func(*storetest.Store) error{
			"a later frame": func(store *storetest.Store) error { return store.StoreLog(entry(9, 1, 10)) },
			"the meta file": func(store *storetest.Store) error { return store.Tick() },
		} {
			t.Run(fmt.Sprintf("%s that %s shows flushed", name, witness), func(t *testing.T) {
				disk, store := withBaseLog(t, small)
				file, start := tail(store)
				require.NoError(t, write(store))
				_, end := tail(store)
				require.NoError(t, prove(store))

				for offset := start; offset <= end-format.FrameAlign; offset += int64(effort(1, 11)) { // the rest may be padding
					crashed := disk.Crash()
					require.NoError(t, crashed.Flip(file, offset))
					for _, opts := range []lowtide.Options{readOnly, small, small} { // a refusal destroys no evidence
						_, err := storetest.Open(simPath, opts, simulated(crashed))
						require.Equal(t, start, requireBlames(t, err, file).Offset)
					}
				}
			})
		}
	}
}

// Each round stores the same entries at the same offsets, so only the salt
// tells an old frame from the next one.
func TestOldFramesInARecycledFileNeverAppear(t *testing.T) {
	eachWriteMode(t, func(t *testing.T, opts lowtide.Options) {
		disk := simdisk.New()
		store := open(t, disk, opts)
		const perSegment = 15
		entries, recycled := span(1, perSegment, 1, 4200), 0
		for range 5 {
			for n, next := range entries {
				require.NoError(t, store.StoreLog(next))
				if n < 3 {
					requireLog(t, open(t, disk.Crash(), opts), entries[:n+1])
				}
			}
			if segments := store.Segments(); segments[len(segments)-1].Residue {
				recycled++
			}
			require.NoError(t, store.DeleteRange(1, perSegment))
			require.NoError(t, store.Tick())
		}
		require.GreaterOrEqual(t, recycled, 2)
	})
}

func TestEntryThatHoldsFramesIsNotTakenForThem(t *testing.T) {
	disk, store := withBaseLog(t, small)
	file, end := tail(store)
	segment, err := disk.ReadFile(file)
	require.NoError(t, err)
	for shift := range format.FrameAlign {
		disk := disk.Crash()
		copied := &raft.Log{Index: 7, Data: append(make([]byte, shift), segment[:end]...)}
		disk = dieBeforeFlush(t, disk, open(t, disk, small), []*raft.Log{copied})
		requireLog(t, open(t, disk.PowerCutKeeping(func(sector int) bool { return sector > 0 }), small), baseLog())
	}
}

// The frame after the torn one is intact, and the torn one is then written again
// with the same entries, which puts the intact one next in line.
func TestDroppedFramesStayDropped(t *testing.T) {
	eachWriteMode(t, func(t *testing.T, opts lowtide.Options) {
		lazy := opts
		lazy.Sync = lowtide.SyncNever
		disk, store := withBaseLog(t, lazy)
		require.NoError(t, store.Sync())
		unflushed := storeInBatches(t, store, 1, span(7, 9, 1, 1500))

		for lost := range 3 { // sectors of the first frame
			cut := disk.PowerCutKeeping(func(sector int) bool { return sector != lost })
			store := open(t, cut, opts)
			requireLog(t, store, baseLog())
			require.Positive(t, store.Stats().DroppedTailBytes)

			want := append(baseLog(), unflushed[0])
			cut = dieBeforeFlush(t, cut, store, unflushed[:1])
			requireLog(t, open(t, cut.Crash(), opts), want)
			for seed := range uint64(10) {
				requireLog(t, open(t, cut.PowerCut(seed), opts), baseLog(), want)
			}
		}
	})
}
