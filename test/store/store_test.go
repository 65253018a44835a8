package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// damageEntry flips the first byte of the data that entryAt gave an index, and
// returns where the record is.
func damageEntry(t *testing.T, disk *simdisk.Disk, index uint64) (file string, offset int64) {
	t.Helper()
	for _, file := range disk.Files(simPath) {
		data, err := disk.ReadFile(file)
		require.NoError(t, err)
		if at := int64(bytes.Index(data, entryAt(index, 12).Data)); at >= 0 {
			require.NoError(t, disk.Flip(file, at))
			return file, at - format.RecordHeaderSize
		}
	}
	require.FailNow(t, "no file has the entry")
	return "", 0
}

func TestDamagedEntriesAreNamedAndTheRestStayReadable(t *testing.T) {
	disk := simdisk.New()
	store := openSim(t, disk, lowtide.Options{SegmentSize: smallSegment})
	defer store.Close()
	appendEach(t, store, 1, 20, smallSegment/8)
	file, offset := damageEntry(t, disk, 3)
	damageEntry(t, disk, 4)
	damageEntry(t, disk, 15)

	var damage *lowtide.CorruptError
	require.ErrorAs(t, store.Verify(t.Context()), &damage)
	require.Equal(t, []any{file, offset, uint64(3), uint64(4)}, []any{damage.File, damage.Offset, damage.FirstIndex, damage.LastIndex})

	before := store.Stats().CorruptReads
	for index := uint64(1); index <= 20; index++ {
		var got raft.Log
		if err := store.GetLog(index, &got); index == 3 || index == 4 || index == 15 {
			require.ErrorContains(t, err, fmt.Sprintf("(entries %d-%d)", index, index))
			require.Zero(t, got)
		} else {
			require.NoError(t, err)
		}
	}
	require.Equal(t, before+3, store.Stats().CorruptReads)

	// Damage stops no write, and goes with its segment.
	require.NoError(t, errors.Join(store.StoreLog(entryAt(21, 10)), store.DeleteRange(1, 20), store.Purge(t.Context())))
	require.NoError(t, store.Verify(t.Context()))
}

func TestVerifyReadsMoreThanTheLiveEntries(t *testing.T) {
	for name, harm := range map[string]func(*testing.T, *simdisk.Disk){
		"a deleted entry that a replay would meet": func(t *testing.T, disk *simdisk.Disk) { damageEntry(t, disk, 1) },
		"the stable keys":                          func(t *testing.T, disk *simdisk.Disk) { require.NoError(t, disk.Truncate(simPath+"/keys", 9)) },
	} {
		t.Run(name, func(t *testing.T) {
			disk := simdisk.New()
			store := openSim(t, disk, lowtide.Options{})
			defer store.Close()
			appendEach(t, store, 1, 3, 100)
			require.NoError(t, store.DeleteRange(1, 1))
			harm(t, disk)
			requireEntries(t, store.Store, 2, 3, 100)
			require.ErrorIs(t, store.Verify(t.Context()), lowtide.ErrCorrupt)
		})
	}
}

func TestVerifyEndsWithItsContext(t *testing.T) {
	disk := simdisk.New()
	store := openSim(t, disk, lowtide.Options{SegmentSize: smallSegment})
	appendEach(t, store, 1, 20, smallSegment/2)
	require.NoError(t, store.Close())
	store = openSim(t, disk, lowtide.Options{}) // so that each segment's first read maps its files
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ops := 0
	disk.SetHook(func(simdisk.Op) simdisk.Fault {
		ops++
		cancel()
		return simdisk.Fault{}
	})
	require.ErrorIs(t, store.Verify(ctx), context.Canceled)
	require.Equal(t, 2, ops, "it maps the first segment and its index file, and goes no further")
}

func TestDiskBytesIsTheSizeOfTheFiles(t *testing.T) {
	disk, opts := simdisk.New(), lowtide.Options{SegmentSize: smallSegment}
	store := openSim(t, disk, opts)
	after := func(step string, errs ...error) {
		t.Helper()
		require.NoError(t, errors.Join(errs...), step)
		var size int64
		for _, file := range disk.Files(simPath) {
			info, err := disk.Stat(file)
			require.NoError(t, err)
			size += info.Size
		}
		require.Equal(t, size, store.Stats().DiskBytes, step)
	}
	after("Open")
	appendEach(t, store, 1, 100, 4000)
	after("appends")
	store.Chores()
	after("a spare and the index files")
	after("a large value", store.Set([]byte("key"), make([]byte, 20_000)))
	after("a large entry", store.StoreLog(entryAt(101, 3*smallSegment)))
	after("a compaction", store.DeleteRange(1, 70))
	after("a pass", store.Tick())
	crashed := disk.Crash()
	after("Close", store.Close())
	store = openSim(t, disk, lowtide.Options{ReadOnly: true})
	after("a read-only Open")
	store = openSim(t, disk, opts)
	after("a writable Open")
	after("a wipe", store.DeleteRange(0, 101), store.Purge(t.Context()))
	disk, store = crashed, openSim(t, crashed, opts)
	after("a crash")
}

func TestStatsDescribeTheLogWithoutIO(t *testing.T) {
	disk := simdisk.New()
	store := openSim(t, disk, lowtide.Options{SegmentSize: smallSegment})
	appendEach(t, store, 11, 110, 4000)
	require.NoError(t, errors.Join(store.DeleteRange(11, 50), store.DeleteRange(60, 69), store.GetLog(51, new(raft.Log))))

	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		t.Errorf("Stats did %+v", op)
		return simdisk.Fault{}
	})
	stats := store.Stats()
	disk.SetHook(nil)
	require.Equal(t, []uint64{51, 110, 50}, []uint64{stats.FirstIndex, stats.LastIndex, stats.Entries})
	require.Equal(t, []uint64{51, 51}, []uint64{stats.RequestedMark, stats.EffectiveMark})
	require.Equal(t, []uint64{102, 102}, []uint64{stats.Commits, stats.Flushes})
	require.Equal(t, 7, stats.Segments)
	require.EqualValues(t, 7*smallSegment, stats.MappedBytes)
	require.InEpsilon(t, 50*4000, stats.LiveBytes, 0.1)
	require.InEpsilon(t, 50*4000, stats.ReclaimableBytes, 0.1)
	require.InEpsilon(t, 100*4000, stats.WrittenBytes, 0.1)

	encoded, err := json.Marshal(stats)
	require.NoError(t, err)
	require.Contains(t, string(encoded), `"first_index":51,"last_index":110,"entries":50`)
	var decoded lowtide.Stats
	require.NoError(t, json.Unmarshal(encoded, &decoded))
	require.Equal(t, stats, decoded)
}

func TestFailureIsReportedOnceAndStatsGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, failures := simdisk.New(), make(chan error, 10)
		var store *storetest.Store
		store = openIn(t, simPath, lowtide.Options{OnFailure: func(err error) {
			failures <- errors.Join(err, store.Close()) // it holds no lock
		}}, storetest.Env{FS: disk})
		appendEach(t, store, 1, 3, 10)
		require.NoError(t, store.Err())

		proceed := make(chan struct{})
		disk.SetHook(func(op simdisk.Op) simdisk.Fault {
			if op.Kind != simdisk.Sync {
				return simdisk.Fault{}
			}
			<-proceed
			return simdisk.Fault{Err: simdisk.ErrIO}
		})
		results := make(chan error)
		go func() { results <- store.StoreLog(entryAt(4, 10)) }()
		go func() { results <- store.StoreLog(entryAt(5, 10)) }()
		go func() { results <- store.SetUint64([]byte("CurrentTerm"), 2) }()
		synctest.Wait()
		close(proceed)
		for range 3 {
			require.ErrorIs(t, <-results, lowtide.ErrFailed)
		}
		synctest.Wait()

		require.Len(t, failures, 1)
		require.EqualError(t, <-failures, store.Err().Error())
		require.ErrorIs(t, store.Err(), simdisk.ErrIO)
		require.Equal(t, store.Err().Error(), store.Stats().Failure)
		require.EqualValues(t, 3, store.Stats().LastIndex)
		require.Zero(t, disk.Handles())
	})
}

// historyOf gives each item as index/term/voters.
func historyOf(t *testing.T, store *lowtide.Store) (items []string) {
	t.Helper()
	history, err := store.ConfigurationHistory()
	require.NoError(t, err)
	for _, item := range history {
		text := fmt.Sprintf("%d/%d/", item.Index, item.Term)
		for _, server := range item.Servers {
			text += string(server.ID)
		}
		items = append(items, text)
	}
	return items
}

func TestConfigurationHistoryRules(t *testing.T) {
	const all = "2/1/a 5/1/ab 8/1/abc"
	type step = func(*storetest.Store) error
	deleting := func(from, to uint64) step { return func(s *storetest.Store) error { return s.DeleteRange(from, to) } }
	storing := func(entries ...*raft.Log) step { return func(s *storetest.Store) error { return s.StoreLogs(entries) } }
	for _, c := range []struct {
		name  string
		steps []step
		want  string
	}{
		{"it is oldest first", nil, all},
		{"a compaction keeps it", []step{deleting(1, 8)}, all},
		{"a wipe keeps it", []step{deleting(0, math.MaxUint64)}, all},
		{"a truncation drops its items", []step{deleting(5, 10)}, "2/1/a"},
		{"a middle delete drops its items", []step{deleting(4, 6)}, "2/1/a 8/1/abc"},
		{"an overwrite drops one item", []step{storing(entryAt(5, 1))}, "2/1/a 8/1/abc"},
		{"an overwrite replaces one item", []step{storing(membershipAt(5, 2, "z"))}, "2/1/a 5/2/z 8/1/abc"},
		{"the last of a batch wins", []step{storing(membershipAt(11, 2, "y"), membershipAt(11, 2, "z"))}, all + " 11/2/z"},
		{"a log that goes on after a wipe adds to it", []step{deleting(1, 10), storing(membershipAt(20, 2, "z"))}, all + " 20/2/z"},
		{"a log that starts lower drops later items", []step{deleting(1, 10), storing(entryAt(4, 1))}, "2/1/a"},
		{"an entry that does not decode is left out", []step{storing(&raft.Log{Index: 11, Type: raft.LogConfiguration, Data: []byte{0xc1}})}, all},
		{"another type of entry is left out", []step{storing(&raft.Log{Index: 11, Data: membershipAt(11, 1, "z").Data})}, all},
	} {
		t.Run(c.name, func(t *testing.T) {
			disk := simdisk.New()
			store := openSim(t, disk, lowtide.Options{})
			entries := entriesAt(1, 10, 10)
			entries[1], entries[4], entries[7] = membershipAt(2, 1, "a"), membershipAt(5, 1, "a", "b"), membershipAt(8, 1, "a", "b", "c")
			require.NoError(t, store.StoreLogs(entries))
			for _, step := range c.steps {
				require.NoError(t, step(store))
			}
			require.Equal(t, strings.Fields(c.want), historyOf(t, store.Store))

			replayed := disk.PowerCut(1)
			require.NoError(t, errors.Join(store.StoreLog(entryAt(100, smallSegment)), store.Purge(t.Context())))
			rolled := disk.PowerCut(1)
			require.NoError(t, store.Close())
			for _, disk := range []*simdisk.Disk{replayed, rolled, disk} {
				require.Equal(t, strings.Fields(c.want), historyOf(t, openSim(t, disk, lowtide.Options{}).Store))
			}
		})
	}
}

func TestConfigurationHistoryEvictsItsOldest(t *testing.T) {
	disk := simdisk.New()
	store := openSim(t, disk, lowtide.Options{})
	const count = 200
	voter := strings.Repeat("v", 150)
	for index := uint64(1); index <= count; index++ {
		require.NoError(t, store.StoreLog(membershipAt(index, 1, voter)))
	}
	items := historyOf(t, store.Store)
	require.InDelta(t, count/2, len(items), count/4)
	for i, item := range items {
		require.Equal(t, fmt.Sprintf("%d/1/%s", count-len(items)+i+1, voter), item)
	}
	require.NoError(t, store.Close())
	require.Equal(t, items, historyOf(t, openSim(t, disk, lowtide.Options{}).Store))
}

// closesWhenAsked is a context that closes a store at one of the calls of Err.
type closesWhenAsked struct {
	context.Context
	store *lowtide.Store
	calls int // that come before that one
}

func (c *closesWhenAsked) Err() error {
	if c.calls--; c.calls < 0 {
		return c.store.Close()
	}
	return nil
}

func TestAReadThatCloseOvertakesGivesErrClosed(t *testing.T) {
	path := t.TempDir()
	for calls := 0; ; calls++ {
		store, err := lowtide.Open(path, lowtide.Options{})
		require.NoError(t, err)
		require.NoError(t, store.Set([]byte("in the values file"), make([]byte, 20<<10)))
		require.NoError(t, store.Set([]byte("in the keys file"), nil))
		err = store.Verify(&closesWhenAsked{t.Context(), store, calls})
		require.NoError(t, store.Close())
		if err == nil {
			if runtime.GOOS != "windows" { // which opens files by path, so that the read can still finish
				require.Positive(t, calls, "Close came before the small files were read")
			}
			return
		}
		require.ErrorIs(t, err, lowtide.ErrClosed)
	}
}
