package faults

import (
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// exhaust leaves the disk without a descriptor for a while, from the first operation that starts it.
func exhaust(disk *simdisk.Disk, lasting time.Duration, starts func(simdisk.Op) bool) {
	var until time.Time
	disk.SetHook(func(op simdisk.Op) (fault simdisk.Fault) {
		if until.IsZero() && starts(op) {
			until = time.Now().Add(lasting)
		}
		if (op.Kind == simdisk.Open || op.Kind == simdisk.Map) && time.Now().Before(until) {
			fault.Err = syscall.EMFILE
		}
		return fault
	})
}

func TestAReadWaitsForADescriptorButNotForEver(t *testing.T) {
	for lasting, want := range map[time.Duration]error{10 * time.Second: nil, time.Hour: syscall.EMFILE} {
		synctest.Test(t, func(t *testing.T) {
			disk := simdisk.New()
			store := open(t, disk, small)
			storeInBatches(t, store, 1, span(1, 20, 1, 20<<10))
			require.NoError(t, store.Close())

			store = open(t, disk, small)
			exhaust(disk, lasting, func(simdisk.Op) bool { return true })
			require.ErrorIs(t, store.GetLog(1, new(raft.Log)), want)
			disk.SetHook(nil)
			require.NoError(t, store.GetLog(1, new(raft.Log)))
		})
	}
}

func TestLosingADescriptorWhileTheKeysFileGrowsStopsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := simdisk.New()
		store := open(t, disk, small)
		start := time.Now()
		exhaust(disk, 5*time.Second, func(op simdisk.Op) bool { return op.Kind == simdisk.Rename })
		for n := range 3 {
			require.NoError(t, store.Set(fmt.Append(nil, n), make([]byte, 4<<10)))
		}
		require.GreaterOrEqual(t, time.Since(start), 5*time.Second, "the file was replaced")
		require.NoError(t, store.SetUint64(termKey, 2))
	})
}
