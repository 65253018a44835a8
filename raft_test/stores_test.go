package conformance

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

// smallSegment is the least SegmentSize, so that short tests roll and clean.
const smallSegment = 64 << 10

// store is what lowtide and raft-boltdb have in common.
type store interface {
	raft.LogStore
	raft.StableStore
	io.Closer
}

// variant is one way to write the log.
type variant struct {
	name string
	mode lowtide.WriteMode
	sync lowtide.SyncPolicy
}

var variants = []variant{
	{"syscall,always", lowtide.WriteSyscall, lowtide.SyncAlways},
	{"syscall,periodic", lowtide.WriteSyscall, lowtide.SyncPeriodic},
	{"syscall,never", lowtide.WriteSyscall, lowtide.SyncNever},
	{"mmap,always", lowtide.WriteMmap, lowtide.SyncAlways},
	{"mmap,periodic", lowtide.WriteMmap, lowtide.SyncPeriodic},
	{"mmap,never", lowtide.WriteMmap, lowtide.SyncNever},
}

func (v variant) open(path string) (store, error) {
	return lowtide.Open(path, lowtide.Options{SegmentSize: smallSegment, WriteMode: v.mode, Sync: v.sync})
}

func openBolt(path string) (store, error) {
	return raftboltdb.New(raftboltdb.Options{Path: path, NoSync: true})
}

// subject is a store under test.
type subject struct {
	store
	t    *testing.T
	path string
	open func(path string) (store, error)
}

func newSubject(t *testing.T, open func(string) (store, error)) *subject {
	s := &subject{t: t, path: filepath.Join(t.TempDir(), "raft.db"), open: open}
	var err error
	s.store, err = open(s.path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// onLowtide runs test on a new store of each variant.
func onLowtide(t *testing.T, test func(*testing.T, *subject)) {
	for _, v := range variants {
		t.Run(v.name, func(t *testing.T) { test(t, newSubject(t, v.open)) })
	}
}

// onEveryStore also runs test on raft-boltdb. Where raft's interface is silent
// raft-boltdb defines the behaviour, so this checks the test itself.
func onEveryStore(t *testing.T, test func(*testing.T, *subject)) {
	onLowtide(t, test)
	t.Run("raft-boltdb", func(t *testing.T) { test(t, newSubject(t, openBolt)) })
}

func (s *subject) reopen() {
	s.t.Helper()
	require.NoError(s.t, s.Close())
	reopened, err := s.open(s.path)
	require.NoError(s.t, err)
	s.store = reopened
}

// nowAndReopened runs check on the state in memory, then on the state recovered.
func (s *subject) nowAndReopened(check func()) {
	s.t.Helper()
	check()
	s.reopen()
	check()
}

func (s *subject) get(index uint64) *raft.Log {
	s.t.Helper()
	var got raft.Log
	require.NoError(s.t, s.GetLog(index, &got), "entry %d", index)
	return &got
}

func (s *subject) requireBounds(first, last uint64) {
	s.t.Helper()
	gotFirst, err := s.FirstIndex()
	require.NoError(s.t, err)
	gotLast, err := s.LastIndex()
	require.NoError(s.t, err)
	require.Equal(s.t, [2]uint64{first, last}, [2]uint64{gotFirst, gotLast}, "first and last index")
}

func (s *subject) requireMissing(index uint64) {
	s.t.Helper()
	// Raft compares with ==, so a wrapped error will not do.
	require.Same(s.t, raft.ErrLogNotFound, s.GetLog(index, new(raft.Log)), "entry %d", index)
}

// entry makes an entry whose data depends on its index and term. About sixty
// fill a small segment.
func entry(index, term uint64) *raft.Log {
	return &raft.Log{Index: index, Term: term, Data: bytes.Repeat(fmt.Appendf(nil, "%20d/%4d", index, term), 40)}
}

// span makes the entries from first to last inclusive.
func span(first, last, term uint64) []*raft.Log {
	var entries []*raft.Log
	for n := range last - first + 1 {
		entries = append(entries, entry(first+n, term))
	}
	return entries
}
