package store

import (
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/snapstore"
)

func TestACompactedStoreIsNotCalledEncryptedUnlessItSeesTheSnapshots(t *testing.T) {
	keys, err := lowtide.StaticKeys(make([]byte, 32))
	require.NoError(t, err)
	elsewhere, err := snapstore.Open(t.TempDir(), snapstore.Options{Keys: keys})
	require.NoError(t, err)
	defer elsewhere.Close()
	path := filepath.Join(t.TempDir(), "raft.db")

	store, err := lowtide.Open(path, lowtide.Options{Keys: keys})
	require.NoError(t, err)
	require.True(t, store.Stats().Encrypted)
	require.NoError(t, store.StoreLogs([]*raft.Log{{Index: 1}, {Index: 2}}))
	require.NoError(t, store.DeleteRange(1, 1))
	require.NoError(t, store.Close())

	for want, snapshots := range map[bool]raft.SnapshotStore{false: nil, true: elsewhere} {
		store, err := lowtide.Open(path, lowtide.Options{Keys: keys, Retention: lowtide.Retention{Snapshots: snapshots}})
		require.NoError(t, err)
		require.Equal(t, want, store.Stats().Encrypted)
		require.NoError(t, store.Close())
	}
}
