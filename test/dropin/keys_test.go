package dropin

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/raftboltdb"
)

func TestMigrationWithKeysLeavesNothingPlain(t *testing.T) {
	path, secret := filepath.Join(t.TempDir(), "raft.db"), []byte("a secret")
	old, err := onBolt(path)
	require.NoError(t, err)
	require.NoError(t, errors.Join(old.StoreLog(&raft.Log{Index: 1, Data: secret}), old.Set([]byte("k"), secret), old.Close()))

	keys, err := lowtide.StaticKeys(make([]byte, 32))
	require.NoError(t, err)
	var logged bytes.Buffer
	migrated, err := raftboltdb.New(raftboltdb.Options{Path: path, Lowtide: lowtide.Options{Keys: keys, Logger: hclog.New(&hclog.LoggerOptions{Output: &logged})}})
	require.NoError(t, err)
	var entry raft.Log
	require.NoError(t, migrated.GetLog(1, &entry))
	require.Equal(t, secret, entry.Data)
	require.True(t, migrated.Store().Stats().Encrypted)
	require.NoError(t, migrated.Close())
	require.Regexp(t, `removed.*raft\.db\.stale-1`, logged.String())
	require.NoFileExists(t, path+".stale-1")

	files, err := os.ReadDir(path)
	require.NoError(t, err)
	for _, file := range files {
		content, err := os.ReadFile(filepath.Join(path, file.Name()))
		require.NoError(t, err)
		require.False(t, bytes.Contains(content, secret), file.Name())
	}
	_, err = raftboltdb.NewBoltStore(path)
	require.ErrorIs(t, err, lowtide.ErrWrongKey)
}
