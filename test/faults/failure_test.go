package faults

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// change is a call on a log that holds baseLog, and the log after it.
type change struct {
	name  string
	call  func(*storetest.Store) error
	after []*raft.Log
}

func baseLog() []*raft.Log { return span(1, 6, 1, 700) }

func changes() []change {
	storing := func(name string, entries []*raft.Log) change {
		call := func(store *storetest.Store) error { return store.StoreLogs(entries) }
		return change{name, call, slices.Concat(baseLog()[:entries[0].Index-1], entries)}
	}
	return []change{
		storing("append", span(7, 9, 2, 700)),
		storing("overwrite", span(5, 8, 2, 700)),
		storing("roll", span(7, 9, 2, segmentSize/3)),
		{"compaction", func(store *storetest.Store) error { return store.DeleteRange(1, 4) }, baseLog()[4:]},
		{"truncation", func(store *storetest.Store) error { return store.DeleteRange(3, 6) }, baseLog()[:2]},
	}
}

func withBaseLog(t *testing.T, opts lowtide.Options) (*simdisk.Disk, *storetest.Store) {
	disk := simdisk.New()
	store := open(t, disk, opts)
	storeInBatches(t, store, 2, baseLog())
	return disk, store
}

// failNth fails the nth operation from now, and reports whether there was one.
func failNth(disk *simdisk.Disk, n int, fault simdisk.Fault, run func()) bool {
	disk.SetHook(func(simdisk.Op) simdisk.Fault {
		if n--; n == -1 {
			return fault
		}
		return simdisk.Fault{}
	})
	defer disk.SetHook(nil)
	run()
	return n < 0
}

func TestFailedCallIsInvisibleThenWholeOrAbsent(t *testing.T) {
	faults := []simdisk.Fault{{Err: simdisk.ErrIO}, {Err: simdisk.ErrFull, Partial: 1}, {Err: simdisk.ErrIO, Partial: 1 << 20}}
	eachWriteMode(t, func(t *testing.T, opts lowtide.Options) {
		for _, c := range changes() {
			t.Run(c.name, func(t *testing.T) {
				for _, fault := range faults {
					for n := 0; ; n++ {
						disk, store := withBaseLog(t, opts)
						var err error
						if !failNth(disk, n, fault, func() { err = c.call(store) }) {
							require.GreaterOrEqual(t, n, 2, "a write and a flush")
							break
						}
						if err == nil { // a second try found room
							requireLog(t, open(t, disk.PowerCutKeeping(keepNone), opts), c.after)
							continue
						}
						requireLog(t, store, baseLog())
						require.NoError(t, store.Close())
						requireLog(t, open(t, disk.PowerCut(uint64(n)), opts), baseLog(), c.after)
						requireLog(t, open(t, disk, opts), baseLog(), c.after)
					}
				}
			})
		}
	})
}

// A failed flush leaves bytes in the cache that the disk never gets, and the
// next flush succeeds. Whatever the reopened store shows must be made durable.
func TestOneFailedFlushStopsWritesAndTheReopenLosesNothingVisible(t *testing.T) {
	eachWriteMode(t, func(t *testing.T, opts lowtide.Options) {
		for _, c := range changes() {
			for _, sectors := range []int{0, 1, 3} {
				t.Run(fmt.Sprintf("%s after %d sectors", c.name, sectors), func(t *testing.T) {
					disk, store := withBaseLog(t, opts)
					failOnce(disk, simdisk.Sync, simdisk.Fault{Err: simdisk.ErrIO, Partial: sectors})
					require.ErrorIs(t, c.call(store), simdisk.ErrIO)
					for _, err := range []error{
						store.Err(), c.call(store), store.StoreLog(entry(7, 3, 1)), store.DeleteRange(1, 1),
						store.SetUint64(termKey, 3), store.Sync(), store.Purge(t.Context()),
					} {
						require.ErrorIs(t, err, lowtide.ErrFailed)
					}
					require.NoError(t, store.Close())

					store = open(t, disk, opts)
					candidates := [][]*raft.Log{baseLog(), c.after}
					visible := candidates[requireLog(t, store, candidates...)]
					requireLog(t, open(t, disk.PowerCutKeeping(keepNone), opts), visible)
					more := storeInBatches(t, store, 1, span(20, 21, 3, 10))
					requireLog(t, open(t, disk.PowerCutKeeping(keepNone), opts), slices.Concat(visible, more))
				})
			}
		}
	})
}

func TestFailedVoteIsInvisibleAndNeverRollsBackOnceSeen(t *testing.T) {
	termIn := func(store *storetest.Store) uint64 {
		term, err := store.GetUint64(termKey)
		require.NoError(t, err)
		return term
	}
	for n := range 4 { // a write and a flush of each image
		disk, store := withBaseLog(t, small)
		require.NoError(t, store.SetUint64(termKey, 1))
		failNth(disk, n, simdisk.Fault{Err: simdisk.ErrIO}, func() { require.ErrorIs(t, store.SetUint64(termKey, 2), lowtide.ErrFailed) })
		require.EqualValues(t, 1, termIn(store))
		require.ErrorIs(t, store.StoreLog(entry(7, 1, 1)), lowtide.ErrFailed)
		require.NoError(t, store.Close())

		seen := termIn(open(t, disk, small))
		require.Equal(t, seen, termIn(open(t, disk.PowerCutKeeping(keepNone), small)))
	}
}

func TestFailedOpenLeaksNothingAndHarmsNothing(t *testing.T) {
	crashed, store := withBaseLog(t, small)
	want := slices.Concat(baseLog(), storeInBatches(t, store, 2, span(7, 12, 1, segmentSize/3)))
	store.Chores()
	for n := 0; ; n++ {
		disk := crashed.Crash()
		var err error
		if !failNth(disk, n, simdisk.Fault{Err: simdisk.ErrIO}, func() { store, err = storetest.Open(simPath, small, simulated(disk)) }) {
			require.NoError(t, err)
			break
		}
		if err == nil { // the other image served
			require.NoError(t, store.Close())
		} else {
			require.ErrorIs(t, err, simdisk.ErrIO, "operation %d", n)
		}
		require.Zero(t, disk.Handles(), "operation %d", n)
		requireLog(t, open(t, disk, small), want)
	}
}
