package main

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/storedir"
)

// onWAL returns a node that the real raft-wal wrote: entries 1 to 27 of term 7 in two segments,
// a vote in term 6, the number "epoch" and the 8 bytes "id".
func onWAL(t *testing.T) node {
	if binary.NativeEndian.Uint16([]byte{1, 0}) != 1 {
		t.Skip("a bolt file has the byte order of the machine that wrote it")
	}
	n := node{t: t, dir: t.TempDir()}
	n.path = filepath.Join(n.dir, "wal")
	require.NoError(t, os.CopyFS(n.path, os.DirFS(filepath.Join("testdata", "raft-wal"))))
	require.NoError(t, os.Mkdir(filepath.Join(n.dir, "snapshots"), 0o700))
	return n
}

func TestTheReadersTakeARaftWALAndSayTheSameOnceItIsMigrated(t *testing.T) {
	n := onWAL(t)
	before := contents(t, n.dir)
	read := func() string {
		info := run(t, exitFine, "info", n.path, "--json").json()
		assert.EqualValues(t, 7, info["term"])
		assert.EqualValues(t, 27, info["last_index"])
		assert.Contains(t, run(t, exitFine, "info", n.path).stdout, "for node-b in term 6")
		assert.Contains(t, run(t, exitFine, "peers", n.path, "--snapshots", n.dir).stdout, "n1:7000")
		assert.Contains(t, run(t, exitFine, "verify", n.path, "--snapshots", n.dir).stdout, "can start from its log alone")
		return run(t, exitFine, "hash", n.path).stdout
	}
	want := read()
	assert.Contains(t, run(t, exitFine, "info", n.path).stdout, "(a raft-wal directory)")
	assert.Contains(t, run(t, exitFine, "dump", n.path, "--tail", "1").stdout, "27")
	assert.Contains(t, run(t, exitError, "dump", n.path, "--follow").stderr, "leave out --follow")
	assert.Contains(t, run(t, exitError, "info", n.dir).stderr, shellWord(n.path)+" as PATH")
	assert.Contains(t, run(t, exitError, "info", n.file("wal-meta.db")).stderr, shellWord(n.path)+" as PATH")
	assert.Contains(t, run(t, exitError, "migrate", n.file("wal-meta.db")).stderr, shellWord(n.path)+" as PATH")
	assert.Contains(t, run(t, exitError, "repair", n.path, "--snapshots", n.dir).stderr, "lowtide migrate")
	run(t, exitFine, "migrate", n.path, "--dry-run")
	assertSame(t, before, n.dir)

	assert.Contains(t, run(t, exitFine, "migrate", n.path).stdout, "Back to raft-wal")
	assert.Contains(t, run(t, exitFine, "migrate", n.path).stdout, "already")
	assert.Equal(t, want, read())
	run(t, exitFine, "diff", n.path, n.path+".stale-27")
	assert.NotContains(t, run(t, exitFine, "verify", n.path, "--snapshots", n.dir).stdout, "wal-meta.db")
}

func TestADamagedRaftWALIsNamedAndNotMigrated(t *testing.T) {
	n := onWAL(t)
	const segment = "00000000000000000001-0000000000000000.wal"
	n.flip(n.file(segment), 500)
	before := contents(t, n.dir)
	for _, command := range []string{"dump", "hash", "migrate"} {
		assert.Contains(t, run(t, exitDamage, command, n.path).stderr, segment+" is damaged")
	}
	assertSame(t, before, n.dir)
}

// requireAsOnWAL checks a store that has come from onWAL, by whatever way.
func requireAsOnWAL(t *testing.T, path string) {
	t.Helper()
	store, err := lowtide.Open(path, lowtide.Options{ReadOnly: true})
	require.NoError(t, err)
	defer store.Close()
	epoch, _ := store.GetUint64([]byte("epoch"))
	id, _ := store.Get([]byte("id"))
	term, _ := store.GetUint64([]byte("CurrentTerm"))
	assert.EqualValues(t, 258, epoch)
	assert.Equal(t, "8 bytes!", string(id))
	assert.EqualValues(t, run(t, exitFine, "info", path, "--json").json()["term"], term)
	assert.True(t, term >= 7 && term < 1<<50, "the term is %d", term)
	assert.True(t, storedir.IsOrWasWAL(disk, path), "raft-wal would start empty on it")
}

func TestTheNumbersOfARaftWALOutlastEveryTool(t *testing.T) {
	n := onWAL(t)
	restore := func() {
		made := t.TempDir()
		restored := run(t, exitFine, "restore", n.backUp(), made, "--peers", onlySelf(t), "--json").json()
		assert.EqualValues(t, 27, restored["last_index"])
		stores, _ := filepath.Glob(filepath.Join(made, "*", "meta"))
		require.Len(t, stores, 1)
		requireAsOnWAL(t, filepath.Dir(stores[0]))
	}
	assert.Contains(t, run(t, exitFine, "backup", n.path, "--snapshots", n.dir, "-o", filepath.Join(t.TempDir(), "b")).stderr,
		"restores as a lowtide store")
	restore()
	run(t, exitFine, "migrate", n.path)
	restore()

	require.NoError(t, os.Remove(n.file("meta")))
	run(t, exitFine, "repair", n.path, "--snapshots", n.dir, "--apply", "--accept-data-loss")
	requireAsOnWAL(t, n.path)
	run(t, exitFine, "recover", n.path, "--snapshots", n.dir, "--peers", onlySelf(t), "--apply")
	requireAsOnWAL(t, n.path)

	assert.Contains(t, run(t, exitError, "export", n.path).stderr, "--uint64-key")
	run(t, exitFine, "export", n.path, "--uint64-key", "epoch", "--bytes-key", "id")
	run(t, exitFine, "migrate", n.path)
	epoch, _ := n.open().GetUint64([]byte("epoch"))
	assert.EqualValues(t, 258, epoch)
}

func TestMigrateLeavesAProgramsOwnBucketsOnlyOnRequest(t *testing.T) {
	n := newNode(t, false, nil)
	run(t, exitFine, "export", n.path)
	db, err := bbolt.Open(n.path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucket([]byte("users" + hostile))
		return err
	}))
	require.NoError(t, db.Close())
	assert.Contains(t, run(t, exitError, "migrate", n.path, "--dry-run").stderr, "--leave-buckets")
	assert.Contains(t, run(t, exitError, "migrate", n.path).stderr, "--leave-buckets")
	assert.Contains(t, run(t, exitFine, "migrate", n.path, "--leave-buckets").stderr, "stay behind")
}
