//go:build linux || darwin

package migrations

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	wal "github.com/hashicorp/raft-wal"
	"github.com/hashicorp/raft-wal/metadb"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/vfs"
)

// realWAL is raft-wal, with a Close that also unlocks its database.
type realWAL struct {
	*wal.WAL
	meta *metadb.BoltMetaDB
}

// tryWAL starts as a program on raft-wal does.
func tryWAL(path string, segmentSize int, codec wal.Codec) (realWAL, error) {
	w := realWAL{meta: new(metadb.BoltMetaDB)}
	err := os.MkdirAll(path, 0o700)
	if err == nil {
		w.WAL, err = wal.Open(path, wal.WithMetaStore(w.meta), wal.WithSegmentSize(segmentSize), wal.WithCodec(codec),
			wal.WithLogger(hclog.NewNullLogger()))
	}
	if err != nil {
		return w, errors.Join(err, w.meta.Close())
	}
	return w, nil
}

func openWAL(t *testing.T, path string) realWAL {
	t.Helper()
	w, err := tryWAL(path, 1024, nil)
	require.NoError(t, err)
	return w
}

// StoreLogs also waits for the rotation, which raft-wal's DeleteRange would race with. An append
// that it refuses does that.
func (w realWAL) StoreLogs(entries []*raft.Log) error {
	err := w.WAL.StoreLogs(entries)
	if err == nil && len(entries) > 0 {
		_ = w.WAL.StoreLogs(entries[:1])
	}
	return err
}

func (w realWAL) Close() error { return errors.Join(w.WAL.Close(), w.meta.Close()) }

// inWAL writes the entries three at a time, with a term, a vote, a number and 8 bytes that are none.
func (s state) inWAL(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "wal")
	w := openWAL(t, path)
	for i := 0; i < len(s.entries); i += 3 {
		require.NoError(t, w.StoreLogs(s.entries[i:min(i+3, len(s.entries))]))
	}
	require.NoError(t, errors.Join(
		w.SetUint64([]byte("CurrentTerm"), 7), w.SetUint64([]byte("LastVoteTerm"), 6),
		w.Set([]byte("LastVoteCand"), []byte("node-b")),
		w.SetUint64([]byte("epoch"), 258), w.Set([]byte("id"), []byte("8 bytes!")), w.Close()))
	return path
}

// requireOwnKeys checks the program's keys of inWAL, by both calls.
func requireOwnKeys(t *testing.T, store raft.StableStore) {
	t.Helper()
	requireKey(t, store, "epoch", "\x02\x01\x00\x00\x00\x00\x00\x00", 258)
	requireKey(t, store, "id", "8 bytes!", 0x2173657479622038)
}

func requireKey(t *testing.T, store raft.StableStore, key, value string, number uint64) {
	t.Helper()
	gotValue, err := store.Get([]byte(key))
	require.NoError(t, err, key)
	require.Equal(t, value, string(gotValue), key)
	gotNumber, err := store.GetUint64([]byte(key))
	require.NoError(t, err, key)
	require.Equal(t, number, gotNumber, key)
}

// requireAsInWAL checks that store answers as the one that inWAL wrote, and closes it.
func (s state) requireAsInWAL(t *testing.T, store anyStore) {
	t.Helper()
	requireOwnKeys(t, store)
	requireKey(t, store, "CurrentTerm", "\x07\x00\x00\x00\x00\x00\x00\x00", 7)
	requireKey(t, store, "LastVoteTerm", "\x06\x00\x00\x00\x00\x00\x00\x00", 6)
	s.keys = map[string][]byte{"LastVoteCand": []byte("node-b")}
	s.requireIn(t, store)
}

// logOf returns what a store's own GetLog gives.
func logOf(t *testing.T, store raft.LogStore) (entries []raft.Log) {
	t.Helper()
	first, _ := store.FirstIndex()
	last, _ := store.LastIndex()
	for index := first; index <= last && last > 0; index++ {
		var entry raft.Log
		require.NoError(t, store.GetLog(index, &entry))
		entries = append(entries, entry)
	}
	return entries
}

// readWAL returns what our reader gives, and checks that against what it says of the log's bounds.
func readWAL(t *testing.T, path string) (entries []raft.Log, err error) {
	t.Helper()
	src, err := offline.Files{FS: vfs.OS{}, Path: path}.Open(t.Context())
	if err != nil {
		return nil, err
	}
	defer src.Close()
	err = src.Walk(t.Context(), offline.WholeLog, func(entry offline.Entry) error {
		own := *entry.Log
		own.Data, own.Extensions = bytes.Clone(own.Data), bytes.Clone(own.Extensions)
		entries = append(entries, own)
		return nil
	})
	if err != nil {
		return nil, err
	}
	var bounds offline.Range
	if n := len(entries); n > 0 {
		bounds = offline.Range{First: entries[0].Index, Last: entries[n-1].Index}
	}
	require.Equal(t, bounds, src.Bounds)
	require.EqualValues(t, len(entries), src.Entries)
	return entries, nil
}

// segmentsIn returns the paths of the segments in order. The last is the tail.
func segmentsIn(t *testing.T, path string) []string {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(path, "*.wal"))
	require.NoError(t, err)
	return names
}

func readFile(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(name)
	require.NoError(t, err)
	return data
}

// plantWAL writes the tree out, and returns the path of its raft-wal.
func (tr tree) plantWAL(t *testing.T) string {
	return filepath.Join(filepath.Dir(tr.plant(t)), "wal")
}

// steady is plain with times that are the same in every run, so that raft-wal's bytes are too.
func steady(n, size int) state {
	s := plain(n, size)
	for _, entry := range s.entries {
		entry.AppendedAt = time.Unix(1_700_000_000, int64(entry.Index)).UTC()
	}
	return s
}
