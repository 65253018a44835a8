package store

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// This store was plain for its first three entries and one value, and has not been purged.
// Its key is 32 bytes of 1. Like the other fixtures, it is never written again.
var (
	sealedFixture      = filepath.Join("testdata", "format-1-sealed")
	writeSealedFixture = flag.Bool("write-sealed-fixture", false, "write the encrypted store in testdata")
)

func sealedFixtureEntries() []*raft.Log {
	return append(entriesAt(1, 4, 20), membershipAt(5, 1, "a"),
		&raft.Log{Index: 6, Term: 2, Type: raft.LogNoop},
		&raft.Log{Index: 7, Term: 2, Data: []byte{}, Extensions: []byte{}},
		&raft.Log{Index: 1 << 33, Term: 3, Data: []byte("data"), Extensions: []byte("extensions"), AppendedAt: time.Unix(1_700_000_000, 500).UTC()})
}

func TestSealedFixtureOpensWhole(t *testing.T) {
	path := storePath(t)
	require.NoError(t, os.CopyFS(path, os.DirFS(sealedFixture)))
	for i, opts := range []lowtide.Options{{ReadOnly: true, Keys: keysOf(t, 1)}, {Keys: keysOf(t, 2, 1)}, {Keys: keysOf(t, 2)}} {
		store := openIn(t, path, opts, storetest.Env{Manual: true})
		requireWhole(t, store, sealedFixtureEntries(), 1<<33)
		keys, err := store.Keys()
		require.NoError(t, err)
		require.Equal(t, map[string][]byte{"before": []byte("plain"), "after": []byte("sealed"), "LastVoteCand": []byte("a")}, keys)
		require.Equal(t, format.FlagSealed, store.Flags()&^format.FlagDataKeys)
		require.Equal(t, []uint64{3, 3, 0}[i], store.Stats().PlainEntries)
		if !opts.ReadOnly {
			require.NoError(t, store.Purge(t.Context()))
		}
		require.NoError(t, errors.Join(store.Verify(t.Context()), store.Close()))
	}
}

func TestWriteSealedFixture(t *testing.T) {
	if !*writeSealedFixture {
		t.Skip("it runs only with -write-sealed-fixture")
	}
	require.NoError(t, os.Mkdir(sealedFixture, 0o755), "a fixture is never overwritten")
	entries, store := sealedFixtureEntries(), openStore(t, sealedFixture, lowtide.Options{})
	require.NoError(t, errors.Join(store.StoreLogs(entries[:3]), store.Set([]byte("before"), []byte("plain")), store.Close()))
	store = openStore(t, sealedFixture, lowtide.Options{Keys: keysOf(t, 1)})
	require.NoError(t, errors.Join(
		store.StoreLogs(entries[3:]), store.Set([]byte("after"), []byte("sealed")), store.Set([]byte("LastVoteCand"), []byte("a")), store.Close(),
	))
}
