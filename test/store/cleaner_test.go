package store

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

// littered returns a store with 4 MiB of dead entries.
func littered(t *testing.T, cleaner *lowtide.Cleaner, policy lowtide.Retention) *rig {
	r := newRig(t, lowtide.Options{Cleaner: cleaner, Retention: policy})
	r.add(4000)
	r.compact(3990)
	return r
}

func (r *rig) tidy() bool { return r.Stats().DiskBytes < 512<<10 }

func TestSpaceIsFreedInTheWindowUnlessTheDiskIsShort(t *testing.T) {
	// A synctest clock starts at midnight UTC.
	for name, window := range map[string]lowtide.Window{
		"within a day":  {Start: 2 * time.Hour, End: 3 * time.Hour, Location: time.UTC},
		"over midnight": {Start: 23 * time.Hour, End: time.Hour, Location: time.FixedZone("", -3*60*60)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cleaner := lowtide.NewCleaner(lowtide.CleanerOptions{Window: window})
				patient, purged := littered(t, cleaner, lowtide.Retention{}), littered(t, cleaner, lowtide.Retention{})
				short := littered(t, cleaner, lowtide.Retention{MinFreeDisk: 1 << 30})
				idleFor(time.Hour)
				require.False(t, patient.tidy() || purged.tidy() || short.tidy())

				require.NoError(t, purged.Purge(t.Context()))
				require.True(t, purged.tidy())
				short.disk.SetCapacity(64 << 20)
				idleFor(59 * time.Minute)
				require.True(t, short.tidy())
				require.False(t, patient.tidy())

				idleFor(2 * time.Minute)
				require.True(t, patient.tidy())
				patient.startsAt(3991)
			})
		})
	}
}

func TestRemovalsArePacedOverAllTheStores(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pace = 64 << 10
		cleaner := lowtide.NewCleaner(lowtide.CleanerOptions{DeleteBytesPerSecond: pace})
		one, other := littered(t, cleaner, lowtide.Retention{}), littered(t, cleaner, lowtide.Retention{})
		idleFor(time.Minute)
		require.InDelta(t, 60*pace, cleaner.Stats().FreedBytes, 256<<10)
		idleFor(2 * time.Minute)
		require.True(t, one.tidy() && other.tidy())
		require.Equal(t, 2, cleaner.Stats().Stores)
	})
}

func TestAStoreOutlivesItsCleaner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cleaner := lowtide.NewCleaner(lowtide.CleanerOptions{DeleteBytesPerSecond: 1})
		r := littered(t, cleaner, lowtide.Retention{})
		idleFor(time.Minute)
		require.False(t, r.tidy())
		require.NoError(t, cleaner.Close())
		idleFor(time.Minute)
		require.True(t, r.tidy())

		_, err := lowtide.Open(t.TempDir(), lowtide.Options{Cleaner: cleaner})
		require.ErrorContains(t, err, "the Cleaner is closed")
	})
}

func TestOpenRefusesACleanerThatCannotWork(t *testing.T) {
	for reason, cleaner := range map[string]*lowtide.Cleaner{
		"negative":        lowtide.NewCleaner(lowtide.CleanerOptions{Workers: -1}),
		"within 24 hours": lowtide.NewCleaner(lowtide.CleanerOptions{Window: lowtide.Window{Start: 25 * time.Hour}}),
		"from NewCleaner": {},
	} {
		_, err := lowtide.Open(t.TempDir(), lowtide.Options{Cleaner: cleaner})
		require.ErrorContains(t, err, reason)
	}
}

func TestAPacedIdleStoreMovesItsRestOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := littered(t, lowtide.NewCleaner(lowtide.CleanerOptions{DeleteBytesPerSecond: 16 << 10}), lowtide.Retention{})
		before := r.Stats().Commits
		idleFor(time.Hour)
		require.True(t, r.tidy())
		require.LessOrEqual(t, r.Stats().Commits-before, uint64(1))
	})
}
