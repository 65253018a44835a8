package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

const (
	// smallSegment is the least SegmentSize, so that a test rolls soon.
	smallSegment = 64 << 10
	// simPath is where openSim puts its store.
	simPath = "raft.db"
)

// storePath returns a path that does not exist, in a directory that does.
func storePath(t testing.TB) string { return filepath.Join(t.TempDir(), "raft.db") }

// openStore opens a store on the real disk. If it is still open when the test
// ends, it is verified and closed.
func openStore(t testing.TB, path string, opts lowtide.Options) *lowtide.Store {
	t.Helper()
	return openIn(t, path, opts, storetest.Env{}).Store
}

// openSim is openStore on a simulated disk, with no background work.
func openSim(t testing.TB, disk *simdisk.Disk, opts lowtide.Options) *storetest.Store {
	t.Helper()
	return openIn(t, simPath, opts, storetest.Env{FS: disk, Manual: true})
}

// openIn is openStore in any environment.
func openIn(t testing.TB, path string, opts lowtide.Options, env storetest.Env) *storetest.Store {
	t.Helper()
	store, err := storetest.Open(path, opts, env)
	require.NoError(t, err)
	t.Cleanup(func() {
		verifyErr, closeErr := store.Verify(context.Background()), store.Close()
		if !errors.Is(verifyErr, lowtide.ErrClosed) {
			require.NoError(t, verifyErr, "verifying the store after the test")
		}
		require.NoError(t, closeErr)
	})
	return store
}

// entryAt returns an entry with size bytes of data that depend on its index.
func entryAt(index uint64, size int) *raft.Log {
	word := fmt.Appendf(nil, "<%d>", index)
	return &raft.Log{Index: index, Term: 1, Data: bytes.Repeat(word, size/len(word)+1)[:size]}
}

// entriesAt returns entryAt for each index from first to last.
func entriesAt(first, last uint64, size int) (entries []*raft.Log) {
	for index := first; index <= last; index++ {
		entries = append(entries, entryAt(index, size))
	}
	return entries
}

// appendEach stores those entries, each as a batch of its own.
func appendEach(t testing.TB, store raft.LogStore, first, last uint64, size int) {
	t.Helper()
	for _, entry := range entriesAt(first, last, size) {
		require.NoError(t, store.StoreLog(entry))
	}
}

// requireEntries checks that the log is exactly those entries.
func requireEntries(t testing.TB, store *lowtide.Store, first, last uint64, size int) {
	t.Helper()
	stats := store.Stats()
	require.Equal(t, []uint64{first, last, last - first + 1}, []uint64{stats.FirstIndex, stats.LastIndex, stats.Entries}, "first, last, count")
	for _, want := range entriesAt(first, last, size) {
		var got raft.Log
		require.NoError(t, store.GetLog(want.Index, &got))
		require.Equal(t, *want, got)
	}
}

// membershipAt returns a configuration entry for the given voters.
func membershipAt(index, term uint64, voters ...string) *raft.Log {
	var configuration raft.Configuration
	for _, id := range voters {
		configuration.Servers = append(configuration.Servers, raft.Server{ID: raft.ServerID(id), Address: raft.ServerAddress(id + ":7000")})
	}
	return &raft.Log{Index: index, Term: term, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(configuration)}
}

// readFiles returns the contents of the files in dir by name.
func readFiles(t testing.TB, dir string) map[string][]byte {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string][]byte{}
	for _, entry := range entries {
		files[entry.Name()], err = os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
	}
	return files
}

// stall holds up the operations that match until release is called or the test
// ends. reached is closed when the first one arrives.
func stall(t testing.TB, disk *simdisk.Disk, match func(simdisk.Op) bool) (reached <-chan struct{}, release func()) {
	arrived, released := make(chan struct{}), make(chan struct{})
	arrive, release := sync.OnceFunc(func() { close(arrived) }), sync.OnceFunc(func() { close(released) })
	t.Cleanup(release)
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if match(op) {
			arrive()
			<-released
		}
		return simdisk.Fault{}
	})
	return arrived, release
}
