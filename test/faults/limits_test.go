package faults

import (
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

func TestInputPastALimitIsRefusedAtOnce(t *testing.T) {
	if _, ok := inChild(); !ok {
		output, err := child(t, "limits").CombinedOutput()
		adoptVerdict(t, output, err)
		return
	}
	// Every input is a view of this. In a new process nothing touches it, so it
	// takes only address space, and little enough for 32 bits.
	half := make([]byte, 512<<20+1)
	batch := func(count uint64, size int) (entries []*raft.Log) {
		for n := range count {
			entries = append(entries, &raft.Log{Index: 4 + n, Data: half[:size]})
		}
		return entries
	}
	oversized := &raft.Log{Index: 5, Data: half, Extensions: half[1:]}

	disk := simdisk.New()
	store := open(t, disk, small)
	want := storeInBatches(t, store, 3, span(1, 3, 1, 10))
	for name, call := range map[string]func() error{
		"an entry one byte over 1 GiB": func() error { return store.StoreLog(oversized) },
		"that entry after a good one":  func() error { return store.StoreLogs([]*raft.Log{entry(4, 1, 10), oversized}) },
		"a batch over 2 GiB":           func() error { return store.StoreLogs(batch(4, 512<<20)) },
		"a batch that wraps 32 bits":   func() error { return store.StoreLogs(batch(4096, 1<<20)) },
		"a key over 32 KiB":            func() error { return store.Set(half[:32<<10+1], nil) },
		"that key for a number":        func() error { return store.SetUint64(half[:32<<10+1], 1) },
		"a value over 16 MiB":          func() error { return store.Set([]byte("key"), half[:16<<20+1]) },
		"that value for raft's key":    func() error { return store.Set(termKey, half[:16<<20+1]) },
	} {
		ops := record(disk, func() { require.ErrorIs(t, call(), lowtide.ErrTooLarge, name) })
		require.Empty(t, ops, name)
	}
	require.NoError(t, store.Err())
	keys, err := store.Keys()
	require.NoError(t, err)
	require.Empty(t, keys)
	requireLog(t, store, want)
}

func TestNilEntryIsRefusedWithItsBatch(t *testing.T) {
	store := open(t, simdisk.New(), small)
	require.ErrorContains(t, store.StoreLogs([]*raft.Log{entry(1, 1, 10), nil}), "nil")
	require.ErrorContains(t, store.StoreLog(nil), "nil")
	require.Error(t, store.GetLog(1, nil))
	requireLog(t, store, nil)
}

func TestKeyAndValueAtTheirLimitsAreStored(t *testing.T) {
	if effort(1, 0) == 0 {
		t.Skip("it holds several copies of 16 MiB")
	}
	key, value := entry(1, 1, 32<<10).Data, entry(2, 1, 16<<20).Data
	disk := simdisk.New()
	require.NoError(t, open(t, disk, small).Set(key, value))
	got, err := open(t, disk.PowerCutKeeping(keepNone), readOnly).Get(key)
	require.NoError(t, err)
	require.True(t, string(got) == string(value), "the value differs")
}

func TestBatchLargerThanASegmentIsWrittenInBoundedPieces(t *testing.T) {
	disk := simdisk.New()
	store := open(t, disk, small)
	want := span(1, 3, 1, 3<<20)
	for _, op := range record(disk, func() { require.NoError(t, store.StoreLogs(want)) }) {
		if op.Kind == simdisk.Write {
			require.LessOrEqual(t, op.Length, int64(4<<20))
		}
	}
	requireLog(t, open(t, disk.PowerCutKeeping(keepNone), small), want)
}
