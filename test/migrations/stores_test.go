package migrations

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/migrate"
	"github.com/lowtide/lowtide/raftboltdb"
)

// inMemory returns a store that keeps numbers apart from other keys.
func (s state) inMemory(t *testing.T) *raft.InmemStore {
	store := raft.NewInmemStore()
	require.NoError(t, errors.Join(store.StoreLogs(s.entries), store.Set([]byte("LastVoteCand"), s.keys["LastVoteCand"]),
		store.SetUint64([]byte("CurrentTerm"), 7), store.SetUint64([]byte("LastVoteTerm"), 6)))
	return store
}

func TestFromStoresCopiesGapsNumbersAndNamedKeys(t *testing.T) {
	s := plain(50, 10)
	s.entries = slices.Concat(s.entries[4:10], s.entries[30:])
	old, path := s.inMemory(t), newPath(t)
	require.NoError(t, errors.Join(old.Set([]byte("name"), []byte("x")), old.SetUint64([]byte("number"), 258), os.Mkdir(path, 0o700)))
	s.keys["name"], s.keys["number"] = []byte("x"), binary.BigEndian.AppendUint64(nil, 258)

	opts := migrate.Options{Keys: []string{"name", "never set"}, Uint64Keys: []string{"number"}}
	require.NoError(t, migrate.FromStores(t.Context(), path, old, old, opts))
	require.ErrorIs(t, migrate.FromStores(t.Context(), path, old, old, opts), fs.ErrExist)
	store := openStore(t, path)
	_, err := store.Get([]byte("never set"))
	require.ErrorIs(t, err, lowtide.ErrKeyNotFound)
	s.requireIn(t, store)
	require.Equal(t, []string{"raft.db"}, namesAround(t, path))
}

func TestFromStoresCopiesWhatAWritableStoreHidesFromRaft(t *testing.T) {
	s := plain(50, 10)
	s.entries = slices.Concat(s.entries[4:10], s.entries[30:])
	dropIn, err := raftboltdb.NewBoltStore(s.inStore(t))
	require.NoError(t, err)
	defer dropIn.Close()
	require.ErrorIs(t, dropIn.GetLog(5, new(raft.Log)), raft.ErrLogNotFound)
	for _, old := range []anyStore{dropIn, dropIn.Store()} {
		path := newPath(t)
		require.NoError(t, migrate.FromStores(t.Context(), path, old, old, migrate.Options{}))
		s.requireIn(t, openStore(t, path))
	}
}

func TestFromStoresCopiesAnEmptyStore(t *testing.T) {
	old, path := openBolt(t, newPath(t)), newPath(t)
	defer old.Close()
	require.NoError(t, migrate.FromStores(t.Context(), path, old, old, migrate.Options{}))
	require.DirExists(t, path)
	state{}.requireIn(t, openStore(t, path))
}

var errUnreadable = errors.New("unreadable")

type unreadable struct {
	*raft.InmemStore
	index uint64
	key   string
}

func (u unreadable) GetLog(index uint64, entry *raft.Log) error {
	if index == u.index {
		return errUnreadable
	}
	return u.InmemStore.GetLog(index, entry)
}

func (u unreadable) GetUint64(key []byte) (uint64, error) {
	if string(key) == u.key {
		return 0, errUnreadable
	}
	return u.InmemStore.GetUint64(key)
}

func TestFromStoresMakesNothingOfASourceThatFailsOrChanges(t *testing.T) {
	old, path := plain(5, 10).inMemory(t), newPath(t)
	require.Error(t, migrate.FromStores(t.Context(), path, nil, nil, migrate.Options{}))
	for _, bad := range []unreadable{{InmemStore: old, index: 3}, {InmemStore: old, key: "CurrentTerm"}} {
		require.ErrorIs(t, migrate.FromStores(t.Context(), path, bad, bad, migrate.Options{}), errUnreadable)
	}
	for _, change := range []func() error{
		func() error { return old.SetUint64([]byte("CurrentTerm"), 8) },
		func() error { return old.StoreLog(&raft.Log{Index: 6}) },
	} {
		err := migrate.FromStores(t.Context(), path, old, old, migrate.Options{Progress: func(p migrate.Progress) {
			if p.Stage == migrate.Comparing {
				require.NoError(t, change())
			}
		}})
		require.ErrorContains(t, err, "the source changed")
	}
	require.Empty(t, namesAround(t, path))
}

func TestAPowerCutDuringFromStoresLeavesNoPartOfAStore(t *testing.T) {
	s, disk := plain(20, 100), simdisk.New()
	old := s.inMemory(t)
	var crashes []*simdisk.Disk
	steps := make(chan *simdisk.Disk, 1000)
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Kind.Changes() {
			steps <- disk.Crash()
		}
		return simdisk.Fault{}
	})
	require.NoError(t, migrate.FromStores(private.WithFS(t.Context(), disk), "/raft.db", old, old, migrate.Options{}))
	for close(steps); len(steps) > 0; {
		crashed := <-steps
		crashes = append(crashes, crashed, crashed.PowerCut(uint64(len(crashes))), crashed.PowerCut(uint64(len(crashes)+1)))
	}
	requireWhole := func(disk *simdisk.Disk) {
		store, err := storetest.Open("/raft.db", lowtide.Options{}, storetest.Env{FS: disk})
		require.NoError(t, err)
		s.requireIn(t, store)
	}
	requireWhole(disk.PowerCutKeeping(func(int) bool { return false }))

	for _, after := range crashes {
		if len(after.Files("/raft.db")) == 0 {
			if len(after.Files("/")) > 0 {
				_, err := storetest.Open("/raft.db", lowtide.Options{}, storetest.Env{FS: after})
				require.ErrorContains(t, err, "run the migration again")
			}
			require.NoError(t, migrate.FromStores(private.WithFS(t.Context(), after), "/raft.db", old, old, migrate.Options{}))
		}
		requireWhole(after)
	}
}
