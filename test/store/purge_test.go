package store

import (
	"errors"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

func TestMinEntriesKeepsWhatRaftGaveUp(t *testing.T) {
	withRig(t, lowtide.Retention{MinEntries: 300}, func(t *testing.T, r *rig) {
		r.add(1000)
		r.compact(900)
		r.startsAt(701)
		stats := r.Stats()
		require.Equal(t, [2]uint64{901, 701}, [2]uint64{stats.RequestedMark, stats.EffectiveMark})
		require.Equal(t, "MinEntries", stats.KeptBy)

		// The request outlives a crash, and is met with no further DeleteRange.
		r.cutPower()
		r.add(500)
		idleFor(time.Minute)
		r.startsAt(901)
		require.Empty(t, r.Stats().KeptBy)
	})
}

func TestAgesFollowTheStoresClockAlone(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for name, skew := range map[string]time.Duration{"steady": 0, "stepped back": -5 * year} {
		t.Run(name, func(t *testing.T) {
			// The rig's entries claim to be from ten years ahead.
			withRig(t, lowtide.Retention{MinAge: time.Hour}, func(_ *testing.T, r *rig) {
				r.add(100)
				idleFor(30 * time.Minute)
				r.add(100)
				r.compact(190)
				r.skew = skew
				r.cutPower()

				idleFor(29 * time.Minute)
				r.startsAt(2)
				idleFor(2 * time.Minute)
				r.startsAt(101)
				idleFor(30 * time.Minute)
				r.startsAt(191)
			})
		})
	}
}

func TestKeepForSnapshotsDistrustsAShortList(t *testing.T) {
	withRig(t, lowtide.Retention{KeepForSnapshots: true}, func(t *testing.T, r *rig) {
		r.add(100)
		require.NoError(t, r.DeleteRange(1, 5))
		r.startsAt(2) // no list yet
		r.compact(10)
		r.compact(20)
		r.startsAt(10)

		r.shelf.misbehave(1, nil)
		r.compact(30)
		r.compact(40)
		r.startsAt(10)

		r.shelf.misbehave(0, errors.New("no"))
		r.compact(50)
		r.startsAt(10)

		r.shelf.misbehave(0, nil)
		idleFor(time.Minute)
		r.startsAt(40)
		calls := r.shelf.calls.Load()
		idleFor(time.Hour)
		require.Equal(t, calls, r.shelf.calls.Load(), "List ran on the timer")
	})
}

func TestNoFloorKeepsEntriesThatMayBeUncommitted(t *testing.T) {
	for name, install := range map[string]func(*rig){
		"a snapshot past the log":    func(r *rig) { r.shelf.add(500, 2); require.NoError(r.t, r.DeleteRange(1, 50)) },
		"a snapshot of another term": func(r *rig) { r.shelf.add(90, 2); require.NoError(r.t, r.DeleteRange(1, 50)) },
		"a crash before the delete":  func(r *rig) { r.shelf.add(500, 2); r.cutPower() },
		"an append that opens a gap": func(r *rig) { require.NoError(r.t, r.StoreLog(&raft.Log{Index: 501, Term: 2})) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, lowtide.Retention{MinAge: time.Hour}, func(t *testing.T, r *rig) {
				r.add(100)
				require.NoError(t, r.Hold("feed", 10))
				r.compact(50)
				r.startsAt(2)

				install(r)
				for range 2 {
					require.EqualValues(t, 51, r.Stats().FirstIndex)
					require.Equal(t, []lowtide.Hold{{Name: "feed", Index: 10, Lost: true}}, r.Holds())
					r.cutPower()
				}
			})
		})
	}
}

func TestAnEntryStoredBelowTheMarkIsNotRaftsToForget(t *testing.T) {
	withRig(t, lowtide.Retention{MinAge: time.Hour}, func(t *testing.T, r *rig) {
		r.add(100)
		r.compact(80)
		require.NoError(t, r.DeleteRange(60, 100))
		r.last = 59
		r.add(41)
		idleFor(2 * time.Hour)
		r.startsAt(60)
	})
}

func TestCeilingsTakeBackFloorsAndNoMore(t *testing.T) {
	withRig(t, lowtide.Retention{MinAge: time.Hour, MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		r.add(3000)
		r.compact(2900)
		idleFor(time.Minute)
		stats := r.Stats()
		require.LessOrEqual(t, stats.DiskBytes, int64(1<<20))
		require.Greater(t, stats.Entries, uint64(500))
		require.Empty(t, stats.CeilingUnmet)

		// Passes run beside the appends, so the files may cross the ceiling more than
		// once, with a warning each time, until the entries alone exceed it.
		before := r.lines.count("ceiling cannot be met")
		r.add(1000)
		idleFor(time.Minute)
		warned := r.lines.count("ceiling cannot be met")
		require.Greater(t, warned, before)

		r.add(2000)
		idleFor(10 * time.Minute)
		r.startsAt(2901)
		require.Equal(t, "MaxBytes: no raft is attached to take a snapshot", r.Stats().CeilingUnmet)
		require.Equal(t, warned, r.lines.count("ceiling cannot be met"), "warned again, though nothing changed")
	})
}

func TestAHoldWinsOverAShortDisk(t *testing.T) {
	withRig(t, lowtide.Retention{MinAge: time.Hour, MinFreeDisk: 64 << 20}, func(t *testing.T, r *rig) {
		r.add(1000)
		require.NoError(t, r.Hold("backup", 200))
		r.compact(900)
		r.startsAt(2)

		r.disk.SetCapacity(r.disk.Used())
		idleFor(time.Minute)
		r.startsAt(200)
		require.Equal(t, `hold "backup"`, r.Stats().KeptBy)
		require.Equal(t, `MinFreeDisk: hold "backup" keeps the entries`, r.Stats().CeilingUnmet)

		require.NoError(t, r.Release("backup"))
		idleFor(time.Minute)
		r.startsAt(901)
	})
}

func TestAnIdleStoreReturnsItsSpaceAndThenRests(t *testing.T) {
	withRig(t, lowtide.Retention{}, func(t *testing.T, r *rig) {
		r.add(5000)
		r.compact(4990)
		idleFor(time.Minute)
		r.startsAt(4991)
		stats := r.Stats()
		require.Less(t, stats.DiskBytes, int64(256<<10))
		require.Zero(t, stats.ReclaimableBytes)

		idleFor(time.Hour)
		require.Equal(t, stats.Passes, r.Stats().Passes)
		r.cutPower()
		r.startsAt(4991)
	})
}

func TestEraseLeavesNoByteOfADeletedEntry(t *testing.T) {
	withRig(t, lowtide.Retention{}, func(t *testing.T, r *rig) {
		// Recycled files from before Erase was set count too.
		for range 5 {
			r.add(400)
			r.compact(r.last - 300)
			idleFor(time.Second)
		}
		require.NoError(t, r.DeleteRange(1995, 2000))
		r.last = 1994
		require.True(t, r.onDisk(1700) && r.onDisk(2000))

		require.NoError(t, r.SetRetention(lowtide.Retention{Erase: true}))
		require.NoError(t, r.Tick())
		r.cutPower()
		for index := uint64(1); index <= 2000; index += 3 {
			require.Equal(t, index > 1700 && index <= 1994, r.onDisk(index), "entry %d", index)
		}
		r.startsAt(1701)
	})
}

func TestSetRetentionChangesALiveStore(t *testing.T) {
	withRig(t, lowtide.Retention{MinEntries: 1000}, func(t *testing.T, r *rig) {
		r.add(100)
		r.compact(90)
		require.NoError(t, r.SetRetention(lowtide.Retention{Snapshots: r.shelf, MinEntries: 50, CheckInterval: time.Second}))
		idleFor(time.Second)
		r.startsAt(51)
		require.NoError(t, r.SetRetention(lowtide.Retention{}))
		require.NoError(t, r.Purge(t.Context()))
		r.startsAt(91)
	})
}

func TestRetentionThatCannotWorkIsRefused(t *testing.T) {
	withRig(t, lowtide.Retention{}, func(t *testing.T, r *rig) {
		for reason, policy := range map[string]lowtide.Retention{
			"need Retention.Snapshots": {MinEntries: 1},
			"is above MaxAge":          {Snapshots: r.shelf, MinAge: time.Hour, MaxAge: time.Minute},
			"needs 512 KiB":            {MaxBytes: 1000},
			"negative":                 {CheckInterval: -1},
		} {
			require.ErrorContains(t, r.SetRetention(policy), reason)
			_, err := lowtide.Open(t.TempDir(), lowtide.Options{Retention: policy})
			require.ErrorContains(t, err, reason)
		}
	})
}

func TestHoldsOnlyMoveForwardAndBindWhateverTheOptions(t *testing.T) {
	withRig(t, lowtide.Retention{}, func(t *testing.T, r *rig) {
		r.add(100)
		r.compact(10)
		require.ErrorContains(t, r.Hold("feed", 10), "the log starts at 11")
		require.ErrorContains(t, r.Hold("", 20), "needs a name")
		require.NoError(t, r.Hold("feed", 20))
		require.NoError(t, r.Hold("feed", 30))
		require.NoError(t, r.Hold("audit", 40))
		require.ErrorContains(t, r.Hold("feed", 29), "cannot move back")

		r.opts.Retention = lowtide.Retention{}
		r.cutPower()
		require.Equal(t, []lowtide.Hold{{Name: "audit", Index: 40}, {Name: "feed", Index: 30}}, r.Holds())
		require.ErrorContains(t, r.Hold("feed", 31), "need Retention.Snapshots")
		r.compact(90)
		r.cutPower()
		r.startsAt(30)
		require.Equal(t, `hold "feed"`, r.Stats().KeptBy)

		require.NoError(t, r.Release("feed"))
		require.NoError(t, r.Release("never placed"))
		idleFor(time.Minute)
		r.startsAt(40)
	})
}

func TestAWipeLosesTheHoldsThatItOverruns(t *testing.T) {
	withRig(t, lowtide.Retention{MinAge: time.Hour}, func(t *testing.T, r *rig) {
		r.add(100)
		require.NoError(t, r.Hold("behind", 100))
		require.NoError(t, r.Hold("level", 101))
		require.NoError(t, r.DeleteRange(1, 100))
		r.cutPower()
		require.Equal(t, []lowtide.Hold{{Name: "behind", Index: 100, Lost: true}, {Name: "level", Index: 101}}, r.Holds())

		r.last = 199
		r.add(10)
		require.NoError(t, r.Hold("behind", 205))
		require.Equal(t, []lowtide.Hold{{Name: "behind", Index: 205}, {Name: "level", Index: 101, Lost: true}}, r.Holds())
	})
}

func TestASlowStoreDoesNotFillWithCheckpoints(t *testing.T) {
	withRig(t, lowtide.Retention{}, func(t *testing.T, r *rig) {
		const entries, size = 1500, 40 << 10
		for index := range uint64(entries) {
			require.NoError(t, r.StoreLog(&raft.Log{Index: index, Data: make([]byte, size)}))
			idleFor(time.Minute)
		}
		stats := r.Stats()
		require.Less(t, stats.DiskBytes, int64(entries*size*3/2))
		require.Less(t, stats.Segments, entries/2)
		require.Less(t, stats.WrittenBytes, uint64(entries*size*5/4), "entries were moved for nothing")
	})
}

func TestAHoldIsLostAsSoonAsTheBarrierPassesIt(t *testing.T) {
	for name, install := range map[string]func(*rig){
		"a listed snapshot": func(r *rig) { r.shelf.add(500, 2); require.NoError(r.t, r.DeleteRange(1, 5)) },
		"a gap":             func(r *rig) { require.NoError(r.t, r.StoreLog(&raft.Log{Index: 501, Term: 2})) },
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, lowtide.Retention{}, func(t *testing.T, r *rig) {
				require.NoError(t, r.Hold("feed", 0))
				r.add(100)
				require.Equal(t, []lowtide.Hold{{Name: "feed"}}, r.Holds())
				require.NoError(t, r.Hold("feed", 90))
				require.NoError(t, r.SetRetention(lowtide.Retention{}))
				install(r)
				require.Equal(t, []lowtide.Hold{{Name: "feed", Index: 90, Lost: true}}, r.Holds())
				require.ErrorContains(t, r.Hold("feed", 95), "may never have been committed")
				require.NoError(t, r.Hold("feed", 501))
			})
		})
	}
}

func TestEraseCopiesAtMostASegmentInEachInterval(t *testing.T) {
	withRig(t, lowtide.Retention{MinEntries: 1000, MaxAge: time.Hour, Erase: true}, func(t *testing.T, r *rig) {
		r.add(1100)
		for range 200 {
			r.add(10)
			r.compact(r.last - 5)
			idleFor(100 * time.Millisecond)
		}
		require.Less(t, r.Stats().WrittenBytes, 1100*r.last+2*256<<10)
	})
}
