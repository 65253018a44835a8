package migrations

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/migrate"
)

func withKey(t *testing.T) lowtide.Options {
	keys, err := lowtide.StaticKeys(make([]byte, 32))
	require.NoError(t, err)
	return lowtide.Options{Keys: keys, Logger: hclog.NewNullLogger()}
}

// openWithKey starts no background work.
func openWithKey(t *testing.T, path string) *storetest.Store {
	store, err := storetest.Open(path, withKey(t), storetest.Env{Manual: true})
	require.NoError(t, err)
	t.Cleanup(func() { store.Close() })
	return store
}

// migratedPlain returns a plain store of five entries, with its old file beside it.
func migratedPlain(t *testing.T) string {
	path := plain(5, 100).inBolt(t)
	require.NoError(t, migrate.FromBolt(t.Context(), path, migrate.Options{}))
	return path
}

func addBucket(t *testing.T, path, name string) {
	db, err := bbolt.Open(path, 0, nil)
	require.NoError(t, err)
	require.NoError(t, errors.Join(db.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucket([]byte(name))
		return err
	}), db.Close()))
}

func TestPlainCopiesGoByThemselves(t *testing.T) {
	path := migratedPlain(t)
	require.NoError(t, os.WriteFile(path+".lowtide-new", []byte("unfinished"), 0o600))
	require.NoError(t, os.CopyFS(path+".before-readdress.2", os.DirFS(path)))
	require.NoError(t, os.CopyFS(path+".before-readdress", os.DirFS(path)))
	others := []string{"raft.db.bak", "raft.db.stale-5.bak", "raft.db2.stale-5"}
	for _, name := range others {
		require.NoError(t, os.WriteFile(filepath.Join(path, "..", name), nil, 0o600))
	}

	first := openWithKey(t, path)
	require.Equal(t, 4, first.Stats().PlainCopies)
	require.NoError(t, first.Close())
	store, err := lowtide.Open(path, withKey(t))
	require.NoError(t, err)
	defer store.Close()
	require.Eventually(t, func() bool { return store.Stats().Encrypted }, time.Minute, 10*time.Millisecond)
	require.ElementsMatch(t, append(others, "raft.db"), namesAround(t, path))
}

func TestACopyThatMayHoldTheOnlyGoodDataIsNamedAndKept(t *testing.T) {
	for why, leave := range map[string]func(t *testing.T, path string) string{
		"the repair could not keep": func(t *testing.T, path string) string {
			require.NoError(t, os.CopyFS(path+".damaged", os.DirFS(path)))
			return path + ".damaged"
		},
		"has not reached": func(t *testing.T, path string) string {
			require.NoError(t, os.RemoveAll(path))
			return path + ".stale-5"
		},
		"buckets of the program's own": func(t *testing.T, path string) string {
			addBucket(t, path+".stale-5", "mine")
			return path + ".stale-5"
		},
		"files of the program's own": func(t *testing.T, path string) string {
			require.NoError(t, os.CopyFS(path+".before-readdress", os.DirFS(path)))
			require.NoError(t, os.WriteFile(filepath.Join(path+".before-readdress", "mine"), nil, 0o600))
			return path + ".before-readdress"
		},
		"entries that the recovery dropped": func(t *testing.T, path string) string {
			require.NoError(t, os.CopyFS(path+".before-recover.2", os.DirFS(path)))
			return path + ".before-recover.2"
		},
		"state that the recovery dropped": func(t *testing.T, path string) string {
			aside := filepath.Join(filepath.Dir(path), "snapshots", "1-9-1"+storedir.AsideSuffix(1)+".tmp")
			require.NoError(t, os.MkdirAll(aside, 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(aside, "state.bin"), nil, 0o600))
			return aside
		},
		"has not finished": func(t *testing.T, path string) string {
			store := openStore(t, path)
			suffix := storedir.AsideSuffix(ondisk.Of(store.Store).Log.Meta().ID())
			aside := filepath.Join(filepath.Dir(path), "snapshots", "1-9-1"+suffix+".tmp")
			require.NoError(t, errors.Join(store.Close(), os.MkdirAll(aside, 0o700)))
			require.NoError(t, os.WriteFile(filepath.Join(aside, "state.bin"), nil, 0o600))
			return aside
		},
	} {
		t.Run(why, func(t *testing.T) {
			path := migratedPlain(t)
			kept := leave(t, path)
			var log bytes.Buffer
			opts := withKey(t)
			opts.Logger = hclog.New(&hclog.LoggerOptions{Output: &log})
			store, err := lowtide.Open(path, opts)
			require.NoError(t, err)
			require.NoError(t, errors.Join(store.Purge(t.Context()), store.Close()))
			stats := store.Stats()
			require.False(t, stats.Encrypted || stats.PlainFiles)
			require.Equal(t, 1, stats.PlainCopies)
			require.Contains(t, stats.CopiesKept, filepath.Base(kept))
			require.Contains(t, stats.CopiesKept, why)
			require.Contains(t, log.String(), why)
			_, err = os.Stat(kept)
			require.NoError(t, err)
		})
	}
}

func TestNoCopyGoesWhileTheStoreIsDamaged(t *testing.T) {
	path := plain(5, 100).inBolt(t)
	old, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, migrate.FromBolt(t.Context(), path, migrate.Options{KeyWrapper: withKey(t).Keys}))
	require.Equal(t, []string{"raft.db"}, namesAround(t, path))
	require.NoError(t, os.WriteFile(path+".stale-5", old, 0o600)) // as a crash just after the swap leaves it
	segments, err := filepath.Glob(filepath.Join(path, "0*.seg"))
	require.NoError(t, err)
	content, err := os.ReadFile(segments[0])
	require.NoError(t, err)
	content[bytes.Index(content, []byte("\xc1ltE"))+30] ^= 1
	require.NoError(t, os.WriteFile(segments[0], content, 0o600))

	require.ErrorIs(t, openWithKey(t, path).Purge(t.Context()), lowtide.ErrCorrupt)
	require.FileExists(t, path+".stale-5")
}

func TestAMigrationWithAKeyKeepsTheBucketsThatItLeavesBehind(t *testing.T) {
	path := plain(5, 100).inBolt(t)
	addBucket(t, path, "logs2")
	opts := migrate.Options{KeyWrapper: withKey(t).Keys, LeaveBuckets: true, Logger: hclog.NewNullLogger()}
	require.NoError(t, migrate.FromBolt(t.Context(), path, opts))
	require.FileExists(t, path+".stale-5")
}

func TestAStoreBesideAPlainSnapshotIsNotCalledEncrypted(t *testing.T) {
	path := newPath(t)
	store := openWithKey(t, path)
	require.True(t, store.Stats().Encrypted)
	snapshot := filepath.Join(path, "..", "snapshots", "1-9-1")
	require.NoError(t, os.MkdirAll(snapshot, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(snapshot, "state.bin"), nil, 0o600))
	require.NoError(t, store.Purge(t.Context()))
	require.False(t, store.Stats().Encrypted)
	require.Equal(t, 1, store.Stats().PlainSnapshots)
}
