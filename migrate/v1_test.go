// The bolt under raft-boltdb v1 fails the pointer checks that -race turns on.

//go:build !race

package migrate

import (
	"testing"

	v1 "github.com/hashicorp/raft-boltdb"
	"github.com/stretchr/testify/require"
)

func TestThereAndBackWithV1(t *testing.T) {
	s, path := awkward(), newPath(t)
	open := func() anyStore {
		store, err := v1.NewBoltStore(path)
		require.NoError(t, err)
		return store
	}
	s.fill(t, open())
	require.NoError(t, FromBolt(t.Context(), path, Options{}))
	s.requireIn(t, openStore(t, path))
	require.NoError(t, ToBolt(t.Context(), path, Options{}))
	for _, entry := range s.entries {
		if len(entry.Data)+len(entry.Extensions) == 0 { // v1 reads empty as nil
			entry.Data, entry.Extensions = nil, nil
		}
	}
	s.requireIn(t, open())
}
