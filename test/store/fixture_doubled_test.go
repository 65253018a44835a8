package store

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
)

// This store's meta and keys files are doubled, and are as a power cut leaves them: only one side of
// each has the last update. Like the other fixtures, it is never written again.
var (
	doubledFixture      = filepath.Join("testdata", "format-1-doubled")
	writeDoubledFixture = flag.Bool("write-doubled-fixture", false, "write the store with doubled small files in testdata")
	doubledFixtureKeys  = map[string]string{format.MetaName: "LastVoteCand", format.KeysName: "other"}
)

func TestDoubledFixtureOpensWholeWithAnyBlockBad(t *testing.T) {
	for name, key := range doubledFixtureKeys {
		for block := range 4 {
			path := storePath(t)
			require.NoError(t, os.CopyFS(path, os.DirFS(doubledFixture)))
			data, err := os.ReadFile(filepath.Join(path, name))
			require.NoError(t, err)
			clear(data[block*format.BlockSize:][:format.BlockSize])
			require.NoError(t, os.WriteFile(filepath.Join(path, name), data, 0o600))
			for _, opts := range []lowtide.Options{{ReadOnly: true}, {}} {
				store, err := lowtide.Open(path, opts)
				require.NoError(t, err)
				value, err := store.Get([]byte(key))
				require.NoError(t, errors.Join(err, store.Close()))
				require.Equal(t, "new", string(value))
			}
		}
	}
}

func TestWriteDoubledFixture(t *testing.T) {
	if !*writeDoubledFixture {
		t.Skip("it runs only with -write-doubled-fixture")
	}
	require.NoError(t, os.Mkdir(doubledFixture, 0o755), "a fixture is never overwritten")
	path := storePath(t)
	store, err := lowtide.Open(path, lowtide.Options{})
	require.NoError(t, err)
	defer store.Close()
	for name, key := range doubledFixtureKeys {
		set := func(value string) []byte {
			require.NoError(t, store.Set([]byte(key), []byte(value)))
			data, err := os.ReadFile(filepath.Join(path, name))
			require.NoError(t, err)
			return data
		}
		before, after := set("old"), set("new")
		for _, block := range []int{0, 2} {
			copy(after[block*format.BlockSize:][:format.BlockSize], before[block*format.BlockSize:])
		}
		require.NoError(t, os.WriteFile(filepath.Join(doubledFixture, name), after, 0o644))
	}
}
