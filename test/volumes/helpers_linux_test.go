//go:build amd64 || arm64

package volumes

import (
	"bytes"
	"encoding/binary"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	realbolt "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
)

const (
	segmentSize = 64 << 10
	// perSegment is more entries than a segment holds.
	perSegment = 20
	entrySize  = 4 << 10
)

// store is what lowtide and raft-boltdb have in common.
type store interface {
	raft.LogStore
	raft.StableStore
	io.Closer
}

// opener opens a store of one kind, and does not wait for its lock.
type opener func(path string) (store, error)

func options() lowtide.Options {
	return lowtide.Options{SegmentSize: segmentSize, Logger: hclog.NewNullLogger()}
}

func openLowtide(path string) (store, error) { return lowtide.Open(path, options()) }

func openBolt(path string) (store, error) {
	return realbolt.New(realbolt.Options{Path: path, BoltOptions: &bbolt.Options{Timeout: time.Nanosecond}})
}

// withControl runs test on lowtide and on raft-boltdb.
func withControl(t *testing.T, test func(t *testing.T, open opener)) {
	t.Run("lowtide", func(t *testing.T) { test(t, openLowtide) })
	t.Run("raft-boltdb", func(t *testing.T) { test(t, openBolt) })
}

// must opens a store that is closed when the test ends, if not before.
func (open opener) must(t *testing.T, path string) store {
	t.Helper()
	s, err := open(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// fill appends entries and closes the store again.
func (open opener) fill(t *testing.T, path string, first, last uint64) {
	t.Helper()
	s := open.must(t, path)
	appendRange(t, s, first, last)
	require.NoError(t, s.Close())
}

// requireHolds opens the store, checks its whole log, and closes it again.
func (open opener) requireHolds(t *testing.T, path string, first, last uint64) {
	t.Helper()
	s := open.must(t, path)
	requireRange(t, s, first, last)
	require.NoError(t, s.Close())
}

var asLowtide, asBolt opener = openLowtide, openBolt

func open(t *testing.T, path string, opts lowtide.Options) *lowtide.Store {
	t.Helper()
	s, err := lowtide.Open(path, opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "raft.db") }

func entry(index uint64) *raft.Log {
	return &raft.Log{Index: index, Term: 1, Data: bytes.Repeat(binary.BigEndian.AppendUint64(nil, index), entrySize/8)}
}

func appendRange(t *testing.T, s store, first, last uint64) {
	t.Helper()
	var batch []*raft.Log
	for index := first; index <= last; index++ {
		if batch = append(batch, entry(index)); len(batch) == 5 || index == last {
			require.NoError(t, s.StoreLogs(batch))
			batch = nil
		}
	}
}

func requireRange(t *testing.T, s store, first, last uint64) {
	t.Helper()
	gotFirst, err := s.FirstIndex()
	require.NoError(t, err)
	gotLast, err := s.LastIndex()
	require.NoError(t, err)
	require.Equal(t, []uint64{first, last}, []uint64{gotFirst, gotLast})
	for index := first; index <= last; index++ {
		var got raft.Log
		require.NoError(t, s.GetLog(index, &got))
		require.True(t, bytes.Equal(entry(index).Data, got.Data), "entry %d", index)
	}
}

// compact deletes the entries up to last and has the space freed at once.
func compact(t *testing.T, s store, last uint64) {
	t.Helper()
	require.NoError(t, s.DeleteRange(0, last))
	if s, ok := s.(*lowtide.Store); ok {
		require.NoError(t, s.Purge(t.Context()))
	}
}

// tree returns the mode and the bytes of all that is at or under path.
func tree(t *testing.T, path string) map[string]string {
	t.Helper()
	found := map[string]string{}
	require.NoError(t, filepath.Walk(path, func(name string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var data []byte
		if info.Mode().IsRegular() {
			data, err = os.ReadFile(name)
		}
		found[name] = info.Mode().String() + string(data)
		return err
	}))
	return found
}

func requireTree(t *testing.T, want map[string]string, path string) {
	t.Helper()
	got := tree(t, path)
	for name := range got {
		require.Contains(t, want, name, "it is new")
	}
	for name := range want {
		require.True(t, want[name] == got[name], "%s has changed or is gone", name)
	}
}

func segments(t *testing.T, path string) []string {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(path, "0*.seg"))
	require.NoError(t, err)
	return names
}
