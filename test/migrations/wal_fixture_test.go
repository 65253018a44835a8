//go:build linux || darwin

package migrations

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/migrate"
)

// The first is a store with the flag for raft-wal's byte order, and the second is the raft-wal
// that it was made from. Like the other fixtures, they are never written again.
var (
	littleEndianFixture = filepath.Join("..", "store", "testdata", "format-1-little-endian")
	walFixture          = filepath.Join("..", "..", "cmd", "lowtide", "testdata", "raft-wal")
	writeWALFixtures    = flag.Bool("write-wal-fixtures", false, "write a raft-wal, and the store that is migrated from it")
)

func walFixtureState() state {
	s := steady(27, 30)
	s.entries[0].Type = raft.LogConfiguration
	s.entries[0].Data = raft.EncodeConfiguration(raft.Configuration{Servers: []raft.Server{{ID: "n1", Address: "n1:7000"}}})
	return s
}

func TestLittleEndianFixtureOpensWhole(t *testing.T) {
	path := newPath(t)
	require.NoError(t, os.CopyFS(path, os.DirFS(littleEndianFixture)))
	for range 2 {
		store := openStore(t, path)
		require.Equal(t, format.FlagLittleEndian, store.Flags())
		require.NoError(t, store.Verify(t.Context()))
		walFixtureState().requireAsInWAL(t, store)
	}
	requireOldBuildFails(t, path)
}

func TestWriteWALFixtures(t *testing.T) {
	if !*writeWALFixtures {
		t.Skip("it runs only with -write-wal-fixtures")
	}
	path := walFixtureState().inWAL(t)
	require.NoError(t, os.CopyFS(walFixture, os.DirFS(path)), "a fixture is never overwritten")
	require.NoError(t, migrate.FromWAL(t.Context(), path, migrate.Options{SegmentSize: 64 << 10}))
	require.NoError(t, os.CopyFS(littleEndianFixture, os.DirFS(path)))
}
