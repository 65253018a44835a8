package faults

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

func bytesOf(ops []simdisk.Op, kind simdisk.Kind) (total int64) {
	for _, op := range ops {
		if op.Kind == kind {
			total += op.Length
		}
	}
	return total
}

func TestDeletingManyEntriesCostsWhatDeletingOneDoes(t *testing.T) {
	disk := simdisk.New()
	store := open(t, disk, lowtide.Options{SegmentSize: 1 << 20})
	count := uint64(effort(200_000, 30_000))
	storeInBatches(t, store, 1000, span(1, count, 1, 0))
	store.Chores()

	one := record(disk, func() { require.NoError(t, store.DeleteRange(1, 1)) })
	many := record(disk, func() { require.NoError(t, store.DeleteRange(2, count-1)) })
	require.Len(t, many, 2, "a write and a flush")
	require.Equal(t, bytesOf(one, simdisk.Write), bytesOf(many, simdisk.Write))
	require.Less(t, bytesOf(many, simdisk.Write), int64(simdisk.SectorSize))
	requireLog(t, store, span(count, count, 1, 0))
}

// If a call waited for the cleaner, synctest would report the deadlock.
func TestAppendsGoOnWhileTheCleanerRemovesFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := simdisk.New()
		store := openIn(t, simPath, small, storetest.Env{FS: disk})
		storeInBatches(t, store, 10, span(1, 400, 1, 3000))
		synctest.Wait()

		removing, proceed := make(chan struct{}), make(chan struct{})
		defer close(proceed)
		announce := sync.OnceFunc(func() { close(removing) })
		disk.SetHook(func(op simdisk.Op) simdisk.Fault {
			if op.Kind == simdisk.Remove && strings.HasSuffix(op.Name, ".seg") {
				announce()
				<-proceed
			}
			return simdisk.Fault{}
		})
		require.NoError(t, store.DeleteRange(1, 399))
		<-removing
		storeInBatches(t, store, 10, span(401, 600, 1, 3000))
		require.NoError(t, store.DeleteRange(400, 500))
		requireLog(t, store, span(501, 600, 1, 3000))
	})
}

func TestSpaceComesBackAndOpenReadsLittleOfALargeLog(t *testing.T) {
	const segment, entrySize = 256 << 10, 4000
	disk, opts := simdisk.New(), lowtide.Options{SegmentSize: segment}
	store := open(t, disk, opts)
	count := uint64(effort(8000, 2000))
	log := storeInBatches(t, store, 16, span(1, count, 1, entrySize))
	require.Greater(t, disk.Used(), int64(count*entrySize))

	requireQuickOpen := func(disk *simdisk.Disk, limit int64) {
		t.Helper()
		ops := record(disk, func() { store = open(t, disk, opts) })
		require.Less(t, bytesOf(ops, simdisk.Read), limit)
		require.Less(t, len(ops), 100)
	}
	crashed := disk.Crash()
	require.NoError(t, store.Close())
	requireQuickOpen(crashed, 2*segment)
	requireQuickOpen(disk, segment)

	require.NoError(t, store.DeleteRange(1, count-10))
	require.NoError(t, store.Purge(t.Context()))
	require.Less(t, disk.Used(), int64(2*segment))
	requireQuickOpen(disk.Crash(), 2*segment)
	requireLog(t, store, log[count-10:])
}

func TestReadsWorkWithMoreSegmentsThanMappings(t *testing.T) {
	const entries, smallFiles = 200, 6
	base := simdisk.New()
	writer := open(t, base, small)
	log := storeInBatches(t, writer, 1, span(1, entries, 1, segmentSize/2))
	require.Greater(t, writer.Stats().Segments, 256/2, "each segment has an index to map too")
	require.NoError(t, writer.Close())

	for name, c := range map[string]struct {
		maxBytes   int64
		mapErr     error
		maxHandles int
	}{
		"by number":             {1 << 30, nil, 256},
		"by bytes":              {4 * segmentSize, nil, 256},
		"below one segment":     {1, nil, 0},
		"refused by the kernel": {1 << 30, syscall.ENOMEM, 0},
	} {
		t.Run(name, func(t *testing.T) {
			disk := base.Crash()
			disk.SetHook(func(op simdisk.Op) simdisk.Fault {
				if op.Kind == simdisk.Map {
					return simdisk.Fault{Err: c.mapErr}
				}
				return simdisk.Fault{}
			})
			store := open(t, disk, lowtide.Options{MaxMappedBytes: c.maxBytes})
			requireLog(t, store, log)
			require.LessOrEqual(t, disk.Handles(), c.maxHandles+smallFiles)
			require.LessOrEqual(t, store.Stats().MappedBytes, c.maxBytes)
			require.NoError(t, store.Close())
			require.Zero(t, disk.Handles())
		})
	}
}

// Windows refuses to remove or replace a file that is open or mapped.
func TestNoFileIsRemovedOrReplacedWhileInUse(t *testing.T) {
	eachWriteMode(t, func(t *testing.T, opts lowtide.Options) {
		disk := simdisk.New()
		disk.SetStrict(true)
		watched := &refusals{Disk: disk}
		for life := range 4 {
			opts.Retention.Erase = life == 3
			store := openIn(t, simPath, opts, storetest.Env{FS: watched, Manual: true})
			for round := range 6 {
				requireNoAlarmAfter := func(err error) {
					require.NoError(t, err)
					store.Chores()
					requireNoAlarm(t, store)
				}
				requireNoAlarmAfter(churn(store, round))
				requireNoAlarmAfter(store.Set(fmt.Append(nil, life, round), make([]byte, 3000)))
				for _, file := range disk.Files(simPath) {
					if strings.HasSuffix(file, ".idx") && round == 4 {
						require.NoError(t, disk.Flip(file, 50))
					}
				}
				requireNoAlarmAfter(store.Verify(t.Context()))
			}
			require.NoError(t, store.Close())
		}
		require.NoError(t, watched.err)
		require.Greater(t, watched.calls, 50)
	})
}

// refusals notes what a strict disk refuses, since the store logs some of that
// and carries on.
type refusals struct {
	*simdisk.Disk
	calls int
	err   error
}

func (r *refusals) Remove(name string) error { return r.note(r.Disk.Remove(name)) }

func (r *refusals) Rename(from, to string) error { return r.note(r.Disk.Rename(from, to)) }

func (r *refusals) note(err error) error {
	if r.calls++; errors.Is(err, simdisk.ErrInUse) {
		r.err = errors.Join(r.err, err)
	}
	return err
}

func TestAThousandQuietStoresAreSmallAndKeepNoGoroutine(t *testing.T) {
	parent := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		stores := make([]*storetest.Store, effort(1000, 100))
		for n := range stores {
			store, err := storetest.Open(filepath.Join(parent, fmt.Sprint(n)), lowtide.Options{}, storetest.Env{FS: unflushed{}})
			if err == nil {
				defer func() { require.NoError(t, store.Close()) }()
				err = errors.Join(store.SetUint64(termKey, 1), store.StoreLogs(span(1, 20, 1, 100)), store.GetLog(1, new(raft.Log)))
			}
			if errors.Is(err, syscall.EMFILE) {
				t.Skipf("the limit on open files allows only %d stores", n)
			}
			require.NoError(t, err)
			stores[n] = store
		}
		for index := uint64(21); index < 24; index++ {
			for _, store := range stores {
				require.NoError(t, store.StoreLog(entry(index, 1, 100)))
			}
			time.Sleep(time.Minute)
		}
		synctest.Wait()

		stacks := make([]byte, 1<<20)
		require.NotRegexp(t, `/lowtide(\.|/internal/|/allocator)`, string(stacks[:runtime.Stack(stacks, true)]))
		for n := range stores {
			files, err := os.ReadDir(filepath.Join(parent, fmt.Sprint(n)))
			require.NoError(t, err)
			var size int64
			for _, file := range files {
				info, err := file.Info()
				require.NoError(t, err)
				size += info.Size()
			}
			require.Less(t, size, int64(1<<20))
		}
	})
}
