package migrations

import (
	"bytes"
	"context"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	realbolt "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/testkit/emulator"
	"github.com/lowtide/lowtide/internal/testkit/heaptest"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/migrate"
)

// on returns opts for a migration on disk.
func on(disk vfs.FS, opts migrate.Options) migrate.Options {
	opts.Logger = storetest.In(storetest.Env{FS: disk}, opts.Logger)
	return opts
}

func (d direction) do(t *testing.T, path string, opts migrate.Options) error {
	return d.run(t.Context(), path, on(quickDisk(), opts))
}

func TestThereAndBack(t *testing.T) {
	for name, s := range map[string]state{"awkward": awkward(), "only keys": {keys: raftKeys()}, "nothing": {}} {
		for _, newTimes := range []bool{false, true} {
			t.Log(name, newTimes)
			path := newPath(t)
			old, err := realbolt.New(realbolt.Options{Path: path, MsgpackUseNewTimeFormat: newTimes})
			require.NoError(t, err)
			s.fill(t, old)

			for range 2 {
				require.NoError(t, migrate.FromBolt(t.Context(), path, migrate.Options{}))
				s.requireIn(t, openStore(t, path))
			}
			for range 2 {
				require.NoError(t, migrate.ToBolt(t.Context(), path, migrate.Options{}))
				s.requireIn(t, openBolt(t, path))
			}
			require.Len(t, namesAround(t, path), 3)
		}
	}
}

func TestAFileThatHasSeenRaftsDeletesMigrates(t *testing.T) {
	path, rng := newPath(t), rand.New(rand.NewPCG(1, 2))
	old, err := realbolt.New(realbolt.Options{Path: path, NoSync: true, BoltOptions: &bbolt.Options{NoFreelistSync: true}})
	require.NoError(t, err)
	defer old.Close()
	var s state
	next := uint64(1)
	for round := range 41 {
		var batch []*raft.Log
		for range rng.IntN(900) {
			batch = append(batch, &raft.Log{Index: next, Data: make([]byte, rng.IntN(1<<rng.IntN(13)))})
			next++
		}
		require.NoError(t, old.StoreLogs(batch))
		back := next - min(next, rng.Uint64N(1500))
		cut := [][2]uint64{{0, back}, {0, back}, {back, next}, {back, back + 200}, {0, next}}[rng.IntN(5)]
		require.NoError(t, old.DeleteRange(cut[0], cut[1]))
		// The real store is asked what is left, since its cursor can skip entries.
		s.entries = slices.DeleteFunc(append(s.entries, batch...), func(e *raft.Log) bool { return old.GetLog(e.Index, new(raft.Log)) != nil })

		copied := around(t, path).plant(t)
		var last migrate.Progress
		require.NoError(t, migrate.FromBolt(t.Context(), copied, migrate.Options{DryRun: round%20 != 0, Progress: func(p migrate.Progress) { last = p }}))
		require.EqualValues(t, len(s.entries), last.Entries)
		if round%20 == 0 {
			s.requireIn(t, openStore(t, copied))
		}
		require.NoError(t, os.RemoveAll(copied))
	}
}

// Such a copy ends at its last page, short of what bolt would map.
func TestACopyThatBoltMadeIsReadAndMigrated(t *testing.T) {
	s, path := plain(1000, 1500), newPath(t) // enough for branches under a branch
	db, err := bbolt.Open(s.inBolt(t), 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.View(func(tx *bbolt.Tx) error { return tx.CopyFile(path, 0o600) }))
	require.NoError(t, db.Close())

	file, err := boltfile.Open(path, false)
	require.NoError(t, err)
	s.requireIn(t, file)
	require.NoError(t, migrate.FromBolt(t.Context(), path, migrate.Options{}))
	s.requireIn(t, openStore(t, path))
}

func TestAnExportHasTheOldTimeFormat(t *testing.T) {
	s := plain(1, 1)
	path := s.inStore(t)
	require.NoError(t, migrate.ToBolt(t.Context(), path, migrate.Options{}))
	old, err := s.entries[0].AppendedAt.UTC().MarshalBinary()
	require.NoError(t, err)
	require.True(t, bytes.Contains(around(t, path)["raft.db"], old))
}

func TestTheSourceIsKeptAndNoEarlierOneIsTouched(t *testing.T) {
	path := plain(5, 10).inBolt(t)
	original := around(t, path)["raft.db"]
	var log bytes.Buffer
	opts := migrate.Options{Logger: hclog.New(&hclog.LoggerOptions{Output: &log})}
	require.NoError(t, migrate.FromBolt(t.Context(), path, opts))
	require.Contains(t, log.String(), "lowtide export")
	require.Contains(t, log.String(), "raft.db.stale-5")
	require.NoError(t, migrate.ToBolt(t.Context(), path, opts))
	require.NoError(t, migrate.FromBolt(t.Context(), path, opts))

	require.Equal(t, []string{"raft.db", "raft.db.stale-5", "raft.db.stale-5.2", "raft.db.stale-5.3"}, namesAround(t, path))
	require.Equal(t, original, around(t, path)["raft.db.stale-5"])
}

func TestADryRunReportsWhatARunDoesAndWritesNothing(t *testing.T) {
	eachDirection(t, func(t *testing.T, d direction) {
		path := d.make(plain(3000, 1000), t)
		before := around(t, path)
		var calls []migrate.Progress
		opts := migrate.Options{DryRun: true, Progress: func(p migrate.Progress) { calls = append(calls, p) }}
		require.NoError(t, d.do(t, path, opts))
		require.Equal(t, before, around(t, path))
		dry := calls[len(calls)-1]
		midway := func(p migrate.Progress) bool { return 0 < p.Done && p.Done < p.Entries }
		require.True(t, slices.ContainsFunc(calls, midway), "a bar would be full from the start")

		calls, opts.DryRun = nil, false
		require.NoError(t, d.do(t, path, opts))
		for _, p := range []migrate.Progress{dry, calls[len(calls)-1]} {
			require.Greater(t, p.NeededBytes, int64(3000*1000))
			p.NeededBytes, p.FreeBytes = 0, 0
			require.Equal(t, migrate.Progress{
				Stage: migrate.Finished, Done: 3000, FirstIndex: 1, LastIndex: 3000, Entries: 3000, Keys: 3, Kept: path + ".stale-3000",
			}, p)
		}
		var stages []migrate.Stage
		for _, p := range calls {
			stages = append(stages, p.Stage)
		}
		require.Equal(t, []migrate.Stage{migrate.Checking, migrate.Copying, migrate.Comparing, migrate.Finished}, slices.Compact(stages))
		require.True(t, slices.ContainsFunc(calls, func(p migrate.Progress) bool { return p.Stage == migrate.Copying && midway(p) }))
	})
}

func TestTheRoomAskedForIsEnough(t *testing.T) {
	eachDirection(t, func(t *testing.T, d direction) {
		for _, size := range []int{0, 1300, 2050, 4100, 600_000} {
			path, needed := d.make(plain(4<<20/(size+400), size), t), int64(0)
			require.NoError(t, d.do(t, path, migrate.Options{Progress: func(p migrate.Progress) { needed = p.NeededBytes }}))
			require.NoError(t, filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
				needed -= info.Size()
				return err
			}))
			require.Positive(t, needed, "entries of %d bytes", size)
		}
	})
}

type smallDisk struct{ vfs.OS }

func (smallDisk) Free(string) (int64, error) { return 2 << 20, nil }

func TestRefusalsLeaveTheSourceUntouched(t *testing.T) {
	eachDirection(t, func(t *testing.T, d direction) {
		path := d.make(plain(3000, 1000), t)
		user := d.openSource(t, path)
		require.ErrorIs(t, d.do(t, path, migrate.Options{}), lowtide.ErrLocked)
		require.ErrorIs(t, d.do(t, path, migrate.Options{DryRun: true, LockTimeout: time.Millisecond}), lowtide.ErrLocked)
		require.NoError(t, user.Close())
		before := around(t, path)

		err := d.run(t.Context(), path, on(smallDisk{}, migrate.Options{}))
		require.ErrorIs(t, err, lowtide.ErrNoSpace)
		require.ErrorContains(t, err, "2 MiB are free")
		for _, stage := range []migrate.Stage{migrate.Checking, migrate.Copying, migrate.Comparing} {
			ctx, cancel := context.WithCancel(t.Context())
			err := d.run(ctx, path, migrate.Options{Progress: func(p migrate.Progress) {
				if p.Stage == stage {
					cancel()
				}
			}})
			cancel()
			require.ErrorIs(t, err, context.Canceled)
		}
		require.Equal(t, before, around(t, path))
	})
}

func TestAPathThatIsNoStoreIsLeftAlone(t *testing.T) {
	eachDirection(t, func(t *testing.T, d direction) {
		path := newPath(t)
		require.ErrorContains(t, d.do(t, "", migrate.Options{}), "the path is empty")
		require.ErrorIs(t, d.do(t, path, migrate.Options{}), fs.ErrNotExist)
		require.ErrorIs(t, d.do(t, filepath.Dir(path), migrate.Options{}), lowtide.ErrNotStore)
		require.Empty(t, namesAround(t, path))
		require.NoError(t, os.WriteFile(path, []byte("some text that is long enough"), 0o600))
		require.ErrorIs(t, d.do(t, path, migrate.Options{}), lowtide.ErrNotStore)
		require.Len(t, namesAround(t, path), 1)
	})
}

func TestTheSourceIsLockedThroughout(t *testing.T) {
	eachDirection(t, func(t *testing.T, d direction) {
		path := d.make(plain(5, 10), t)
		require.NoError(t, d.do(t, path, migrate.Options{Progress: func(p migrate.Progress) {
			if p.Stage != migrate.Finished {
				require.ErrorIs(t, d.do(t, path, migrate.Options{}), lowtide.ErrLocked)
				_, err := realbolt.New(realbolt.Options{Path: path, BoltOptions: &bbolt.Options{Timeout: time.Nanosecond}})
				require.Error(t, err)
				_, err = lowtide.Open(path, lowtide.Options{})
				require.Error(t, err)
			}
		}}))
	})
}

func TestMigrationsAtOnceWaitAndMigrateOnce(t *testing.T) {
	eachDirection(t, func(t *testing.T, d direction) {
		s := plain(50, 10)
		path := d.make(s, t)
		user, done := d.openSource(t, path), make(chan error)
		for range 3 {
			go func() { done <- d.do(t, path, migrate.Options{LockTimeout: time.Hour}) }()
		}
		s.keys["late"] = []byte("write")
		s.fill(t, user)
		for range 3 {
			require.NoError(t, <-done)
		}
		s.requireIn(t, d.openCopy(t, path))
		require.Len(t, namesAround(t, path), 2)
	})
}

func TestARaftBoltdbThatWaitsForTheLockGetsTheLiveFile(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells who has a file open")
	}
	s := plain(5, 10)
	path, opened, waiter := s.inBolt(t), make(chan struct{}), make(chan anyStore)
	wait := func() {
		store, _ := realbolt.New(realbolt.Options{Path: path, BoltOptions: &bbolt.Options{
			OpenFile: func(name string, flag int, mode os.FileMode) (*os.File, error) {
				defer close(opened)
				return os.OpenFile(name, flag, mode)
			},
		}})
		waiter <- store
	}
	err := migrate.FromBolt(t.Context(), path, migrate.Options{Progress: func(p migrate.Progress) {
		if p.Stage == migrate.Comparing && p.Done == 0 {
			go wait()
			<-opened
		}
	}})
	require.ErrorContains(t, err, "is open in another process")
	s.keys["late"] = []byte("write")
	s.fill(t, <-waiter)

	require.NoError(t, migrate.FromBolt(t.Context(), path, migrate.Options{}))
	s.requireIn(t, openStore(t, path))
}

func TestALinkStaysALinkAndATrailingSlashIsIgnored(t *testing.T) {
	emulator.Wine.Skip(t, "only pretends to make symbolic links")
	eachDirection(t, func(t *testing.T, d direction) {
		s := plain(5, 10)
		target, link := d.make(s, t), newPath(t)
		relative, err := filepath.Rel(filepath.Dir(link), target)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(relative, link))
		require.NoError(t, d.do(t, link+string(filepath.Separator), migrate.Options{}))
		s.requireIn(t, d.openCopy(t, link))
		require.Equal(t, []string{"raft.db"}, namesAround(t, link))
		require.Equal(t, []string{"raft.db", "raft.db.stale-5"}, namesAround(t, target))
	})
}

func TestAgesComeFromAppendedAt(t *testing.T) {
	start := time.Now()
	ago := func(days int) time.Time { return start.AddDate(0, 0, -days) }
	var unknown, now time.Time
	for _, log := range [][]struct{ appended, stored time.Time }{
		{{unknown, ago(9)}, {unknown, ago(9)}, {unknown, ago(9)}, {ago(9), ago(9)}, {ago(5), ago(5)}, {unknown, ago(2)}, {ago(2), ago(2)}, {unknown, now}},
		{{ago(3), ago(3)}, {ago(4), ago(3)}, {ago(1), ago(1)}, {ago(-4000), now}},
		{{unknown, now}, {unknown, now}},
	} {
		s := plain(len(log), 512<<10) // half a batch, so that entries without a time fill whole batches
		for i, entry := range log {
			s.entries[i].AppendedAt = entry.appended
		}
		path := s.inBolt(t)
		require.NoError(t, migrate.FromBolt(t.Context(), path, migrate.Options{}))
		store, err := storetest.Open(path, lowtide.Options{ReadOnly: true}, storetest.Env{})
		require.NoError(t, err)
		require.NoError(t, store.Walk(0, math.MaxUint64, func(entry *raft.Log, stored time.Time) error {
			if want := log[entry.Index-1].stored; want.IsZero() {
				require.WithinRange(t, stored, start.Add(-time.Hour), time.Now().Add(time.Hour))
			} else {
				require.WithinDuration(t, want, stored, 0, "entry %d", entry.Index)
			}
			return nil
		}))
		s.requireIn(t, store)
	}
}

func TestMemoryDoesNotGrowWithTheLog(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2)) // a pool can keep a batch for each processor
	eachDirection(t, func(t *testing.T, d direction) {
		path := d.make(plain(768, 64<<10), t)
		runtime.GC() // pools outlast one collection
		before, held := heaptest.Live(), []int64(nil)
		require.NoError(t, d.do(t, path, migrate.Options{Progress: func(p migrate.Progress) {
			if p.Done > 720 {
				held = append(held, heaptest.Live()-before)
			}
		}}))
		require.NotEmpty(t, held)
		require.Less(t, slices.Max(held), int64(16<<20), "of a log of 48 MiB")
	})
}
