package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
)

func TestMigrateRefusesANodeThatCouldNotStart(t *testing.T) {
	refuse := func(n node, why string, flags ...string) {
		t.Helper()
		before, args := contents(t, n.dir), append([]string{"migrate", n.path}, flags...)
		assert.Contains(t, run(t, exitDamage, append(args, "--dry-run")...).stderr, why)
		assert.Contains(t, run(t, exitDamage, args...).stderr, why)
		assertSame(t, before, n.dir)
	}
	laterSnapshot := func(n node) {
		sink, err := n.snapshots().Create(1, 400, 9, raft.Configuration{Servers: members[1]}, 1, transportOfSelf())
		require.NoError(t, err)
		require.NoError(t, sink.Close())
	}
	bolt := newNode(t, false, nil)
	run(t, exitFine, "export", bolt.path)
	for _, n := range []node{bolt, onWAL(t)} {
		elsewhere := node{t: t, dir: t.TempDir()}
		laterSnapshot(elsewhere)
		refuse(n, "it has been in term 9", "--snapshots", elsewhere.dir)
		laterSnapshot(n)
		refuse(n, "it has been in term 9")
	}
	n, stable := twoStores(t, nodeTerm)
	laterSnapshot(n)
	refuse(n, "it has been in term 9", "--stable", stable)
}

func transportOfSelf() raft.Transport {
	_, transport := raft.NewInmemTransport(self.Address)
	return transport
}

func TestMigrateTakesEachHalfOfANode(t *testing.T) {
	n, stable := twoStores(t, nodeTerm)
	for _, path := range []string{n.path, stable} {
		run(t, exitFine, "export", path)
		run(t, exitFine, "migrate", path)
	}
}

func TestMigrateTakesACompactedLogWhoseSnapshotsAreElsewhere(t *testing.T) {
	n := newNode(t, false, nil)
	run(t, exitFine, "export", n.path)
	logs, err := bbolt.Open(n.path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, logs.Update(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("logs")).Delete([]byte{7: 1})
	}))
	require.NoError(t, logs.Close())
	require.NoError(t, os.RemoveAll(filepath.Join(n.dir, "snapshots")))
	run(t, exitFine, "migrate", n.path, "--dry-run")
	n.snapshots() // an empty directory
	assert.Contains(t, run(t, exitDamage, "migrate", n.path, "--snapshots", n.dir).stderr, "entries 1-1 are neither")
	run(t, exitFine, "migrate", n.path)
}

func TestRestoreRefusesANodeUnderOtherNames(t *testing.T) {
	file := newNode(t, false, nil).backUp()
	bolt, _ := twoStores(t, nodeTerm)
	run(t, exitFine, "export", bolt.path)
	store, _ := twoStores(t, nodeTerm)
	for _, n := range []node{bolt, store, onWAL(t)} {
		require.NoError(t, os.RemoveAll(filepath.Join(n.dir, "snapshots")))
		before := contents(t, n.dir)
		assert.Contains(t, run(t, exitError, "restore", file, n.dir, "--peers", onlySelf(t)).stderr, "under other names")
		assertSame(t, before, n.dir)
	}

	dir := t.TempDir()
	own, err := bbolt.Open(filepath.Join(dir, "users.db"), 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, own.Close())
	require.NoError(t, os.WriteFile(filepath.Join(dir, "state.sqlite"), []byte("state"), 0o600))
	run(t, exitFine, "restore", file, dir, "--peers", onlySelf(t))
}

func TestABackupOfABoltFileRestoresAsAStore(t *testing.T) {
	n, made, file := newNode(t, false, nil), vacant(t), filepath.Join(t.TempDir(), "backup")
	run(t, exitFine, "export", n.path)
	assert.Contains(t, run(t, exitFine, "backup", n.path, "--snapshots", n.dir, "-o", file).stderr,
		"restores as a lowtide store")
	run(t, exitFine, "restore", file, made.dir, "--peers", onlySelf(t))
	assert.EqualValues(t, lastIndex, made.startRaft(made.open()))
}

func TestABackupGivesAnEntryWithoutATimeThatOfTheNext(t *testing.T) {
	n, file := vacant(t), filepath.Join(t.TempDir(), "backup")
	require.NoError(t, os.MkdirAll(filepath.Join(n.dir, "snapshots"), 0o700))
	store, err := lowtide.Open(n.path, lowtide.Options{})
	require.NoError(t, err)
	require.NoError(t, store.SetUint64([]byte("CurrentTerm"), 2))
	require.NoError(t, store.StoreLogs([]*raft.Log{
		{Index: 1, Term: 1, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(raft.Configuration{Servers: members[1]})},
		{Index: 2, Term: 2, Type: raft.LogNoop, AppendedAt: longAgo.AddDate(1, 0, 0)},
	}))
	require.NoError(t, store.Close())
	run(t, exitFine, "export", n.path)
	run(t, exitFine, "backup", n.path, "--snapshots", n.dir, "-o", file)
	made := vacant(t)
	run(t, exitFine, "restore", file, made.dir, "--peers", onlySelf(t))
	for _, path := range []string{file, made.path} {
		assert.Equal(t, "2021-01-01T00:00:00Z", dump(t, exitFine, path)[0].StoredAt, path)
	}
}
