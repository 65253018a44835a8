package faults

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

const (
	simPath     = "raft.db"
	segmentSize = 64 << 10
)

var (
	// small makes a store roll soon.
	small    = lowtide.Options{SegmentSize: segmentSize}
	readOnly = lowtide.Options{ReadOnly: true}
	termKey  = []byte("CurrentTerm")
)

// simulated is a store's world on disk, with no background work.
func simulated(disk *simdisk.Disk) storetest.Env { return storetest.Env{FS: disk, Manual: true} }

// open opens the store on a simulated disk, and closes it when the test ends.
func open(t *testing.T, disk *simdisk.Disk, opts lowtide.Options) *storetest.Store {
	t.Helper()
	return openIn(t, simPath, opts, simulated(disk))
}

func openIn(t *testing.T, path string, opts lowtide.Options, env storetest.Env) *storetest.Store {
	t.Helper()
	store, err := storetest.Open(path, opts, env)
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() }) // its disk may be broken on purpose
	return store
}

func tempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "raft.db") }

func eachWriteMode(t *testing.T, test func(*testing.T, lowtide.Options)) {
	t.Run("syscall", func(t *testing.T) {
		test(t, lowtide.Options{SegmentSize: segmentSize, WriteMode: lowtide.WriteSyscall})
	})
	t.Run("mmap", func(t *testing.T) {
		test(t, lowtide.Options{SegmentSize: segmentSize, WriteMode: lowtide.WriteMmap})
	})
}

// entry returns an entry whose data depends on its index and term.
func entry(index, term uint64, size int) *raft.Log {
	word := fmt.Appendf(nil, "<%d.%d>", index, term)
	return &raft.Log{Index: index, Term: term, Data: bytes.Repeat(word, size/len(word)+1)[:size]}
}

// span returns the entries from first to last.
func span(first, last, term uint64, size int) (entries []*raft.Log) {
	for n := range last + 1 - first {
		entries = append(entries, entry(first+n, term, size))
	}
	return entries
}

// storeInBatches appends entries, perBatch at a time, and returns them.
func storeInBatches(t *testing.T, store *storetest.Store, perBatch int, entries []*raft.Log) []*raft.Log {
	t.Helper()
	for at := 0; at < len(entries); at += perBatch {
		require.NoError(t, store.StoreLogs(entries[at:min(at+perBatch, len(entries))]))
	}
	return entries
}

// readLog returns every entry from the first index to the last.
func readLog(store *storetest.Store) (entries []*raft.Log, err error) {
	first, firstErr := store.FirstIndex()
	last, lastErr := store.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil {
		return nil, err
	}
	for n := range last - first + 1 {
		got := new(raft.Log)
		err := store.GetLog(first+n, got)
		if errors.Is(err, raft.ErrLogNotFound) {
			err = store.Inside.Read(first+n, got) // it may be hidden from raft
		}
		if err == nil {
			entries = append(entries, got)
		} else if !errors.Is(err, raft.ErrLogNotFound) {
			return nil, err
		}
	}
	return entries, nil
}

// requireLog checks that the log is one of the candidates and verifies, and
// returns which.
func requireLog(t *testing.T, store *storetest.Store, candidates ...[]*raft.Log) int {
	t.Helper()
	got, err := readLog(store)
	require.NoError(t, err)
	require.NoError(t, store.Verify(t.Context()))
	var wanted []string
	for i, want := range candidates {
		if reflect.DeepEqual(got, want) {
			return i
		}
		wanted = append(wanted, describe(want))
	}
	require.FailNow(t, "the log is wrong", "it has %s, and should have one of %q", describe(got), wanted)
	return -1
}

func describe(entries []*raft.Log) string {
	if len(entries) == 0 {
		return "no entry"
	}
	first, last := entries[0], entries[len(entries)-1]
	return fmt.Sprintf("%d entries from %d (term %d) to %d (term %d)", len(entries), first.Index, first.Term, last.Index, last.Term)
}

// requireBlames checks that err is damage, and names the file.
func requireBlames(t *testing.T, err error, file string, about ...any) *lowtide.CorruptError {
	t.Helper()
	require.ErrorIs(t, err, lowtide.ErrCorrupt, about...)
	var damage *lowtide.CorruptError
	require.ErrorAs(t, err, &damage, about...)
	require.Equal(t, file, damage.File, about...)
	require.ErrorContains(t, err, file, about...)
	return damage
}

// tail returns the active segment's file and the end of its frames.
func tail(store *storetest.Store) (file string, end int64) {
	segments := store.Segments()
	active := segments[len(segments)-1]
	return fileOf(active), active.Length
}

func fileOf(segment ondisk.Segment) string {
	return filepath.Join(simPath, segment.File.SegmentName())
}

// record returns the operations that run does on the disk.
func record(disk *simdisk.Disk, run func()) (ops []simdisk.Op) {
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		ops = append(ops, op)
		return simdisk.Fault{}
	})
	defer disk.SetHook(nil)
	run()
	return ops
}

// failOnce fails the next operation of one kind.
func failOnce(disk *simdisk.Disk, kind simdisk.Kind, fault simdisk.Fault) {
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Kind != kind {
			return simdisk.Fault{}
		}
		disk.SetHook(nil)
		return fault
	})
}

func keepNone(int) bool { return false }

// unflushed is the real file system without its flushes, for tests that write
// much and never lose power.
type unflushed struct{ vfs.OS }

func (u unflushed) Open(name string, mode vfs.Mode) (vfs.File, error) {
	file, err := u.OS.Open(name, mode)
	return unflushedFile{file}, err
}

func (unflushed) SyncDir(string, vfs.Flush) error { return nil }

type unflushedFile struct{ vfs.File }

func (unflushedFile) Sync(vfs.Flush) error { return nil }

// effort returns full, or light under -short and -race.
func effort(full, light int) int {
	if testing.Short() || raceDetector {
		return light
	}
	return full
}
