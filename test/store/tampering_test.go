package store

import (
	"bytes"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

// stored is what someone without the key can read of a store, and build another from.
// That one has good checksums, whatever was changed in between.
type stored struct {
	*ondisk.Stored
	entries []*raft.Log
	Keys    map[string][]byte
}

func keyless(path string) ondisk.Config {
	config := ondisk.At(vfs.OS{}, path)
	config.Keyless = true
	return config
}

func storedForm(t testing.TB, path string) (s stored) {
	store, err := ondisk.OpenReadOnly(keyless(path))
	require.NoError(t, err)
	defer store.Close()
	s.Stored, err = store.Stored()
	require.NoError(t, err)
	defer s.Release()
	s.Keys = map[string][]byte{}
	require.NoError(t, s.EachKey(func(key string, value []byte) error {
		s.Keys[key] = bytes.Clone(value)
		return nil
	}))
	require.NoError(t, s.Walk(0, math.MaxUint64, func(entry *raft.Log, _ time.Time) error {
		s.entries = append(s.entries, entry)
		return nil
	}))
	return s
}

func (s stored) rebuild(t testing.TB) string {
	path := storePath(t)
	c, err := ondisk.Create(vfs.OS{}, path, 0, nil)
	require.NoError(t, err)
	require.NoError(t, errors.Join(c.Adopt(s.Flags, s.KeyRing), c.AppendAt(s.entries, time.Now()), c.SetKeys(s.Keys), c.Close()))
	return path
}

// openChanged opens a copy of the store at path after change, and does not verify it.
func openChanged(t *testing.T, path string, change func(*stored)) *lowtide.Store {
	s := storedForm(t, path)
	change(&s)
	store, err := storetest.Open(s.rebuild(t), withKeys(keysOf(t, 1)), storetest.Env{Manual: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store.Store
}

func TestEncryptedStoreIsCopiedWithoutItsKey(t *testing.T) {
	recovered := membershipAt(6, 2, "only")
	store := openChanged(t, sealedStore(t), func(s *stored) {
		s.entries, s.Keys["CurrentTerm"] = append(s.entries, recovered), []byte("\x00\x00\x00\x00\x00\x00\x00\x02")
	})
	for _, want := range append(entriesAt(1, 5, 100), recovered) {
		var got raft.Log
		require.NoError(t, store.GetLog(want.Index, &got))
		require.Equal(t, *want, got)
	}
	requireValue(t, store, "a", "secret a")
	require.NoError(t, store.Verify(t.Context()))
}

func TestChangedEntriesAreRefused(t *testing.T) {
	path, other := sealedStore(t), storedForm(t, sealedStore(t))
	for name, change := range map[string]func(e *raft.Log, s *stored){
		"a bit flipped":      func(e *raft.Log, _ *stored) { e.Data[60] ^= 1 },
		"its marker":         func(e *raft.Log, _ *stored) { e.Data[5] ^= 1 },
		"its shape":          func(e *raft.Log, _ *stored) { e.Data[12] ^= 8 },
		"cut short":          func(e *raft.Log, _ *stored) { e.Data = e.Data[:50] },
		"its term":           func(e *raft.Log, _ *stored) { e.Term++ },
		"its type":           func(e *raft.Log, _ *stored) { e.Type = raft.LogNoop },
		"made a membership":  func(e *raft.Log, _ *stored) { e.Type = raft.LogConfiguration },
		"its time":           func(e *raft.Log, _ *stored) { e.AppendedAt = time.Now() },
		"extensions added":   func(e *raft.Log, _ *stored) { e.Extensions = []byte("x") },
		"swapped":            func(e *raft.Log, s *stored) { e.Data, s.entries[3].Data = s.entries[3].Data, e.Data },
		"from another store": func(e *raft.Log, _ *stored) { e.Data = other.entries[2].Data },
		"replaced by plain":  func(e *raft.Log, _ *stored) { *e = *entryAt(3, 100) },
		"replaced by a noop": func(e *raft.Log, _ *stored) { e.Type, e.Data = raft.LogNoop, nil },
	} {
		t.Run(name, func(t *testing.T) {
			store := openChanged(t, path, func(s *stored) { change(s.entries[2], s) })
			var entry raft.Log
			damage, ok := errors.AsType[*lowtide.CorruptError](store.GetLog(3, &entry))
			require.True(t, ok)
			require.Equal(t, uint64(3), damage.FirstIndex)
			require.Zero(t, entry)
			require.Equal(t, uint64(1), store.Stats().CorruptReads)
			require.ErrorIs(t, store.Verify(t.Context()), lowtide.ErrCorrupt)
			require.ErrorIs(t, ondisk.Of(store).Walk(0, 5, func(*raft.Log, time.Time) error { return nil }), lowtide.ErrCorrupt)
			require.NoError(t, store.GetLog(2, &entry))
		})
	}
}

func TestChangedValuesAreRefused(t *testing.T) {
	path := sealedStore(t)
	for name, change := range map[string]func(*stored){
		"a bit flipped":     func(s *stored) { s.Keys["a"][30] ^= 1 },
		"swapped":           func(s *stored) { s.Keys["a"], s.Keys["b"] = s.Keys["b"], s.Keys["a"] },
		"an entry":          func(s *stored) { s.Keys["a"] = s.entries[0].Data },
		"replaced by plain": func(s *stored) { s.Keys["a"] = []byte("secret a") },
	} {
		t.Run(name, func(t *testing.T) {
			store := openChanged(t, path, change)
			_, err := store.Get([]byte("a"))
			require.ErrorIs(t, err, lowtide.ErrCorrupt)
			require.ErrorIs(t, store.Verify(t.Context()), lowtide.ErrCorrupt)
		})
	}
}

func TestRingThatWasChangedToAllowPlainIsRefused(t *testing.T) {
	s := storedForm(t, sealedStore(t))
	s.KeyRing[12], s.KeyRing[16] = s.KeyRing[12]|1, 5
	_, err := lowtide.Open(s.rebuild(t), withKeys(keysOf(t, 1)))
	require.ErrorIs(t, err, lowtide.ErrCorrupt)
}

func TestPlainIsAcceptedOnlyWhereItCanHaveBeenWritten(t *testing.T) {
	path := plainStore(t)
	store := openIn(t, path, withKeys(keysOf(t, 1)), storetest.Env{Manual: true})
	require.NoError(t, store.StoreLog(entryAt(401, 1000)))
	plant := func(s *stored) { s.entries[199], s.entries[200], s.Keys["a"] = entryAt(400, 1), entryAt(401, 1), nil }

	mixed := openChanged(t, path, plant)
	require.NoError(t, mixed.GetLog(400, new(raft.Log)))
	require.ErrorIs(t, mixed.GetLog(401, new(raft.Log)), lowtide.ErrCorrupt)
	require.ErrorIs(t, mixed.Purge(t.Context()), lowtide.ErrCorrupt)
	require.ErrorIs(t, mixed.GetLog(401, new(raft.Log)), lowtide.ErrCorrupt, "Purge must not seal what was planted")

	require.NoError(t, store.Purge(t.Context()))
	purged := openChanged(t, path, plant)
	require.ErrorIs(t, purged.GetLog(400, new(raft.Log)), lowtide.ErrCorrupt)
	_, err := purged.Get([]byte("a"))
	require.ErrorIs(t, err, lowtide.ErrCorrupt)
}
