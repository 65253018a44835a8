package backup_test

import (
	"bytes"
	"io"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/backup"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/snapstore"
)

func TestABackupEncryptsWhatItsNodeHasNotYet(t *testing.T) {
	for name, open := range map[string]func(t *testing.T, dir string) raft.SnapshotStore{
		"raft's files": func(_ *testing.T, dir string) raft.SnapshotStore {
			return must(raft.NewFileSnapshotStore(dir, 1, io.Discard))
		},
		"raft's memory": func(*testing.T, string) raft.SnapshotStore { return raft.NewInmemSnapshotStore() },
		"plain":         func(t *testing.T, dir string) raft.SnapshotStore { return openSnapshots(t, dir, snapstore.Options{}) },
		"compressed": func(t *testing.T, dir string) raft.SnapshotStore {
			return openSnapshots(t, dir, snapstore.Options{Compress: true})
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			plain, snapshots := openStore(t, dir, lowtide.Options{}), open(t, dir)
			fill(plain, snapshots)
			check(plain.Close())
			opts := lowtide.Options{Keys: keys, Logger: hclog.NewNullLogger()}
			store := must(storetest.Open(filepath.Join(dir, "raft.db"), opts, storetest.Env{Manual: true}))
			defer store.Close()

			var stream bytes.Buffer
			require.NoError(t, backup.Write(t.Context(), &stream, store.Store, snapshots))
			require.NotZero(t, store.Stats().PlainEntries)
			require.NotContains(t, stream.String(), "secret")
			require.NoError(t, backup.Authenticate(t.Context(), bytes.NewReader(stream.Bytes()), keys))
			other := must(lowtide.StaticKeys(make([]byte, 32)))
			require.ErrorIs(t, backup.Authenticate(t.Context(), bytes.NewReader(stream.Bytes()), other), lowtide.ErrWrongKey)
			requireFilled(t, &stream, keys)
		})
	}
}
