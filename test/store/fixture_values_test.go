package store

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// This store has the flags for a values file and for the new time format. Like
// the other fixtures, it is never written again.
var (
	valuesFixture      = filepath.Join("testdata", "format-1-values")
	writeValuesFixture = flag.Bool("write-values-fixture", false, "write the store with a values file in testdata")
)

func valuesFixtureKeys() map[string][]byte {
	keys := map[string][]byte{
		"CurrentTerm": {0, 0, 0, 0, 0, 0, 0, 3}, "empty": {}, "long": bytes.Repeat([]byte("long"), 5000),
		"overwritten": []byte("in the values file"), "recent": []byte("in the keys file"),
	}
	for i := range 200 {
		keys[fmt.Sprint("key ", i)] = fmt.Append(nil, "value ", i)
	}
	return keys
}

func TestValuesFixtureOpensWhole(t *testing.T) {
	path, want := storePath(t), valuesFixtureKeys()
	require.NoError(t, os.CopyFS(path, os.DirFS(valuesFixture)))
	for i, opts := range []lowtide.Options{{ReadOnly: true}, {}, {}} {
		store, err := storetest.Open(path, opts, storetest.Env{})
		require.NoError(t, err)
		keys, err := store.Keys()
		require.NoError(t, err)
		require.Equal(t, want, keys)
		require.Equal(t, []lowtide.Hold{{Name: "feed", Index: 7}}, store.Holds())
		require.Equal(t, format.FlagValues|format.FlagNewTimeFormat, store.Flags())
		require.NoError(t, store.Verify(t.Context()))
		if !opts.ReadOnly {
			key := fmt.Sprint("added ", i)
			want[key] = want["long"]
			require.NoError(t, store.Set([]byte(key), want[key]))
		}
		require.NoError(t, store.Close())
	}
}

func TestWriteValuesFixture(t *testing.T) {
	if !*writeValuesFixture {
		t.Skip("it runs only with -write-values-fixture")
	}
	require.NoError(t, os.Mkdir(valuesFixture, 0o755), "a fixture is never overwritten")
	store, err := storetest.Open(valuesFixture, lowtide.Options{Retention: lowtide.Retention{Snapshots: raft.NewInmemSnapshotStore()}}, storetest.Env{})
	require.NoError(t, err)
	want, first := valuesFixtureKeys(), valuesFixtureKeys()
	first["overwritten"], first["recent"], first["long"] = []byte("dead"), []byte("dead"), []byte("dead")
	require.NoError(t, errors.Join(
		store.RaiseFlags(format.FlagNewTimeFormat), store.Hold("feed", 7),
		store.Set([]byte("long"), make([]byte, 1<<20)), store.SetKeys(first), // the second generation
		store.Set([]byte("overwritten"), want["overwritten"]), store.Set([]byte("long"), want["long"]),
		store.Set([]byte("recent"), want["recent"]), store.Close(),
	))
}
