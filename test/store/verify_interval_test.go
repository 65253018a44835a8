package store

import (
	"bytes"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// flip damages the entry at index, or mends it again.
func (r *rig) flip(index uint64) {
	for _, name := range r.disk.Files(rigPath) {
		data, err := r.disk.ReadFile(name)
		require.NoError(r.t, err)
		if at := bytes.Index(data, secret(index)); at >= 0 {
			require.NoError(r.t, r.disk.Flip(name, int64(at+100)))
			return
		}
	}
	r.t.Fatalf("no file has entry %d", index)
}

// awaitScan returns when a check has begun to read a segment's frames.
func (r *rig) awaitScan() {
	reached, release := stall(r.t, r.disk, func(op simdisk.Op) bool { return op.Kind == simdisk.Read && strings.HasSuffix(op.Name, ".seg") })
	<-reached
	release()
	synctest.Wait()
}

func TestTheBackgroundCheckReportsDamageThatNobodyReads(t *testing.T) {
	sink := globalSink(t)
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, lowtide.Options{VerifyInterval: time.Minute})
		go r.RunMetrics(t.Context(), time.Second)
		r.add(500)
		idleFor(3 * time.Minute)
		require.InDelta(t, 3, r.Stats().Verifications, 1)
		require.Empty(t, r.Stats().VerifyFailure)
		require.Zero(t, gauge(t, sink, "verifyFailed"))

		r.flip(7)
		idleFor(time.Minute + 2*time.Second)
		require.Contains(t, r.Stats().VerifyFailure, "(entries 7-7)")
		require.Positive(t, r.lines.count("the background check found damage"))
		require.EqualValues(t, 1, gauge(t, sink, "verifyFailed"))
		r.add(10) // the node goes on

		r.flip(7)
		idleFor(time.Minute + 2*time.Second)
		require.Empty(t, r.Stats().VerifyFailure)
		require.Zero(t, gauge(t, sink, "verifyFailed"))
	})
}

func TestThereIsNoBackgroundCheckUnlessItIsAskedFor(t *testing.T) {
	withRig(t, lowtide.Retention{}, func(t *testing.T, r *rig) {
		r.add(100)
		idleFor(time.Hour)
		var calls atomic.Int64
		r.disk.SetHook(func(simdisk.Op) simdisk.Fault { calls.Add(1); return simdisk.Fault{} })
		idleFor(1000 * time.Hour)
		require.Zero(t, calls.Load())
		require.Zero(t, r.Stats().Verifications)
	})
	_, err := lowtide.Open(storePath(t), lowtide.Options{VerifyInterval: -1})
	require.ErrorContains(t, err, "VerifyInterval")
}

func TestTheBackgroundCheckKeepsItsPaceAndTakesCompactionForNoDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, lowtide.Options{VerifyInterval: time.Nanosecond})
		r.add(1024)
		idleFor(time.Second) // each check reads the 1 MiB twice
		require.InDelta(t, 6, r.Stats().Verifications, 2)
		for range 50 {
			r.add(100)
			r.compact(r.last - 500)
			idleFor(11 * time.Millisecond)
		}
		require.Greater(t, r.Stats().Verifications, uint64(9))
		require.Zero(t, r.lines.count("background check"))
	})
}

func TestCloseDoesNotWaitForTheBackgroundCheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, lowtide.Options{VerifyInterval: time.Hour})
		r.add(2000)
		r.awaitScan()
		start, checks := time.Now(), r.Stats().Verifications
		require.NoError(t, r.Close())
		require.Zero(t, time.Since(start))
		require.Equal(t, checks, r.Stats().Verifications)
		require.Zero(t, r.lines.count("background check"))
		require.Zero(t, r.disk.Handles())
	})
}

// An append on a full disk may be waiting for the segment's space.
func TestTheBackgroundCheckLetsGoOfADeadSegment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, lowtide.Options{VerifyInterval: time.Hour})
		require.NoError(t, r.StoreLogs(entriesAt(1, 4, 1<<20)))
		require.NoError(t, r.StoreLogs(entriesAt(5, 5, 300<<10)))
		r.awaitScan()
		start := time.Now()
		require.NoError(t, r.DeleteRange(1, 4))
		require.NoError(t, r.Purge(t.Context()))
		require.Zero(t, time.Since(start))
		idleFor(10 * time.Millisecond) // the pause for that segment would last 250
		require.Less(t, r.disk.Used(), int64(4<<20))
	})
}
