// The bolt under raft-boltdb v1 fails the pointer checks that -race turns on.

//go:build !race

package migrations

import (
	"testing"

	"github.com/hashicorp/raft"
	v1 "github.com/hashicorp/raft-boltdb"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/migrate"
)

func TestThereAndBackWithV1(t *testing.T) {
	s, path := awkward(), newPath(t)
	open := func() anyStore {
		store, err := v1.NewBoltStore(path)
		require.NoError(t, err)
		return store
	}
	s.fill(t, open())
	empties := readEmpties(t, s, open())
	require.NoError(t, migrate.FromBolt(t.Context(), path, migrate.Options{}))
	s.requireIn(t, openStore(t, path))
	require.NoError(t, migrate.ToBolt(t.Context(), path, migrate.Options{}))
	for _, entry := range s.entries {
		if len(entry.Data)+len(entry.Extensions) == 0 {
			entry.Data, entry.Extensions = empties[entry.Index].Data, empties[entry.Index].Extensions
		}
	}
	s.requireIn(t, open())
}

// readEmpties returns the entries with no bytes as v1 reads them. Whether empty stays apart from nil
// depends on its go-msgpack, which is v0.5.5 in this module and v1.1.5 in the workspace.
func readEmpties(t *testing.T, s state, store anyStore) map[uint64]raft.Log {
	defer store.Close()
	empties := map[uint64]raft.Log{}
	for _, entry := range s.entries {
		if len(entry.Data)+len(entry.Extensions) == 0 {
			var read raft.Log
			require.NoError(t, store.GetLog(entry.Index, &read))
			empties[entry.Index] = read
		}
	}
	return empties
}
