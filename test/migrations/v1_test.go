// The bolt under raft-boltdb v1 fails the pointer checks that -race turns on.

//go:build !race

package migrations

import (
	"testing"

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
	require.NoError(t, migrate.FromBolt(t.Context(), path, migrate.Options{}))
	s.requireIn(t, openStore(t, path))
	require.NoError(t, migrate.ToBolt(t.Context(), path, migrate.Options{}))
	for _, entry := range s.entries {
		if len(entry.Data)+len(entry.Extensions) == 0 { // v1 reads empty as nil
			entry.Data, entry.Extensions = nil, nil
		}
	}
	s.requireIn(t, open())
}
