package main

import (
	"bytes"
	"encoding/base64"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

// encrypted returns a node whose store and snapshot are encrypted, with its key file and
// what dump --data showed of it before.
func encrypted(t *testing.T) (n node, key, dumped string) {
	n = newNode(t, false, nil)
	dumped = run(t, exitFine, "dump", n.path, "--data", "--json").stdout
	keys, err := lowtide.StaticKeys(nodeKey)
	require.NoError(t, err)
	store, err := lowtide.Open(n.path, lowtide.Options{Keys: keys, Retention: lowtide.Retention{Snapshots: raft.NewInmemSnapshotStore()}})
	require.NoError(t, err)
	require.NoError(t, store.Set([]byte("app"), []byte("secret")))
	require.NoError(t, store.Purge(t.Context()))
	require.NoError(t, store.Close())
	n.sealedSnapshot(nodeKey)
	return n, keyFileOf(t, base64.StdEncoding.EncodeToString(nodeKey)+"\n"), dumped
}

func TestOnlyTheDataOfAnEncryptedStoreNeedsItsKey(t *testing.T) {
	n, key, dumped := encrypted(t)
	info := run(t, exitFine, "info", n.path, "--json").json()
	assert.Equal(t, "complete", info["encryption"])
	assert.Contains(t, info["keys"], object{"name": "app", "bytes": float64(len("secret"))})
	run(t, exitFine, "verify", n.path)
	run(t, exitFine, "peers", n.path, "--snapshots", n.dir)
	last := func(more ...string) object {
		return run(t, exitFine, append([]string{"dump", n.path, "--json", "--from", "200", "--to", "200"}, more...)...).json()
	}
	assert.Equal(t, last("--data", "--key-file", key)["bytes"], last()["bytes"])

	for _, more := range [][]string{nil, {"--key-file", keyFileOf(t, string(bytes.Repeat([]byte{1}, 32)))}} {
		r := run(t, exitError, append([]string{"dump", n.path, "--data"}, more...)...)
		assert.Contains(t, r.stderr, "--key-file")
		assert.Empty(t, r.stdout)
	}
	assert.Equal(t, dumped, run(t, exitFine, "dump", n.path, "--data", "--json", "--key-file", key).stdout)
}

func TestExportDecryptsAndMigrateEncrypts(t *testing.T) {
	n, key, _ := encrypted(t)
	before := contents(t, n.dir)
	assert.Contains(t, run(t, exitError, "export", n.path).stderr, "--key-file")
	assertSame(t, before, n.dir)
	exported := run(t, exitFine, "export", n.path, "--key-file", key)
	assert.Contains(t, exported.stderr, "the export is plain")
	assert.Regexp(t, `lowtide migrate .* --key-file `, exported.stdout, "the way back encrypts again")
	bolt, err := os.ReadFile(n.path)
	require.NoError(t, err)
	assert.True(t, bytes.Contains(bolt, []byte("secret")))

	assert.Contains(t, run(t, exitFine, "migrate", n.path, "--key-file", key).stdout, "was plain, and has been removed")
	left, err := filepath.Glob(n.path + ".stale-*")
	require.NoError(t, err)
	assert.Len(t, left, 1, "the encrypted store that the export set aside")
	for name, content := range contents(t, n.path) {
		assert.False(t, bytes.Contains([]byte(content), []byte("secret")), name)
	}
	assert.Equal(t, "complete", run(t, exitFine, "info", n.path, "--json").json()["encryption"])
	assert.Contains(t, run(t, exitFine, "migrate", n.path, "--key-file", key).stdout, "Its encryption was not changed")
}

func TestRepairNeedsNoKeyAndOneCopyOfTheRing(t *testing.T) {
	for _, lost := range [][]string{{"meta"}, {"keys"}, {"meta", "keys"}} {
		n, key, dumped := encrypted(t)
		for _, name := range lost {
			require.NoError(t, os.Truncate(filepath.Join(n.path, name), 10))
		}
		repair := []string{"repair", n.path, "--snapshots", n.dir, "--apply", "--accept-data-loss"}
		if len(lost) == 2 {
			before := contents(t, n.path)
			assert.Contains(t, run(t, exitError, repair...).stderr, "both files that had its data key are lost")
			assertSame(t, before, n.path)
			continue
		}
		assert.Equal(t, dumped, run(t, exitDamage, "dump", n.path, "--data", "--json", "--key-file", key).stdout)
		run(t, exitFine, repair...)
		assert.Equal(t, dumped, run(t, exitFine, "dump", n.path, "--data", "--json", "--key-file", key).stdout)
	}
}
