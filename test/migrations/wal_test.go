//go:build linux || darwin

package migrations

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/migrate"
)

func fromWAL(t *testing.T, path string, opts migrate.Options) error {
	return migrate.FromWAL(t.Context(), path, on(quickDisk(), opts))
}

func requireOldBuildFails(t *testing.T, path string) {
	t.Helper()
	before := around(t, path)
	_, err := tryWAL(path, 1024, nil)
	require.ErrorContains(t, err, "failed to open wal-meta.db")
	require.Equal(t, before, around(t, path))
}

func TestAMigratedRaftWALAnswersAsItDid(t *testing.T) {
	for _, s := range []state{steady(40, 100), steady(0, 0)} {
		for _, keys := range []lowtide.KeyWrapper{nil, staticKeys(t)} {
			path := s.inWAL(t)
			s.requireAsInWAL(t, openWAL(t, path))
			before := around(t, path)
			require.NoError(t, fromWAL(t, path, migrate.Options{DryRun: true}))
			require.Equal(t, before, around(t, path))

			for range 2 {
				require.NoError(t, fromWAL(t, path, migrate.Options{KeyWrapper: keys}))
			}
			requireOldBuildFails(t, path)
			store, err := storetest.Open(path, lowtide.Options{Keys: keys}, storetest.Env{FS: quickDisk()})
			require.NoError(t, err)
			s.requireAsInWAL(t, store)
			if keys == nil {
				s.requireAsInWAL(t, openWAL(t, fmt.Sprint(path, ".stale-", len(s.entries))))
				continue
			}
			files, err := readTree(path)
			require.NoError(t, err)
			for name, data := range files {
				require.False(t, bytes.Contains(data, []byte("8 bytes!")), name)
			}
		}
	}
}

func TestAMigratedRaftWALGoesOnInItsByteOrder(t *testing.T) {
	path := steady(1, 1).inWAL(t)
	require.NoError(t, fromWAL(t, path, migrate.Options{}))
	store := openStore(t, path)
	defer store.Close()
	for _, key := range []string{"CurrentTerm", "LastVoteTerm", "new"} {
		require.NoError(t, store.SetUint64([]byte(key), 255))
		requireKey(t, store, key, "\xff\x00\x00\x00\x00\x00\x00\x00", 255)
		require.NoError(t, store.Set([]byte("LastVoteCand"), []byte("c")))
		require.NoError(t, store.Set([]byte(key), []byte{0, 1, 0, 0, 0, 0, 0, 0}))
		requireKey(t, store, key, "\x00\x01\x00\x00\x00\x00\x00\x00", 256)
		candidate, err := store.Get([]byte("LastVoteCand"))
		require.NoError(t, err)
		require.Equal(t, key == "LastVoteTerm", len(candidate) == 0, "only a later term outdates the candidate")
	}
}

func TestAnExportOfAMigratedRaftWALTurnsNoNumberIntoAnother(t *testing.T) {
	s := steady(5, 10)
	path := s.inWAL(t)
	require.NoError(t, fromWAL(t, path, migrate.Options{}))
	before := around(t, path)
	require.ErrorContains(t, migrate.ToBolt(t.Context(), path, migrate.Options{}), `["epoch" "id"]`)
	both := migrate.Options{Keys: []string{"id", "epoch"}, Uint64Keys: []string{"epoch"}}
	require.ErrorContains(t, migrate.ToBolt(t.Context(), path, both), `["epoch"]`)
	require.Equal(t, before, around(t, path))

	require.NoError(t, migrate.ToBolt(t.Context(), path, migrate.Options{Keys: []string{"id"}, Uint64Keys: []string{"epoch"}}))
	s.keys["id"], s.keys["epoch"] = []byte("8 bytes!"), []byte{0, 0, 0, 0, 0, 0, 1, 2}
	s.requireIn(t, openBolt(t, path))
}

func TestFromStoresKeepsTheNumbersOfARaftWALAndOfItsCopy(t *testing.T) {
	w := openWAL(t, filepath.Join(t.TempDir(), "wal"))
	defer w.Close()
	requireSurvivesTheWrongList(t, w)

	s := steady(5, 10)
	path, copied := s.inWAL(t), newPath(t)
	require.NoError(t, fromWAL(t, path, migrate.Options{}))
	store := openStore(t, path)
	defer store.Close()
	require.NoError(t, migrate.FromStores(t.Context(), copied, store.Store, store.Store, migrate.Options{}))
	s.requireAsInWAL(t, openStore(t, copied))
}

func TestAPowerCutLeavesTheGuardAgainstRaftWAL(t *testing.T) {
	w, disk := openWAL(t, steady(5, 10).inWAL(t)), simdisk.New()
	defer w.Close()
	require.NoError(t, migrate.FromStores(t.Context(), "/wal", w, w, on(disk, migrate.Options{})))
	files, err := storedir.List(disk.PowerCutKeeping(func(int) bool { return false }), "/wal")
	require.NoError(t, err)
	require.True(t, files.Guarded)
}

func TestARaftWALThatIsInUseOrHoldsOtherFilesIsNotMigrated(t *testing.T) {
	s := steady(5, 10)
	path := s.inWAL(t)
	w := openWAL(t, path)
	require.ErrorIs(t, fromWAL(t, path, migrate.Options{}), lowtide.ErrLocked)
	require.NoError(t, w.Close())

	require.NoError(t, os.Mkdir(filepath.Join(path, "snapshots"), 0o700))
	require.ErrorContains(t, fromWAL(t, path, migrate.Options{}), `also holds ["snapshots"]`)
	require.Equal(t, []string{"wal"}, namesAround(t, path))
	s.requireAsInWAL(t, openWAL(t, path))
}

func TestARaftWALThatWaitsForTheLockGetsTheLiveDirectory(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells who has a file open")
	}
	s := steady(5, 10)
	path := s.inWAL(t)
	err := fromWAL(t, path, migrate.Options{Progress: func(p migrate.Progress) {
		if p.Stage == migrate.Comparing && p.Done == 0 {
			waiter, err := os.Open(filepath.Join(path, "wal-meta.db")) // as bolt has it while it waits
			require.NoError(t, err)
			t.Cleanup(func() { waiter.Close() })
		}
	}})
	require.ErrorContains(t, err, "is open in another process")
	s.requireAsInWAL(t, openWAL(t, path))
}

func TestMigrationsOfARaftWALAtOnceMigrateOnce(t *testing.T) {
	s := steady(20, 100)
	path, done := s.inWAL(t), make(chan error)
	for range 4 {
		go func() { done <- fromWAL(t, path, migrate.Options{LockTimeout: time.Minute}) }()
	}
	require.NoError(t, errors.Join(<-done, <-done, <-done, <-done))
	require.Equal(t, []string{"wal", "wal.stale-20"}, namesAround(t, path))
	s.requireAsInWAL(t, openStore(t, path))
}

// eachInterruption calls check with what a migration leaves if it is killed before any step,
// and if that step fails: once with EIO, or from then on for want of space.
func eachInterruption(t *testing.T, start tree, check func(t *testing.T, left tree, exchange bool)) {
	for _, exchange := range []bool{true, false} {
		if exchange && (vfs.OS{}).Exchange(t.TempDir(), t.TempDir()) != nil {
			continue
		}
		seen := map[string]bool{}
		visit := func(left tree) {
			shape := map[string]int{} // the bytes of each copy are random
			for name, data := range left {
				shape[name] = len(bytes.TrimRight(data, "\x00")) / 16
			}
			if key := fmt.Sprint(shape); !seen[key] {
				seen[key] = true
				check(t, left, exchange)
			}
		}
		run := func(before func(path string) error) string {
			path := start.plantWAL(t)
			disk := &steppedDisk{exchange: exchange, before: func(string) error { return before(path) }}
			_ = migrate.FromWAL(t.Context(), path, on(disk, migrate.Options{}))
			return path
		}
		var states []tree
		steps := 0
		run(func(path string) error {
			steps++
			now, err := readTree(filepath.Dir(path))
			if len(states) == 0 || !reflect.DeepEqual(now, states[len(states)-1]) {
				states = append(states, now)
			}
			return err
		})
		require.Greater(t, len(states), 10)
		for _, left := range states {
			visit(left)
		}
		for failAt := range steps {
			for _, failure := range []error{syscall.EIO, syscall.ENOSPC} {
				step := -1
				visit(around(t, run(func(string) error {
					step++
					if step == failAt || step > failAt && errors.Is(failure, syscall.ENOSPC) {
						return failure
					}
					return nil
				})))
			}
		}
	}
}

func TestAnInterruptedMigrationOfARaftWALLosesNothing(t *testing.T) {
	s := steady(20, 100)
	eachInterruption(t, around(t, s.inWAL(t)), func(t *testing.T, left tree, exchange bool) {
		// The old build has all of the log or fails. What it then writes is not lost either.
		path, grown := left.plantWAL(t), s
		_, vacant := os.Stat(path)
		if exchange || vacant == nil {
			if w, err := tryWAL(path, 1024, nil); err == nil {
				grown = steady(21, 100)
				require.NoError(t, w.StoreLogs(grown.entries[20:]))
				grown.requireAsInWAL(t, w)
			}
		}
		require.NoError(t, fromWAL(t, path, migrate.Options{}))
		requireOldBuildFails(t, path)
		grown.requireAsInWAL(t, openStore(t, path))
		kept := fmt.Sprint("wal.stale-", len(grown.entries))
		require.Equal(t, []string{"wal", kept}, namesAround(t, path))
		grown.requireAsInWAL(t, openWAL(t, filepath.Join(filepath.Dir(path), kept)))

		store, err := storetest.Open(left.plantWAL(t), lowtide.Options{}, storetest.Env{FS: quickDisk()})
		if !errors.Is(err, lowtide.ErrNotStore) {
			require.NoError(t, err)
			s.requireAsInWAL(t, store)
		}
	})
}
