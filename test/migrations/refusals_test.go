package migrations

import (
	"bytes"
	"io"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/migrate"
	"github.com/lowtide/lowtide/raftboltdb"
	"github.com/lowtide/lowtide/raftnode"
)

func staticKeys(t *testing.T) lowtide.KeyWrapper {
	keys, err := lowtide.StaticKeys(bytes.Repeat([]byte{1}, 32))
	require.NoError(t, err)
	return keys
}

func TestAProgramsOwnBucketsAreLeftBehindOnlyOnRequest(t *testing.T) {
	quiet := hclog.NewNullLogger()
	closing := func(opened io.Closer, err error) error {
		if err != nil {
			return err
		}
		return opened.Close()
	}
	for name, run := range map[string]func(path string, keys lowtide.KeyWrapper, leave bool) error{
		"migrate": func(path string, keys lowtide.KeyWrapper, leave bool) error {
			return migrate.FromBolt(t.Context(), path, migrate.Options{KeyWrapper: keys, Logger: quiet, LeaveBuckets: leave})
		},
		"raftboltdb": func(path string, keys lowtide.KeyWrapper, leave bool) error {
			opts := lowtide.Options{Keys: keys, Logger: quiet}
			return closing(raftboltdb.New(raftboltdb.Options{Path: path, Lowtide: opts, LeaveBuckets: leave}))
		},
		"raftnode": func(path string, keys lowtide.KeyWrapper, leave bool) error {
			config := raft.DefaultConfig()
			config.LocalID, config.Logger = "a", quiet
			_, transport := raft.NewInmemTransport("a")
			opts := raftnode.Options{Keys: keys, LeaveBuckets: leave}
			return closing(raftnode.Start(filepath.Dir(path), config, new(raft.MockFSM), transport, opts))
		},
	} {
		for _, keys := range []lowtide.KeyWrapper{nil, staticKeys(t)} {
			path := plain(5, 10).inBolt(t)
			db, err := bbolt.Open(path, 0o600, nil)
			require.NoError(t, err)
			require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
				_, err := tx.CreateBucket([]byte("users"))
				return err
			}))
			require.NoError(t, db.Close())
			before := around(t, path)["raft.db"]

			require.ErrorContains(t, run(path, keys, false), `no place for them: ["users"]`, name)
			require.Equal(t, before, around(t, path)["raft.db"], name)
			require.NoError(t, run(path, keys, true), name)
			require.DirExists(t, path, name)
			require.Equal(t, before, around(t, path)["raft.db.stale-5"], "%s must keep the only copy of the buckets", name)
		}
	}
}
