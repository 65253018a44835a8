package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoCommandPassesAStoreThatWasMadeAgainBesideItsSnapshots(t *testing.T) {
	// The new store's term may have caught up with the snapshot's.
	for _, term := range []uint64{1, nodeTerm} {
		n := newNode(t, false, nil)
		require.NoError(t, os.RemoveAll(n.path))
		store := n.open()
		require.NoError(t, store.SetUint64([]byte("CurrentTerm"), term))
		require.NoError(t, store.StoreLog(&raft.Log{Index: snapshotIndex + 1, Term: 1}))
		require.NoError(t, store.Close())

		before := contents(t, n.dir)
		for _, args := range [][]string{
			{"verify"}, {"repair"}, {"backup", "-o", filepath.Join(t.TempDir(), "backup")},
			{"recover", "--peers", onlySelf(t), "--apply"},
		} {
			r := run(t, exitDamage, append(args, n.path, "--snapshots", n.dir)...)
			assert.Contains(t, r.stdout+r.stderr, "the store was deleted or replaced", args)
		}
		assertSame(t, before, n.dir)
	}
}

func TestANodeThatInstalledASnapshotOverALongerLogStartsAfterARepair(t *testing.T) {
	n := newNode(t, false, nil)
	_, transport := raft.NewInmemTransport(self.Address)
	sink, err := n.snapshots().Create(1, 200, nodeTerm, raft.Configuration{Servers: members[20]}, 20, transport)
	require.NoError(t, err)
	require.NoError(t, sink.Close())
	run(t, exitFine, "verify", n.path, "--snapshots", n.dir)

	n.flip(n.find(15))
	run(t, exitFine, "repair", n.path, "--snapshots", n.dir, "--apply")
	run(t, exitFine, "verify", n.path, "--snapshots", n.dir)
}
