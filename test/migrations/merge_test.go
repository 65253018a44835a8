package migrations

import (
	"os"
	"path/filepath"
	"reflect"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/migrate"
)

// apart writes a log of term 4 and a stable store at a term, as raft-boltdb does.
func apart(t *testing.T, term uint64) (logs, stable string) {
	dir := t.TempDir()
	logs, stable = filepath.Join(dir, "logs.dat"), filepath.Join(dir, "stable.dat")
	log, keys := openBolt(t, logs), openBolt(t, stable)
	require.NoError(t, log.StoreLogs([]*raft.Log{{Index: 1, Term: 4}, {Index: 2, Term: 4, Data: []byte("two")}}))
	require.NoError(t, log.Set([]byte("own"), []byte("the log's")))
	require.NoError(t, keys.SetUint64([]byte("CurrentTerm"), term))
	require.NoError(t, keys.SetUint64([]byte("LastVoteTerm"), term))
	require.NoError(t, keys.Set([]byte("LastVoteCand"), []byte("n2")))
	require.NoError(t, keys.Set([]byte("app"), []byte("value")))
	require.NoError(t, log.Close())
	require.NoError(t, keys.Close())
	return logs, stable
}

// openMerged opens what a merge has made of apart(t, 5), and checks all of it.
func openMerged(t *testing.T, logs string, keys lowtide.KeyWrapper) *lowtide.Store {
	store, err := lowtide.Open(logs, lowtide.Options{Keys: keys})
	require.NoError(t, err)
	var entry raft.Log
	require.NoError(t, store.GetLog(2, &entry))
	require.Equal(t, "two", string(entry.Data))
	for key, want := range map[string]string{
		"own": "the log's", "app": "value", "LastVoteCand": "n2", "CurrentTerm": "\x00\x00\x00\x00\x00\x00\x00\x05",
	} {
		value, err := store.Get([]byte(key))
		require.NoError(t, err)
		require.Equal(t, want, string(value))
	}
	return store
}

func TestTwoStoresOfEitherKindMergeIntoOne(t *testing.T) {
	keys, err := lowtide.StaticKeys(make([]byte, 32))
	require.NoError(t, err)
	for name, c := range map[string]struct {
		logs, stable bool // which are lowtide's
		keys         lowtide.KeyWrapper
	}{"bolt": {}, "lowtide": {true, true, nil}, "mixed": {true, false, keys}, "encrypted": {true, true, keys}} {
		t.Run(name, func(t *testing.T) {
			logs, stable := apart(t, 5)
			opts := migrate.Options{KeyWrapper: c.keys}
			for path, convert := range map[string]bool{logs: c.logs, stable: c.stable} {
				if convert {
					require.NoError(t, migrate.FromBolt(t.Context(), path, opts))
				}
			}
			require.NoError(t, migrate.Merge(t.Context(), logs, stable, opts))
			names := namesAround(t, logs)
			require.NoError(t, migrate.Merge(t.Context(), logs, stable, opts))
			require.Equal(t, names, namesAround(t, logs), "the second run had nothing to do")

			store := openMerged(t, logs, c.keys)
			require.NoError(t, store.SetUint64([]byte("CurrentTerm"), 6))
			require.NoError(t, store.Close())
			require.ErrorContains(t, migrate.Merge(t.Context(), logs, stable, opts), "could undo a vote")
		})
	}
}

func TestAMergeOfStoresThatDoNotBelongTogetherChangesNothing(t *testing.T) {
	logs, stable := apart(t, 3)
	before := around(t, logs)
	require.ErrorContains(t, migrate.Merge(t.Context(), logs, stable, migrate.Options{}), "not that node's stable store")
	require.ErrorContains(t, migrate.Merge(t.Context(), stable, logs, migrate.Options{}), "give the log first")
	require.ErrorContains(t, migrate.Merge(t.Context(), logs, logs, migrate.Options{}), "two stores")
	require.ErrorIs(t, migrate.Merge(t.Context(), logs, stable+"x", migrate.Options{}), os.ErrNotExist)
	require.Equal(t, before, around(t, logs))
}

func TestAMergeRefusesToChooseBetweenTwoValuesOfAKey(t *testing.T) {
	logs, stable := apart(t, 5)
	log := openBolt(t, logs)
	require.NoError(t, log.Set([]byte("app"), []byte("another")))
	require.NoError(t, log.Close())
	before := around(t, logs)
	require.ErrorContains(t, migrate.Merge(t.Context(), logs, stable, migrate.Options{}), `different values for the key "app"`)
	require.Equal(t, before, around(t, logs))
}

// At each step the disk fails for good, which leaves what a kill would, or once.
func TestAMergeThatStopsAtAnyStepCanBeRunAgain(t *testing.T) {
	keys, err := lowtide.StaticKeys(make([]byte, 32))
	require.NoError(t, err)
	for name, c := range map[string]struct {
		converted, exchange bool
		keys                lowtide.KeyWrapper
	}{"bolt": {exchange: true}, "bolt by two renames": {}, "lowtide": {converted: true}, "with a key": {exchange: true, keys: keys}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			opts := on(quickDisk(), migrate.Options{KeyWrapper: c.keys})
			logs, stable := apart(t, 5)
			if c.converted {
				require.NoError(t, migrate.FromBolt(t.Context(), logs, opts))
				require.NoError(t, migrate.FromBolt(t.Context(), stable, opts))
			}
			start := around(t, logs)
			require.NoError(t, migrate.Merge(t.Context(), logs, stable, opts))
			names := namesAround(t, logs)
			for _, forGood := range []bool{false, true} {
				var checked tree
				for failAt, steps := 1, 0; steps >= failAt-1; failAt++ {
					dir := filepath.Dir(start.plant(t))
					logs, stable := filepath.Join(dir, "logs.dat"), filepath.Join(dir, "stable.dat")
					steps = 0
					disk := &steppedDisk{exchange: c.exchange, before: func(string) error {
						steps++
						if steps == failAt || steps > failAt && forGood {
							return []error{syscall.EIO, syscall.ENOSPC}[failAt%2]
						}
						return nil
					}}
					failure := migrate.Merge(t.Context(), logs, stable, on(disk, opts))
					left := around(t, logs)
					if reflect.DeepEqual(left, checked) {
						continue
					}
					checked = left
					require.NoError(t, migrate.Merge(t.Context(), logs, stable, opts), "step %d, after %v", failAt, failure)
					require.Equal(t, names, namesAround(t, logs), "step %d, after %v", failAt, failure)
					require.NoError(t, openMerged(t, logs, c.keys).Close())
				}
			}
		})
	}
}

func TestASecondMergeKeepsThePlainLogWhileAnEntryDoesNotDecrypt(t *testing.T) {
	logs, stable := apart(t, 5)
	old, err := os.ReadFile(logs)
	require.NoError(t, err)
	opts := migrate.Options{KeyWrapper: withKey(t).Keys}
	require.NoError(t, migrate.Merge(t.Context(), logs, stable, opts))
	require.NoError(t, os.WriteFile(logs+".stale-2", old, 0o600)) // as a crash just after the swap leaves it

	config := ondisk.At(vfs.OS{}, logs)
	config.Keyless = true
	store, err := ondisk.Open(config)
	require.NoError(t, err)
	var moved raft.Log
	require.NoError(t, store.Read(2, &moved))
	moved.Index++
	last := raft.Log{Index: 4, Term: 4, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(raft.Configuration{})}
	require.NoError(t, store.AppendAt([]*raft.Log{&moved, &last}, time.Now()))
	require.NoError(t, store.Close())

	err = migrate.Merge(t.Context(), logs, stable, opts)
	require.FileExists(t, logs+".stale-2")
	require.ErrorIs(t, err, lowtide.ErrCorrupt)
	require.ErrorContains(t, err, "entry 3")
}
