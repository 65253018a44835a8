package migrations

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	realbolt "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/migrate"
)

type anyStore interface {
	raft.LogStore
	raft.StableStore
	Close() error
}

// state is what a store holds.
type state struct {
	entries []*raft.Log
	keys    map[string][]byte
}

func raftKeys() map[string][]byte {
	return map[string][]byte{
		"CurrentTerm":  binary.BigEndian.AppendUint64(nil, 7),
		"LastVoteTerm": binary.BigEndian.AppendUint64(nil, 6),
		"LastVoteCand": []byte("node-b"),
	}
}

// plain has the entries from 1 to n.
func plain(n, size int) state {
	s, start := state{keys: raftKeys()}, time.Now().Add(-time.Hour)
	for i := 1; i <= n; i++ {
		s.entries = append(s.entries, &raft.Log{
			Index: uint64(i), Term: 7, Data: bytes.Repeat([]byte{byte(i)}, size), AppendedAt: start.Add(time.Duration(i)),
		})
	}
	return s
}

// awkward has all that a copy could get wrong.
func awkward() state {
	s := plain(300, 90)
	s.keys["app\x00\xff"], s.keys["empty"], s.keys["large"] = []byte("x"), []byte{}, bytes.Repeat([]byte("v"), 70_000)
	members := raft.EncodeConfiguration(raft.Configuration{Servers: []raft.Server{{ID: "a", Address: "a:1"}}})
	s.entries = append([]*raft.Log{{Index: 0}}, append(s.entries,
		&raft.Log{Index: 400, Term: 8, Type: raft.LogConfiguration, Data: members},
		&raft.Log{Index: 401, Term: 8, Type: raft.LogConfiguration, Data: []byte("does not decode")},
		&raft.Log{Index: 402, Type: 200, Data: []byte{}, Extensions: []byte{}},
		&raft.Log{Index: 403, Extensions: []byte("ext"), AppendedAt: time.Date(2001, 2, 3, 4, 5, 6, 7, time.FixedZone("", 5*3600))},
		&raft.Log{Index: 404, AppendedAt: time.Unix(1_700_000_000, 0)},
		&raft.Log{Index: 405, AppendedAt: time.Date(1901, 1, 1, 0, 0, 0, 1, time.UTC)},
		&raft.Log{Index: 1 << 40, Data: bytes.Repeat([]byte("big"), 500_000), AppendedAt: time.Date(2999, 1, 1, 0, 0, 0, 1, time.UTC)},
		&raft.Log{Index: math.MaxUint64, Term: math.MaxUint64},
	)...)
	return s
}

func (s state) fill(t *testing.T, store anyStore) {
	t.Helper()
	require.NoError(t, store.StoreLogs(s.entries))
	for key, value := range s.keys {
		require.NoError(t, store.Set([]byte(key), value))
	}
	require.NoError(t, store.Close())
}

// requireIn closes store.
func (s state) requireIn(t *testing.T, store anyStore) {
	t.Helper()
	defer store.Close()
	var want, got [2]uint64
	if n := len(s.entries); n > 0 {
		want = [2]uint64{s.entries[0].Index, s.entries[n-1].Index}
	}
	got[0], _ = store.FirstIndex()
	got[1], _ = store.LastIndex()
	require.Equal(t, want, got)
	read := store.GetLog
	if own, ok := store.(*storetest.Store); ok {
		read = own.Inside.Read // GetLog hides what lies below a gap
	}
	for _, want := range s.entries {
		var got raft.Log
		require.NoError(t, read(want.Index, &got))
		require.True(t, got.AppendedAt.Equal(want.AppendedAt), "entry %d is of %v", want.Index, got.AppendedAt)
		got.AppendedAt = want.AppendedAt
		require.Equal(t, *want, got)
	}
	if counted, ok := store.(interface{ Stats() lowtide.Stats }); ok {
		require.EqualValues(t, len(s.entries), counted.Stats().Entries)
	}
	for key, want := range s.keys {
		got, err := store.Get([]byte(key))
		require.NoError(t, err, "key %q", key)
		require.Equal(t, string(want), string(got), "key %q", key)
	}
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "raft.db") }

func openBolt(t *testing.T, path string) *realbolt.BoltStore {
	t.Helper()
	store, err := realbolt.New(realbolt.Options{Path: path, NoSync: true, BoltOptions: &bbolt.Options{Timeout: time.Minute}})
	require.NoError(t, err)
	return store
}

func openStore(t *testing.T, path string) *storetest.Store {
	t.Helper()
	store, err := storetest.Open(path, lowtide.Options{}, storetest.Env{FS: quickDisk()})
	require.NoError(t, err)
	return store
}

func (s state) inBolt(t *testing.T) string {
	path := newPath(t)
	s.fill(t, openBolt(t, path))
	return path
}

func (s state) inStore(t *testing.T) string {
	path := newPath(t)
	s.fill(t, openStore(t, path))
	return path
}

// direction is a migration in place.
type direction struct {
	name       string
	run        func(context.Context, string, migrate.Options) error
	make       func(state, *testing.T) string
	openSource func(*testing.T, string) anyStore
	openCopy   func(*testing.T, string) anyStore
}

func eachDirection(t *testing.T, test func(*testing.T, direction)) {
	for _, d := range directions() {
		t.Run(d.name, func(t *testing.T) { test(t, d) })
	}
}

func directions() []direction {
	bolt := func(t *testing.T, path string) anyStore { return openBolt(t, path) }
	store := func(t *testing.T, path string) anyStore { return openStore(t, path) }
	return []direction{
		{"FromBolt", migrate.FromBolt, state.inBolt, bolt, store},
		{"ToBolt", migrate.ToBolt, state.inStore, store, bolt},
	}
}

// tree maps each name under a directory to a file's bytes, or to nil for a directory.
type tree map[string][]byte

func readTree(dir string) (tree, error) {
	found := tree{}
	return found, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if strings.HasSuffix(name, ".lowtide-lock") { // Windows lets nobody read it, and removes it with its process
			return nil
		}
		if found[name] = nil; err == nil && !entry.IsDir() {
			found[name], err = os.ReadFile(filepath.Join(dir, name))
		}
		return err
	})
}

// around returns the tree that path stands in.
func around(t *testing.T, path string) tree {
	t.Helper()
	found, err := readTree(filepath.Dir(path))
	require.NoError(t, err)
	return found
}

// plant writes the tree out, and returns the path of its raft.db.
func (tr tree) plant(t *testing.T) string {
	t.Helper()
	path := newPath(t)
	for name, data := range tr {
		name = filepath.Join(filepath.Dir(path), name)
		if data == nil {
			require.NoError(t, os.MkdirAll(name, 0o700))
		} else {
			require.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, data, 0o600)))
		}
	}
	return path
}

func namesAround(t *testing.T, path string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
