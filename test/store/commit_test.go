package store

import (
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

func isCommitFlush(op simdisk.Op) bool { return op.Why == format.FlushCommit }

// durableLastIndex is the last index after a power cut that spares nothing.
func durableLastIndex(t *testing.T, disk *simdisk.Disk) uint64 {
	t.Helper()
	return openSim(t, disk.PowerCutKeeping(func(int) bool { return false }), lowtide.Options{}).Stats().LastIndex
}

func TestACommitIsOneWriteAndAtMostOneFlush(t *testing.T) {
	for policy, want := range map[lowtide.SyncPolicy][]simdisk.Kind{
		lowtide.SyncAlways: {simdisk.Write, simdisk.Sync}, lowtide.SyncPeriodic: {simdisk.Write}, lowtide.SyncNever: {simdisk.Write},
	} {
		disk := simdisk.New()
		store := openSim(t, disk, lowtide.Options{Sync: policy})
		appendEach(t, store, 1, 1, 10)
		var ops []simdisk.Kind
		disk.SetHook(func(op simdisk.Op) simdisk.Fault {
			ops = append(ops, op.Kind)
			return simdisk.Fault{}
		})
		for step, call := range []func() error{
			func() error { return store.StoreLog(entryAt(2, 10)) },
			func() error { return store.StoreLogs(entriesAt(3, 66, 256)) },
			func() error { return store.StoreLog(membershipAt(67, 1, "a")) },
			func() error { return errors.Join(store.StageCommitIndex(60), store.StoreLog(entryAt(68, 10))) },
			func() error { return store.StoreLogs(entriesAt(65, 70, 10)) },
			func() error { return store.DeleteRange(1, 30) },
			func() error { return store.DeleteRange(60, 70) },
			func() error { return store.DeleteRange(0, 100) },
		} {
			ops = nil
			require.NoError(t, call())
			require.Equal(t, want, ops, "step %d under policy %d", step, policy)
		}
	}
}

func TestCommitsThatArriveDuringAFlushShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const writers = 16
		disk := simdisk.New()
		store := openSim(t, disk, lowtide.Options{})
		appendEach(t, store, 1, 1, 10)
		before := store.Stats().Flushes
		_, release := stall(t, disk, isCommitFlush)
		results := make(chan error, writers)
		for _, entry := range entriesAt(2, writers+1, 10) {
			go func() { results <- store.StoreLog(entry) }()
			synctest.Wait()
		}
		require.Empty(t, results, "nothing is acknowledged before its flush")

		release()
		for range writers {
			require.NoError(t, <-results)
		}
		require.Equal(t, before+2, store.Stats().Flushes)
		require.EqualValues(t, writers+1, durableLastIndex(t, disk))
	})
}

func TestReadsAndStableKeysDoNotWaitForTheLog(t *testing.T) {
	for name, c := range map[string]struct {
		size  int
		match func(simdisk.Op) bool
	}{
		"during a flush": {10, isCommitFlush},
		"during a write": {10, func(op simdisk.Op) bool { return op.Kind == simdisk.Write && op.Offset%simdisk.BlockSize != 0 }},
		"during a roll":  {smallSegment, func(op simdisk.Op) bool { return op.Why == format.FlushFirstWrite }},
	} {
		t.Run(name, func(t *testing.T) {
			disk := simdisk.New()
			store := openSim(t, disk, lowtide.Options{})
			appendEach(t, store, 1, 3, 10)
			reached, release := stall(t, disk, c.match)
			result := make(chan error, 1)
			go func() { result <- store.StoreLog(entryAt(4, c.size)) }()
			<-reached

			requireEntries(t, store.Store, 1, 3, 10)
			require.ErrorIs(t, store.GetLog(4, new(raft.Log)), raft.ErrLogNotFound, "it is not durable yet")
			require.NoError(t, store.Verify(t.Context()))
			for _, key := range []string{"CurrentTerm", "another key"} {
				require.NoError(t, store.SetUint64([]byte(key), 7))
				value, err := store.GetUint64([]byte(key))
				require.NoError(t, err)
				require.EqualValues(t, 7, value)
			}
			release()
			require.NoError(t, <-result)
		})
	}
}

func TestGetLogAllocatesOnce(t *testing.T) {
	path := storePath(t)
	store := openStore(t, path, lowtide.Options{SegmentSize: smallSegment})
	for _, entry := range entriesAt(1, 10, smallSegment/4) {
		entry.Extensions, entry.AppendedAt = []byte("extension"), time.Now()
		require.NoError(t, store.StoreLog(entry))
	}
	allocations := func(index uint64) float64 {
		var entry raft.Log
		return testing.AllocsPerRun(200, func() { _ = store.GetLog(index, &entry) })
	}
	require.EqualValues(t, 1, allocations(10), "with its slot on the heap")
	require.NoError(t, store.Close())
	store = openStore(t, path, lowtide.Options{})
	require.EqualValues(t, 1, allocations(1), "with its slot in a file")
	require.Zero(t, allocations(11), "not found")
}

func TestSyncPeriodicFlushesOnceWithinItsInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const interval = 50 * time.Millisecond
		disk := simdisk.New()
		store := openIn(t, simPath, lowtide.Options{Sync: lowtide.SyncPeriodic, SyncInterval: interval}, storetest.Env{FS: disk})
		appendEach(t, store, 1, 1, 10)
		time.Sleep(time.Second)
		for last := uint64(1); last < 20; last += 5 {
			before := store.Stats().Flushes
			for index := last + 1; index <= last+5; index++ { // later writes do not put it off
				require.EqualValues(t, last, durableLastIndex(t, disk))
				appendEach(t, store, index, index, 10)
				time.Sleep(interval / 5)
			}
			synctest.Wait()
			require.EqualValues(t, last+5, durableLastIndex(t, disk))
			time.Sleep(10 * interval)
			require.Equal(t, before+1, store.Stats().Flushes)
		}

		disk.SetHook(func(op simdisk.Op) simdisk.Fault {
			if isCommitFlush(op) {
				return simdisk.Fault{Err: simdisk.ErrIO}
			}
			return simdisk.Fault{}
		})
		appendEach(t, store, 22, 22, 10)
		time.Sleep(2 * interval)
		require.ErrorIs(t, store.StoreLog(entryAt(23, 10)), lowtide.ErrFailed)
		require.ErrorIs(t, store.Close(), lowtide.ErrFailed, "a write that returned nil is not on the disk")
	})
}

func TestSyncAndCloseFlushUnderSyncNever(t *testing.T) {
	disk := simdisk.New()
	store := openSim(t, disk, lowtide.Options{Sync: lowtide.SyncNever})
	appendEach(t, store, 1, 3, 10)
	require.EqualValues(t, 1, durableLastIndex(t, disk), "only the write that starts a segment is flushed")
	require.NoError(t, store.Sync())
	require.EqualValues(t, 3, durableLastIndex(t, disk))
	appendEach(t, store, 4, 5, 10)
	require.NoError(t, store.Close())
	require.EqualValues(t, 5, durableLastIndex(t, disk))
}

const crowdEntrySize = 3000

// crowd calls all of a store's methods at once until it is closed.
type crowd struct {
	store    *storetest.Store
	next     atomic.Uint64
	deleted  atomic.Uint64 // no deletion has gone past this
	appended sync.Map      // the indexes that were acknowledged
	enough   chan struct{}
	running  sync.WaitGroup
}

func (c *crowd) start(t *testing.T, appends uint64) {
	appendOne := func() error {
		index := c.next.Add(1)
		err := c.store.StoreLog(entryAt(index, crowdEntrySize))
		if err == nil {
			c.appended.Store(index, true)
		}
		if index == appends {
			close(c.enough)
		}
		return err
	}
	read := func() error {
		index := max(c.next.Load(), 10) - 9
		_, acknowledged := c.appended.Load(index)
		var got raft.Log
		switch err := c.store.GetLog(index, &got); {
		case errors.Is(err, raft.ErrLogNotFound) && (!acknowledged || index <= c.deleted.Load()):
		case err != nil:
			return err
		case !reflect.DeepEqual(&got, entryAt(index, crowdEntrySize)):
			return fmt.Errorf("entry %d is wrong", index)
		}
		return nil
	}
	compact := func() error {
		c.deleted.Store(max(c.next.Load(), 30) - 30)
		return c.store.DeleteRange(0, c.deleted.Load())
	}
	for _, call := range []func() error{
		appendOne, appendOne, appendOne, read, read, compact, c.store.Sync,
		func() error { return c.store.Purge(t.Context()) },
		func() error { return c.store.Verify(t.Context()) },
		func() error { return c.store.SetUint64([]byte("CurrentTerm"), c.store.Stats().LastIndex) },
	} {
		c.running.Go(func() {
			var err error
			for ; err == nil; err = call() {
				time.Sleep(50 * time.Microsecond) // so that no caller starves the rest
			}
			if !errors.Is(err, lowtide.ErrClosed) {
				t.Error(err)
			}
		})
	}
}

func TestCloseAmidEveryKindOfCallKeepsWhatWasAcknowledged(t *testing.T) {
	for round, appends := range []uint64{1, 5, 20, 25, 45, 70, 300, 300, 300} {
		disk := simdisk.New()
		disk.SetStrict(true)
		opts := lowtide.Options{
			SegmentSize: smallSegment, Sync: lowtide.SyncPolicy(round % 3), SyncInterval: time.Millisecond,
			Retention: lowtide.Retention{Erase: round%2 == 1},
		}
		c := &crowd{store: openIn(t, simPath, opts, storetest.Env{FS: disk}), enough: make(chan struct{})}
		c.start(t, appends)
		select {
		case <-c.enough:
		case <-time.After(time.Minute):
			t.Error("the appenders have stopped")
		}
		require.NoError(t, c.store.Close())
		cut := disk.PowerCut(uint64(round))
		c.running.Wait()
		require.Zero(t, disk.Handles())

		store := openSim(t, cut, opts)
		for index := c.deleted.Load() + 1; index <= c.next.Load(); index++ {
			_, acknowledged := c.appended.Load(index)
			err := store.Inside.Read(index, new(raft.Log)) // GetLog hides what lies below an append that Close refused
			require.Equal(t, acknowledged, err == nil, "entry %d: %v", index, err)
		}
	}
}
