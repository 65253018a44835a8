package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/snapstore"
)

// justGivenAKey returns a node that has a key and has encrypted nothing yet, and the key's file.
func justGivenAKey(t *testing.T) (n node, key string) {
	n = newNode(t, false, nil)
	keys, err := lowtide.StaticKeys(nodeKey)
	require.NoError(t, err)
	opts := lowtide.Options{Keys: keys, Retention: lowtide.Retention{Snapshots: raft.NewInmemSnapshotStore()}}
	store, err := storetest.Open(n.path, opts, storetest.Env{Manual: true})
	require.NoError(t, err)
	require.NoError(t, store.Close())
	return n, keyFileOf(t, string(nodeKey))
}

// sealedSnapshot replaces the node's snapshot with one under key.
func (n node) sealedSnapshot(key []byte) {
	require.NoError(n.t, os.RemoveAll(filepath.Join(n.dir, "snapshots")))
	keys, err := lowtide.StaticKeys(key)
	require.NoError(n.t, err)
	store, err := snapstore.Open(n.dir, snapstore.Options{Keys: keys})
	require.NoError(n.t, err)
	defer store.Close()
	sink, err := store.Create(1, snapshotIndex, 2, raft.Configuration{Servers: members[20]}, 20, nil)
	require.NoError(n.t, err)
	require.NoError(n.t, binary.Write(sink, binary.BigEndian, uint64(snapshotIndex)))
	require.NoError(n.t, sink.Close())
}

func TestInfoSaysWhatIsStillPlain(t *testing.T) {
	n, _ := justGivenAKey(t)
	require.NoError(t, os.Mkdir(n.path+".damaged", 0o700))
	info := run(t, exitFine, "info", n.path, "--json").json()
	assert.Equal(t, "partial", info["encryption"])
	assert.Subset(t, info["plain"], object{"entries": float64(lastIndex), "files": true, "snapshots": 1.0})
	assert.Regexp(t, `300 entries, 1 snapshot, 1 old copy.*\n.*\.damaged"? \(yours to remove`, run(t, exitFine, "info", n.path).stdout)
	assert.Contains(t, run(t, exitFine, "verify", n.path).stdout, "only partly encrypted")
}

func TestAnUnfinishedBackupIsAPlainCopyOnlyIfItHasNoKey(t *testing.T) {
	n, _, _ := encrypted(t)
	for from, want := range map[node]string{n: "complete", newNode(t, false, nil): "partial"} {
		run(t, exitFine, "backup", from.path, "--snapshots", from.dir, "-o", filepath.Join(n.dir, ".lowtide-AAAAAAAA.partial"))
		assert.Equal(t, want, run(t, exitFine, "info", n.path, "--json").json()["encryption"])
	}
}

func TestInfoDoesNotVouchForSnapshotsThatItHasNotSeen(t *testing.T) {
	n, _, _ := encrypted(t)
	keys, err := lowtide.StaticKeys(nodeKey)
	require.NoError(t, err)
	store, err := lowtide.Open(n.path, lowtide.Options{Keys: keys, Retention: lowtide.Retention{Snapshots: n.snapshots()}})
	require.NoError(t, err)
	require.NoError(t, errors.Join(store.DeleteRange(1, 5), store.Close()))
	elsewhere := filepath.Join(n.dir, "elsewhere")
	require.NoError(t, os.Rename(filepath.Join(n.dir, "snapshots"), elsewhere))
	assert.Equal(t, "partial", run(t, exitFine, "info", n.path, "--json").json()["encryption"])
	assert.Equal(t, "complete", run(t, exitFine, "info", n.path, "--snapshots", elsewhere, "--json").json()["encryption"])
}

func TestABackupOfANodeWithAKeyHasNothingPlainOrIsRefused(t *testing.T) {
	n, key := justGivenAKey(t)
	file := filepath.Join(t.TempDir(), "backup")
	backup := []string{"backup", n.path, "--snapshots", n.dir, "-o", file}
	assert.Contains(t, run(t, exitError, backup...).stderr, "this snapshot is still plain")
	other := keyFileOf(t, string(bytes.Repeat([]byte{1}, 32)))
	assert.Contains(t, run(t, exitError, append(backup, "--key-file", other)...).stderr, "needs the key with fingerprint")
	assert.NoFileExists(t, file)

	assert.Equal(t, true, run(t, exitFine, append(backup, "--key-file", key, "--json")...).json()["encrypted"])
	content, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.False(t, bytes.Contains(content, []byte("secret")) || bytes.Contains(content, []byte("<150>")))
	assert.Contains(t, run(t, exitFine, "verify", file, "--key-file", key).stdout, "200 entries, 1 stable value and 1 snapshot")

	n.sealedSnapshot(nodeKey)
	assert.Contains(t, run(t, exitError, backup...).stderr, "entries from 100 to 300 are still plain")
}

func TestBackupAndRestoreSayThatASnapshotEncryptedOnTheWayNeedsSnapstore(t *testing.T) {
	n, key := justGivenAKey(t)
	file := filepath.Join(t.TempDir(), "backup")
	backup := run(t, exitFine, "backup", n.path, "--snapshots", n.dir, "-o", file, "--key-file", key)
	assert.Contains(t, backup.stderr, "needs snapstore")
	text := run(t, exitFine, "restore", file, t.TempDir(), "--peers", onlySelf(t)).stdout
	assert.Contains(t, text, "the node needs snapstore with that key: raft's own snapshot store\ncannot read it")
	assert.Contains(t, run(t, exitFine, "restore", file, t.TempDir(), "--peers", onlySelf(t), "--json").stdout, `"needs_snapstore": true`)
}

func TestABackupWithAnythingPlainIsNotCalledEncrypted(t *testing.T) {
	n := newNode(t, false, nil)
	n.sealedSnapshot(nodeKey)
	file := filepath.Join(t.TempDir(), "backup")
	reports := []any{
		run(t, exitFine, "backup", n.path, "--snapshots", n.dir, "-o", file, "--json").json(),
		run(t, exitFine, "verify", file, "--json").json()["backup"],
	}
	for _, report := range reports {
		assert.Subset(t, report, object{"encrypted": false, "encryption": "partial"})
	}
	assert.Equal(t, "partial", run(t, exitFine, "info", file, "--json").json()["encryption"])
	text := run(t, exitFine, "verify", file).stdout
	assert.Contains(t, text, "plain: 200 entries, 1 stable value")
	assert.NotContains(t, text, "encrypted")
}

func TestAWrongKeyIsToldFromTheRightOneByItsFingerprint(t *testing.T) {
	n, _, _ := encrypted(t)
	fingerprint := run(t, exitFine, "info", n.path, "--json").json()["key_fingerprint"].(string)
	assert.Contains(t, run(t, exitFine, "info", n.path).stdout, fingerprint)
	other := keyFileOf(t, string(bytes.Repeat([]byte{1}, 32)))
	for _, args := range [][]string{{"dump", n.path, "--data"}, {"verify", n.path}} {
		assert.Contains(t, run(t, exitError, append(args, "--key-file", other)...).stderr, "needs the key with fingerprint "+fingerprint)
	}
}

func TestVerifyWithAKeyFindsWhatChecksumsCannot(t *testing.T) {
	n, key, _ := encrypted(t)
	assert.Contains(t, run(t, exitFine, "verify", n.path, "--key-file", key).stdout, "297 entries, 2 stable values and 1 snapshot")

	config := ondisk.At(vfs.OS{}, n.path)
	config.Keyless = true
	store, err := ondisk.Open(config)
	require.NoError(t, err)
	var entry raft.Log
	require.NoError(t, store.Read(lastIndex, &entry))
	entry.Index++
	require.NoError(t, store.AppendAt([]*raft.Log{&entry}, longAgo))
	value, err := store.Get("app")
	require.NoError(t, err)
	require.NoError(t, store.SetKeys(map[string][]byte{"moved": value}))
	require.NoError(t, store.Close())

	file := filepath.Join(t.TempDir(), "backup")
	run(t, exitFine, "backup", n.path, "--snapshots", n.dir, "-o", file)
	for _, path := range []string{n.path, file} {
		run(t, exitFine, "verify", path)
		assert.Regexp(t, `2 items:\n.*entry 301.*\n.*"moved"`, run(t, exitDamage, "verify", path, "--key-file", key).stdout)
	}
}

func TestVerifyWithAKeyFindsASnapshotUnderAnother(t *testing.T) {
	n, key, _ := encrypted(t)
	n.sealedSnapshot(bytes.Repeat([]byte{1}, 32))
	file := filepath.Join(t.TempDir(), "backup")
	run(t, exitFine, "backup", n.path, "--snapshots", n.dir, "-o", file)
	for _, path := range []string{n.path, file} {
		assert.Regexp(t, "snapshot.*another key", run(t, exitError, "verify", path, "--key-file", key).stderr)
	}
}

func TestADamagedCopyIsPlainOnlyIfItsOtherSmallFileSaysSo(t *testing.T) {
	for _, file := range []string{"meta", "keys"} {
		complete, _, _ := encrypted(t)
		partial, _ := justGivenAKey(t)
		for want, n := range map[bool]node{false: complete, true: partial} {
			flipEveryImage(file)(n)
			run(t, exitFine, "repair", n.path, "--snapshots", n.dir, "--apply", "--accept-data-loss")
			info := run(t, exitFine, "info", n.path).stdout
			assert.Equal(t, want, strings.Contains(info, "Plain copy"), "%s: %s", file, info)
		}
	}
}
