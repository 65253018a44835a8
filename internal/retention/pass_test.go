package retention

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/testkit/journaltest"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// cleaning returns a Keeper with no floor or ceiling, on the log 6 to 10. Of its
// four segments the first is dead, and the second has only entry 6.
func cleaning(t *testing.T) (*Keeper, *journaltest.Journal) {
	j := journaltest.Open(t, simdisk.New())
	j.Add(1, 10)
	j.Delete(1, 5)
	c := New(around(j, j.Config.Logger), nil, newPool(1, math.MaxInt64))
	require.NoError(t, c.SetPolicy(Policy{CheckInterval: time.Hour}))
	return c, j
}

func TestABusyStoreOnlyRecyclesAndPurgeMovesToo(t *testing.T) {
	c, j := cleaning(t)
	written := j.Counters().WrittenBytes
	require.NoError(t, c.Tick())
	require.Equal(t, 3, j.Space().Segments)
	require.Positive(t, j.Space().Spare)
	require.Equal(t, written, j.Counters().WrittenBytes)

	require.NoError(t, c.Purge(t.Context()))
	require.Zero(t, j.Space().Reclaimable())
	after := j.AfterPowerCut()
	for index := uint64(6); index <= 10; index++ {
		var entry raft.Log
		require.NoError(t, after.Read(index, &entry))
		require.Equal(t, journaltest.Batch(index, 1).Entries[0], &entry)
	}
}

func TestOutsideTheWindowOnlyAFullDiskIsCleaned(t *testing.T) {
	c, j := cleaning(t)
	closed := Permit{Periodic: true}
	require.Equal(t, result{}, c.pooledPass(closed))
	require.True(t, j.Head().HasDead())
	c.Appended(simdisk.ErrFull)
	c.pooledPass(closed)
	require.False(t, j.Head().HasDead())
}

func TestAFailureToMoveTheMarkEndsThePassAndIsReported(t *testing.T) {
	c, j := cleaning(t)
	c.snapshots.listed = []logstate.Snapshot{{Index: 8, Term: 2}} // which calls for a barrier
	j.Disk.SetHook(func(simdisk.Op) simdisk.Fault { return simdisk.Fault{Err: errors.New("no way")} })
	require.True(t, c.pooledPass(unlimited).Failed)
	j.Disk.SetHook(nil)
	require.EqualValues(t, 1, c.Status().Passes)
	require.Contains(t, c.Status().PassFailure, "no way")
	require.True(t, j.Head().HasDead())
}

func TestAChoreRestsBetweenItsStepsOnABusyStore(t *testing.T) {
	for name, c := range map[string]struct {
		appends         uint64
		sinceStep, idle time.Duration
		want            bool
	}{
		"no append met the last step": {0, 0, 0, true},
		"a few appends":               {restAppends - 1, time.Second, time.Millisecond, false},
		"enough appends":              {restAppends, 0, 0, true},
		"the appends have stopped":    {1, restIdle, restIdle, true},
		"a trickle of appends":        {20, restLimit, 0, true},
	} {
		require.Equal(t, c.want, rested(c.appends, c.sinceStep, c.idle), name)
	}
}
