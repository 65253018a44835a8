package faults

import (
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// smallDisk is the size of the file systems that the tests fill.
const smallDisk = 2 << 20

// fullDisk is a file system that the store shares with a greedy neighbour.
type fullDisk struct {
	open func() *storetest.Store
	// fill makes the neighbour take all the free space, and empty return it.
	fill, empty func()
}

// appendUntilFull returns log with the entries that found room.
func appendUntilFull(t *testing.T, store *storetest.Store, log []*raft.Log) []*raft.Log {
	t.Helper()
	next := uint64(1)
	if len(log) > 0 {
		next = log[len(log)-1].Index + 1
	}
	const perBatch, size = 20, 200
	for range smallDisk / (perBatch * size) {
		batch := span(next, next+perBatch-1, 1, size)
		if err := store.StoreLogs(batch); err != nil {
			require.ErrorIs(t, err, lowtide.ErrNoSpace)
			require.NoError(t, store.Err())
			require.True(t, store.Stats().NoSpace)
			return log
		}
		log, next = append(log, batch...), next+perBatch
	}
	require.FailNow(t, "the disk never fills")
	return nil
}

// run does all that raft needs of a store whose disk is full.
func (d fullDisk) run(t *testing.T) {
	store := d.open()
	log := appendUntilFull(t, store, nil)
	require.Greater(t, len(log), 4000)
	d.fill()
	require.NoError(t, store.Close())

	d.fill()
	store = d.open()
	requireLog(t, store, log)
	require.ErrorIs(t, store.Set([]byte("large"), make([]byte, 1<<20)), lowtide.ErrNoSpace)

	// These are enough to fill the reserves in turn, three times.
	const rounds = 700
	for round := range uint64(rounds) {
		d.fill()
		require.NoError(t, store.DeleteRange(0, log[0].Index))
		require.NoError(t, store.DeleteRange(log[len(log)-1].Index, 1<<40))
		log = log[1 : len(log)-1]
		if round%100 == 99 {
			require.NoError(t, store.SetUint64(termKey, round+1))
			require.NoError(t, store.SetUint64([]byte("LastVoteTerm"), round+1))
			require.NoError(t, store.Set([]byte("LastVoteCand"), entry(round, 1, 250).Data))
		}
		if round%300 == 299 {
			require.NoError(t, store.Close())
			d.fill()
			store = d.open()
		}
	}
	requireLog(t, store, log)
	term, err := store.GetUint64(termKey)
	require.NoError(t, err)
	require.EqualValues(t, rounds, term)

	// A compaction makes room with no help from the neighbour or from Purge.
	d.fill()
	log = appendUntilFull(t, store, log)
	d.fill()
	require.NoError(t, store.DeleteRange(0, log[len(log)-101].Index))
	log = appendUntilFull(t, store, log[len(log)-100:])
	require.Greater(t, len(log), 2000)

	d.fill()
	require.NoError(t, store.DeleteRange(0, log[len(log)-101].Index))
	require.NoError(t, store.Purge(t.Context()))
	require.Less(t, store.Stats().DiskBytes, int64(smallDisk/4))
	d.fill()
	log = appendUntilFull(t, store, log[len(log)-100:])

	d.empty()
	last := log[len(log)-1].Index
	log = append(log, storeInBatches(t, store, 50, span(last+1, last+1000, 1, 200))...)
	require.False(t, store.Stats().NoSpace)
	require.NoError(t, store.Close())
	requireLog(t, d.open(), log)
}

func TestFullSimulatedDiskFailsOnlyAppends(t *testing.T) {
	eachWriteMode(t, func(t *testing.T, opts lowtide.Options) {
		disk := simdisk.New()
		disk.SetCapacity(smallDisk)
		fullDisk{
			open:  func() *storetest.Store { return open(t, disk, opts) },
			fill:  func() { disk.SetCapacity(disk.Used()) },
			empty: func() { disk.SetCapacity(smallDisk) },
		}.run(t)
	})
}

func TestRecoveryNeedsNoSpace(t *testing.T) {
	disk := simdisk.New()
	disk.SetCapacity(smallDisk)
	log := appendUntilFull(t, open(t, disk, small), nil)
	for seed := range uint64(4) {
		cut := disk.PowerCut(seed)
		cut.SetCapacity(0)
		store := open(t, cut, small)
		requireLog(t, store, log)
		require.NoError(t, store.SetUint64(termKey, 2))
		require.NoError(t, store.DeleteRange(0, 1<<40))
		requireLog(t, store, storeInBatches(t, store, 10, span(1, 500, 2, 200)))
	}
}

func TestStoreThatFindsNoRoomToBeMadeIsMadeLater(t *testing.T) {
	for capacity := int64(0); capacity <= 256<<10; capacity += simdisk.BlockSize {
		disk := simdisk.New()
		disk.SetCapacity(capacity)
		store, err := storetest.Open(simPath, small, simulated(disk))
		if err == nil {
			err = store.StoreLogs(span(1, 1, 1, 10))
			require.NoError(t, store.Err())
			require.NoError(t, store.SetUint64(termKey, 1))
			require.NoError(t, store.Close())
		}
		if err != nil {
			require.ErrorIs(t, err, lowtide.ErrNoSpace)
		}
		disk.SetCapacity(smallDisk)
		store = open(t, disk, small)
		requireLog(t, store, storeInBatches(t, store, 1, span(1, 2, 1, 10)))
	}
}
