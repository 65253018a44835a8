package migrations

import (
	"bytes"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	realbolt "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/migrate"
	"github.com/lowtide/lowtide/raftboltdb"
)

// timed has a time of each size that the new format knows, and ends with last.
func timed(last time.Time) (s state) {
	for i, at := range []time.Time{{}, time.Unix(1_700_000_000, 0), time.Unix(1_700_000_000, 5), time.Unix(-5, 5), last} {
		s.entries = append(s.entries, &raft.Log{Index: uint64(i + 1), Term: 1, Data: []byte("AppendedAt"), AppendedAt: at.UTC()})
	}
	return s
}

func (s state) addToBolt(t *testing.T, path string, f migrate.TimeFormat) string {
	store, err := realbolt.New(realbolt.Options{Path: path, NoSync: true, MsgpackUseNewTimeFormat: f == migrate.NewTimeFormat})
	require.NoError(t, err)
	s.fill(t, store)
	return path
}

// encodedEntries returns the entries of a bolt file as they are stored.
func encodedEntries(t *testing.T, path string) (entries [][]byte) {
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true})
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("logs")).ForEach(func(_, value []byte) error {
			entries = append(entries, bytes.Clone(value))
			return nil
		})
	}))
	return entries
}

func TestAnExportHasTheTimeFormatThatCameInUnlessAnOptionOverridesIt(t *testing.T) {
	const before, after = migrate.OldTimeFormat, migrate.NewTimeFormat
	for name, c := range map[string]struct {
		written            []migrate.TimeFormat // the last entry has the last, and the others the first
		in, out, wantedOut migrate.TimeFormat
	}{
		"old":                  {written: []migrate.TimeFormat{before}, wantedOut: before},
		"new":                  {written: []migrate.TimeFormat{after}, wantedOut: after},
		"old, then new":        {written: []migrate.TimeFormat{before, after}, wantedOut: after},
		"new, then old":        {written: []migrate.TimeFormat{after, before}, wantedOut: before},
		"old, exported as new": {written: []migrate.TimeFormat{before}, out: after, wantedOut: after},
		"new, exported as old": {written: []migrate.TimeFormat{after}, out: before, wantedOut: before},
		"old, migrated as new": {written: []migrate.TimeFormat{before}, in: after, wantedOut: after},
	} {
		t.Run(name, func(t *testing.T) {
			for _, last := range []time.Time{{}, time.Unix(-5, 5)} { // the shortest and the longest
				s := timed(last)
				path := s.addToBolt(t, newPath(t), c.written[0])
				state{entries: s.entries[4:]}.addToBolt(t, path, c.written[len(c.written)-1])
				require.NoError(t, directions()[0].do(t, path, migrate.Options{TimeFormat: c.in}))

				store := openStore(t, path)
				keys, err := store.Keys()
				require.NoError(t, err)
				require.Empty(t, keys)
				require.NoError(t, store.SetUint64([]byte("CurrentTerm"), 2))
				require.NoError(t, store.Close())

				require.NoError(t, directions()[1].do(t, path, migrate.Options{TimeFormat: c.out}))
				require.Equal(t, encodedEntries(t, s.addToBolt(t, newPath(t), c.wantedOut)), encodedEntries(t, path))
			}
		})
	}
}

func TestRaftboltdbsOptionDecidesTheTimeFormatOfAnExport(t *testing.T) {
	s := timed(time.Unix(1, 1))
	path := s.addToBolt(t, newPath(t), migrate.OldTimeFormat)
	for _, useNew := range []bool{true, false} { // a program that no longer asks changes nothing
		store, err := raftboltdb.New(raftboltdb.Options{Path: path, MsgpackUseNewTimeFormat: useNew, Lowtide: lowtide.Options{Logger: hclog.NewNullLogger()}})
		require.NoError(t, err)
		require.NoError(t, store.Close())
	}
	require.NoError(t, directions()[1].do(t, path, migrate.Options{}))
	require.Equal(t, encodedEntries(t, s.addToBolt(t, newPath(t), migrate.NewTimeFormat)), encodedEntries(t, path))
}

func TestAnUnknownTimeFormatIsRefused(t *testing.T) {
	eachDirection(t, func(t *testing.T, d direction) {
		require.ErrorContains(t, d.do(t, d.make(plain(1, 1), t), migrate.Options{TimeFormat: "newest"}), `"newest"`)
	})
}
