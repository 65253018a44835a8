package migrations

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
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

	cache, err := raft.NewLogCache(8, dropIn)
	require.NoError(t, err)
	path := newPath(t)
	require.ErrorContains(t, migrate.FromStores(t.Context(), path, cache, dropIn, migrate.Options{}), "without a LogCache")
	require.Empty(t, namesAround(t, path))
}

func TestFromStoresTakesEveryKeyOfAStoreThatItCanList(t *testing.T) {
	s := plain(5, 10)
	s.keys["unnamed"], s.keys["empty"], s.keys["misnamed"] = []byte("x"), []byte{}, []byte("no number")
	readOnly := func(path string) anyStore {
		store, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{ReadOnly: true}})
		require.NoError(t, err)
		return store
	}
	for _, stable := range []anyStore{openStore(t, s.inStore(t)).Store, readOnly(s.inStore(t)), readOnly(s.inBolt(t))} {
		var log bytes.Buffer
		opts := migrate.Options{Uint64Keys: []string{"misnamed"}, Logger: warningsTo(&log)}
		for _, logs := range []raft.LogStore{stable, s.inMemory(t)} {
			path := newPath(t)
			require.NoError(t, migrate.FromStores(t.Context(), path, logs, stable, opts))
			s.requireIn(t, openStore(t, path))
		}
		require.Empty(t, log.String())
		require.NoError(t, stable.Close())
	}
}

func warningsTo(w io.Writer) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Level: hclog.Warn, Output: w})
}

// requireSurvivesTheWrongList names a number as bytes, and bytes as numbers.
func requireSurvivesTheWrongList(t *testing.T, old raft.StableStore) {
	t.Helper()
	require.NoError(t, errors.Join(old.SetUint64([]byte("CurrentTerm"), 7), old.SetUint64([]byte("epoch"), 258),
		old.Set([]byte("id"), []byte("8 bytes!")), old.Set([]byte("short"), []byte("x"))))
	var log bytes.Buffer
	path := newPath(t)
	opts := migrate.Options{Keys: []string{"epoch"}, Uint64Keys: []string{"id", "short"}, Logger: warningsTo(&log)}
	require.NoError(t, migrate.FromStores(t.Context(), path, raft.NewInmemStore(), old, opts))
	require.Contains(t, log.String(), "stay behind")
	store := openStore(t, path)
	for key, want := range map[string]uint64{"CurrentTerm": 7, "epoch": 258} {
		got, err := store.GetUint64([]byte(key))
		require.NoError(t, err, key)
		require.Equal(t, want, got, key)
	}
	state{keys: map[string][]byte{"id": []byte("8 bytes!"), "short": []byte("x")}}.requireIn(t, store)
}

func TestFromStoresKeepsTheValueOfAKeyInTheWrongList(t *testing.T) {
	bolt := openBolt(t, newPath(t))
	defer bolt.Close()
	requireSurvivesTheWrongList(t, bolt)
	requireSurvivesTheWrongList(t, raft.NewInmemStore())
}

// textNumbers keeps numbers as raft-mdb does.
type textNumbers struct{ *raft.InmemStore }

func (s textNumbers) GetUint64(key []byte) (uint64, error) {
	value, err := s.Get(key)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(string(value), 10, 64)
}

func TestFromStoresReadsNumbersThatAreKeptAsText(t *testing.T) {
	old, path := textNumbers{raft.NewInmemStore()}, newPath(t)
	require.NoError(t, errors.Join(old.Set([]byte("CurrentTerm"), []byte("12345678")), old.Set([]byte("zero"), []byte("0"))))
	require.NoError(t, migrate.FromStores(t.Context(), path, old, old, migrate.Options{Uint64Keys: []string{"zero"}}))
	want := map[string][]byte{"CurrentTerm": binary.BigEndian.AppendUint64(nil, 12345678), "zero": make([]byte, 8)}
	state{keys: want}.requireIn(t, openStore(t, path))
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
	require.NoError(t, migrate.FromStores(t.Context(), "/raft.db", old, old, on(disk, migrate.Options{})))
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
			require.NoError(t, migrate.FromStores(t.Context(), "/raft.db", old, old, on(after, migrate.Options{})))
		}
		requireWhole(after)
	}
}
