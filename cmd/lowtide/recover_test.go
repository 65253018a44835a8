package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// compacted returns a node whose log starts at 61.
func compacted(t *testing.T) node {
	return newNode(t, false, func(store *storetest.Store) {
		require.NoError(t, store.Release(holdName))
		require.NoError(t, store.DeleteRange(1, 60))
	})
}

func TestRecoverMakesASurvivorTheOnlyVoter(t *testing.T) {
	n := newNode(t, true, func(store *storetest.Store) {
		three := raft.Configuration{Servers: []raft.Server{self, {ID: "gone", Address: "a"}, {ID: "lost", Address: "b"}}}
		require.NoError(t, store.StoreLog(&raft.Log{Index: lastIndex + 1, Term: 4, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(three)}))
	})
	everything, old := contents(t, n.dir), contents(t, n.path)
	next := run(t, exitFine, "recover", n.path, "--snapshots", n.dir, "--peers", onlySelf(t), "--json").json()["next"].(string)
	assertSame(t, everything, n.dir)

	assert.Contains(t, run(t, exitFine, strings.Fields(strings.ReplaceAll(next, "'", ""))[1:]...).stdout, "Start this node with the ID n1 at n1:7000")
	assertSame(t, old, n.path+".before-recover")
	store := n.open()
	assert.Equal(t, []lowtide.Hold{{Name: "backup", Index: 200}, {Name: holdName, Index: 10}}, store.Holds())
	assert.EqualValues(t, lastIndex, n.startRaft(store))
}

func TestRecoverGoesBackToBeforeABadWrite(t *testing.T) {
	n := compacted(t)
	newer := n.snapshot(200, 20)
	everything, snapshot := contents(t, n.dir), contents(t, newer)
	line := []string{"recover", n.path, "--snapshots", n.dir, "--peers", onlySelf(t), "--apply"}
	assert.Contains(t, run(t, exitError, append(line, "--to-index", "99")...).stderr, "any index from 100 (2020-01-01T00:19:00Z) to 300")
	assert.Contains(t, run(t, exitError, append(line, "--to-index", "301")...).stderr, "ends at index 300")
	line = append(line, "--to-time", storedAt(150).Format(time.RFC3339))
	assert.Contains(t, run(t, exitError, line...).stdout, "--to-index 150 --apply --accept-data-loss")
	assertSame(t, everything, n.dir)

	report := run(t, exitFine, append(line, "--accept-data-loss", "--json")...).json()
	assert.Equal(t, object{"first": 151.0, "last": 300.0}, report["drops"])
	assert.Equal(t, []any{"backup"}, report["lost_holds"])
	assertSame(t, snapshot, report["kept_snapshots"].([]any)[0].(string))
	assert.EqualValues(t, 150, n.startRaft(n.open()))
}

func TestAnEncryptedNodeComesBackWithoutItsKey(t *testing.T) {
	n, key, _ := encrypted(t)
	entry := func(n node) any {
		run(t, exitError, "dump", n.path, "--data")
		return run(t, exitFine, "dump", n.path, "--from", "200", "--to", "200", "--data", "--json", "--key-file", key).json()["data"]
	}
	want, made := entry(n), vacant(t)
	require.NotEmpty(t, want)
	assert.Contains(t, run(t, exitFine, "restore", n.backUp(), made.dir, "--peers", onlySelf(t)).stdout, "It is encrypted")
	run(t, exitFine, "recover", n.path, "--snapshots", n.dir, "--peers", onlySelf(t), "--apply")
	assert.Equal(t, []any{want, want}, []any{entry(made), entry(n)})
}

func TestRecoverLeavesDamageToRepair(t *testing.T) {
	n := newNode(t, false, nil)
	flipEntry(50, 0)(n)
	assert.Contains(t, run(t, exitDamage, "recover", n.path, "--snapshots", n.dir, "--peers", onlySelf(t), "--apply").stderr, "lowtide repair "+shellWord(n.path)+" --snapshots "+shellWord(n.dir))
}

func (n node) onlySnapshot() string {
	found, err := filepath.Glob(filepath.Join(n.dir, "snapshots", "*"))
	require.NoError(n.t, err)
	require.Len(n.t, found, 1)
	return found[0]
}

func TestACompactedNodeWithoutASoundSnapshotCannotStart(t *testing.T) {
	for name, harm := range map[string]func(node){
		"damaged":     func(n node) { n.flip(filepath.Join(n.onlySnapshot(), "state.bin"), 3) },
		"undescribed": func(n node) { require.NoError(t, os.Remove(filepath.Join(n.onlySnapshot(), "meta.json"))) },
		"removed":     func(n node) { require.NoError(t, os.RemoveAll(n.onlySnapshot())) },
	} {
		t.Run(name, func(t *testing.T) {
			n := compacted(t)
			assert.Contains(t, run(t, exitFine, "verify", n.path, "--snapshots", n.dir).stdout, "can start from snapshot")
			harm(n)
			before := contents(t, n.dir)
			assert.Contains(t, run(t, exitFine, "verify", n.path).stdout, "--snapshots")
			for _, args := range [][]string{
				{"verify"}, {"repair", "--apply", "--accept-data-loss"}, {"backup", "-o", filepath.Join(n.dir, "backup")},
				{"recover", "--peers", onlySelf(t), "--apply", "--accept-data-loss"},
			} {
				r := run(t, exitDamage, append(args, n.path, "--snapshots", n.dir)...)
				assert.Contains(t, r.stdout+r.stderr, "his node cannot start")
			}
			assertSame(t, before, n.dir)
		})
	}
}

func TestVerifyTellsWhetherADamagedSnapshotStopsTheNode(t *testing.T) {
	n := newNode(t, false, nil)
	older, newer := n.onlySnapshot(), n.snapshot(200, 20)
	start := func() object {
		return run(t, exitDamage, "verify", n.path, "--snapshots", n.dir, "--json").json()["start"].(object)
	}
	n.flip(filepath.Join(older, "state.bin"), 3)
	assert.Equal(t, true, start()["can_start"])
	assert.Contains(t, fmt.Sprint(start()["rejected_snapshots"]), filepath.Base(older))

	n.flip(filepath.Join(newer, "state.bin"), 3)
	assert.Equal(t, false, start()["can_start"])
	assert.Contains(t, run(t, exitDamage, "repair", n.path, "--snapshots", n.dir).stdout, "Move them out")
	require.NoError(t, os.RemoveAll(older))
	require.NoError(t, os.RemoveAll(newer))
	assert.Contains(t, run(t, exitFine, "verify", n.path, "--snapshots", n.dir).stdout, "from its log alone")
}

func TestAnotherNodesSnapshotsAreRefusedOrWarnedOf(t *testing.T) {
	n, other := newNode(t, false, nil), newNode(t, false, nil)
	other.snapshot(200, 20)
	for _, args := range [][]string{{"verify"}, {"backup", "-o", "-"}, {"recover", "--peers", onlySelf(t)}} {
		assert.Contains(t, run(t, exitError, append(args, n.path, "--snapshots", other.dir)...).stderr, "another node's")
	}
	flipEntry(150, 0)(n)
	assert.Contains(t, run(t, exitError, "repair", n.path, "--snapshots", other.dir, "--apply").stderr, "another node's")

	require.NoError(t, os.Rename(filepath.Join(n.dir, "snapshots"), filepath.Join(n.dir, "elsewhere")))
	assert.Contains(t, run(t, exitDamage, "repair", n.path, "--snapshots", other.dir).stderr, "make sure that this node starts from")
}
