package backup_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/backup"
	"github.com/lowtide/lowtide/snapstore"
)

func openAt(t *testing.T, keys lowtide.KeyWrapper, path ...string) *lowtide.Store {
	store := must(lowtide.Open(filepath.Join(path...), lowtide.Options{Keys: keys}))
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

// requireTwoStores restores a backup of an encrypted node with logs.dat, stable.dat and snapshot/.
func requireTwoStores(t *testing.T, stream []byte) {
	dir := t.TempDir()
	require.NoError(t, backup.Verify(t.Context(), bytes.NewReader(stream)))
	require.NoError(t, backup.Restore(t.Context(), bytes.NewReader(stream), dir, alone))
	assert.Len(t, must(os.ReadDir(dir)), 3)
	logs, stable := openAt(t, keys, dir, "logs.dat"), openAt(t, keys, dir, "stable.dat")
	var entry raft.Log
	require.NoError(t, logs.GetLog(20, &entry))
	assert.Equal(t, secret(20), entry.Data)
	assert.EqualValues(t, 1_000_007, must(stable.GetUint64([]byte("CurrentTerm"))))
	assert.Equal(t, secret(0), must(stable.Get([]byte("app"))))
	snapshots := openSnapshots(t, filepath.Join(dir, "snapshot"), snapstore.Options{Keys: keys})
	assert.EqualValues(t, 10, must(snapshots.List())[0].Index)
}

func TestARunningNodeWithTwoStoresComesBackWithTwo(t *testing.T) {
	dir := t.TempDir()
	files := backup.Files{Log: filepath.Join(dir, "logs.dat"), Snapshots: filepath.Join(dir, "snapshot")}
	logs, stable := openAt(t, keys, files.Log), openAt(t, keys, dir, "stable.dat")
	snapshots := openSnapshots(t, files.Snapshots, snapstore.Options{Keys: keys})
	for index := uint64(1); index <= 20; index++ {
		check(logs.StoreLog(&raft.Log{Index: index, Term: 2, Data: secret(index)}))
	}
	check(errors.Join(take(snapshots, 10, bytes.NewReader(secret(10))),
		stable.SetUint64([]byte("CurrentTerm"), 7), stable.Set([]byte("app"), secret(0))))

	var stream bytes.Buffer
	require.ErrorContains(t, backup.Write(t.Context(), &stream, logs, snapshots), "use WriteFiles")
	require.ErrorContains(t, backup.WriteFiles(t.Context(), &stream, files), "set Files.Stable")
	files.Stable = filepath.Join(dir, "stable.dat")
	require.NoError(t, backup.WriteFiles(t.Context(), &stream, files))
	assert.NotContains(t, stream.String(), "secret")
	requireTwoStores(t, stream.Bytes())
	assert.ErrorIs(t, backup.Verify(t.Context(), bytes.NewReader(stream.Bytes()[:stream.Len()-1])), lowtide.ErrCorrupt)
}

// Never write the fixture again: users have such files.
func TestTheFixtureOfTheSecondFormatRestoresWhole(t *testing.T) {
	requireTwoStores(t, must(os.ReadFile(filepath.Join("testdata", "format-2", "two-stores"))))
}

func TestWriteRecordsOtherNamesAndKeepsTheFirstFormatForTheUsualOnes(t *testing.T) {
	own := func(dir string) raft.SnapshotStore { return openSnapshots(t, dir, snapstore.Options{}) }
	rafts := func(dir string) raft.SnapshotStore { return must(raft.NewFileSnapshotStore(dir, 1, io.Discard)) }
	for _, open := range []func(string) raft.SnapshotStore{own, rafts} {
		for version, names := range map[byte][2]string{1: {"raft.db", ""}, 2: {"bolt", "snapshot"}} {
			old, made := t.TempDir(), t.TempDir()
			store, snapshots := openAt(t, nil, old, names[0]), open(filepath.Join(old, names[1]))
			fill(store, snapshots)
			var stream bytes.Buffer
			require.NoError(t, backup.Write(t.Context(), &stream, store, snapshots))
			assert.Equal(t, version, stream.Bytes()[len("lowtideB")])
			require.NoError(t, backup.Restore(t.Context(), &stream, made, alone))
			assert.EqualValues(t, 21, must(openAt(t, nil, made, names[0]).LastIndex()))
			assert.Len(t, must(open(filepath.Join(made, names[1])).List()), 1)
		}
	}
}
