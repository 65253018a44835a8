package migrations

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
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

			store, err := lowtide.Open(logs, lowtide.Options{Keys: c.keys})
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
