package main

import (
	"errors"
	"io/fs"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/migrate"
)

// raft-wal keeps numbers little-endian, so a copy of the bytes would turn term 7
// into term 7<<56.
func TestFromStoresCopiesARaftWAL(t *testing.T) {
	const entries, kept = 3000, 2500
	e := tinyEnv(t)
	require.NoError(t, e.scoped(func() error {
		old, err := e.newLog(engine{walName, openWAL})
		require.NoError(t, err)
		require.NoError(t, errors.Join(e.fill(old, entries, kib), old.keep(kept),
			old.SetUint64([]byte("CurrentTerm"), 7), old.SetUint64([]byte("LastVoteTerm"), 6),
			old.Set([]byte("LastVoteCand"), []byte("node-b")), old.SetUint64([]byte("epoch"), 258)))

		path, opts := e.path(), migrate.Options{Uint64Keys: []string{"epoch"}, Keys: []string{"never set"}}
		require.ErrorIs(t, migrate.FromStores(t.Context(), old.path, old, old, opts), fs.ErrExist)
		require.NoError(t, migrate.FromStores(t.Context(), path, old, old, opts))
		store, err := lowtide.Open(path, lowtide.Options{})
		require.NoError(t, err)
		e.atEnd(store.Close)

		require.EqualValues(t, kept, store.Stats().Entries)
		for index := old.first; index <= entries; index++ {
			var want, got raft.Log
			require.NoError(t, errors.Join(old.GetLog(index, &want), store.GetLog(index, &got)))
			require.True(t, want.AppendedAt.Equal(got.AppendedAt))
			got.AppendedAt = want.AppendedAt
			require.Equal(t, want, got)
		}
		for key, want := range map[string]uint64{"CurrentTerm": 7, "LastVoteTerm": 6, "epoch": 258} {
			got, err := store.GetUint64([]byte(key))
			require.NoError(t, err)
			require.Equal(t, want, got, key)
		}
		vote, err := store.Get([]byte("LastVoteCand"))
		require.NoError(t, err)
		require.Equal(t, "node-b", string(vote))
		_, err = store.Get([]byte("never set"))
		require.ErrorIs(t, err, lowtide.ErrKeyNotFound)

		_, err = lowtide.Open(old.path, lowtide.Options{})
		require.ErrorContains(t, err, "migrate.FromWAL")
		return nil
	}))
}
