package alone

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/raftboltdb"
)

// setup is one way to give raft a store.
type setup struct{ dropIn, cached, termApart bool }

func (s setup) String() string {
	return fmt.Sprintf("dropIn=%t,cached=%t,termApart=%t", s.dropIn, s.cached, s.termApart)
}

func eachSetup(t *testing.T, test func(*testing.T, setup)) {
	for bits := range 8 {
		s := setup{bits&1 != 0, bits&2 != 0, bits&4 != 0}
		t.Run(s.String(), func(t *testing.T) { test(t, s) })
	}
}

// subject is a store, and the log that raft would see on it.
type subject struct {
	raft.LogStore
	t      *testing.T
	setup  setup
	path   string
	stable raft.StableStore
	store  *lowtide.Store
	closer io.Closer
}

func (s setup) open(t *testing.T, dir string) *subject {
	sub := &subject{t: t, setup: s, path: filepath.Join(dir, "raft.db"), stable: raft.NewInmemStore()}
	sub.open()
	t.Cleanup(func() { _ = sub.closer.Close() }) // it may have been made to fail
	return sub
}

func (s *subject) open() {
	opts := lowtide.Options{Sync: lowtide.SyncNever, SegmentSize: 64 << 10, Logger: hclog.NewNullLogger()}
	var own raft.StableStore
	if s.setup.dropIn {
		store, err := raftboltdb.New(raftboltdb.Options{Path: s.path, Lowtide: opts})
		require.NoError(s.t, err)
		s.LogStore, own, s.closer, s.store = store, store, store, store.Store()
	} else {
		store, err := lowtide.Open(s.path, opts)
		require.NoError(s.t, err)
		s.LogStore, own, s.closer, s.store = store, store, store, store
	}
	if !s.setup.termApart {
		s.stable = own
	}
	if s.setup.cached {
		cache, err := raft.NewLogCache(64, s.LogStore)
		require.NoError(s.t, err)
		s.LogStore = cache
	}
}

func (s *subject) reopen() {
	require.NoError(s.t, s.closer.Close())
	s.open()
}

// becomeRafts stores entries 1 to 5 and the one sign of raft that the setup leaves in the store.
func (s *subject) becomeRafts() {
	require.NoError(s.t, s.stable.SetUint64([]byte("CurrentTerm"), 1))
	batch := entries(1, 5, 1)
	if s.setup.termApart {
		servers := []raft.Server{{ID: "leader", Address: "leader"}, {ID: "node", Address: "node"}}
		batch[0].Type, batch[0].Data = raft.LogConfiguration, raft.EncodeConfiguration(raft.Configuration{Servers: servers})
	}
	require.NoError(s.t, s.StoreLogs(batch))
}

func entries(first, last, term uint64) (batch []*raft.Log) {
	for index := first; index <= last; index++ {
		batch = append(batch, &raft.Log{Index: index, Term: term})
	}
	return batch
}

func (s *subject) add(first, last uint64) {
	s.t.Helper()
	require.NoError(s.t, s.StoreLogs(entries(first, last, 1)))
}

func (s *subject) delete(from, to uint64) {
	s.t.Helper()
	require.NoError(s.t, s.DeleteRange(from, to))
}

// install does what raft does to its log when it has installed a snapshot.
func (s *subject) install() {
	s.t.Helper()
	require.True(s.t, s.LogStore.(raft.MonotonicLogStore).IsMonotonic())
	stats := s.store.Stats()
	s.delete(stats.FirstIndex, stats.LastIndex)
}

func found(t *testing.T, log raft.LogStore) (indexes []uint64) {
	for index := range uint64(30) {
		err := log.GetLog(index, new(raft.Log))
		if !errors.Is(err, raft.ErrLogNotFound) {
			require.NoError(t, err)
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// finds requires that raft finds just these entries.
func (s *subject) finds(want ...uint64) {
	s.t.Helper()
	require.Equal(s.t, want, found(s.t, s))
}

// keeps requires that just these entries are on the disk. It reopens the store.
func (s *subject) keeps(want ...uint64) {
	s.t.Helper()
	require.NoError(s.t, s.closer.Close())
	reader, err := lowtide.Open(s.path, lowtide.Options{ReadOnly: true})
	require.NoError(s.t, err)
	require.Equal(s.t, want, found(s.t, reader))
	require.NoError(s.t, reader.Close())
	s.open()
}
