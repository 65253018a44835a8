package faults

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Only Windows minds that a file is open elsewhere, and there a second handle in this
// process stands in the way as much as one in another.

func TestKeysGrowWhileAnotherProgramHasThemOpen(t *testing.T) {
	path := tempPath(t)
	store := openIn(t, path, small, storetest.Env{Manual: true})
	other, err := os.Open(filepath.Join(path, format.KeysName))
	require.NoError(t, err)
	defer other.Close()

	values := map[string][]byte{}
	for _, key := range "abcdefgh" {
		values[string(key)] = bytes.Repeat([]byte{byte(key)}, 5000)
		require.NoError(t, store.Set([]byte{byte(key)}, values[string(key)]))
	}
	require.NoError(t, store.Close())

	found, err := openIn(t, path, small, storetest.Env{Manual: true}).Keys()
	require.NoError(t, err)
	require.Equal(t, values, found)
}

func TestASegmentIsRemovedWhileAReaderHasIt(t *testing.T) {
	path := tempPath(t)
	store := openIn(t, path, small, storetest.Env{Manual: true})
	entries := storeInBatches(t, store, 10, span(1, 200, 1, 1000))
	oldest := filepath.Join(path, store.Segments()[0].File.SegmentName())
	file, err := vfs.OS{}.Open(oldest, vfs.Read)
	require.NoError(t, err)
	defer file.Close()
	reader := openIn(t, path, readOnly, storetest.Env{Manual: true})
	requireLog(t, reader, entries)

	require.NoError(t, store.DeleteRange(1, 190))
	require.NoError(t, store.Purge(t.Context()))
	require.NoFileExists(t, oldest)
	requireLog(t, store, append(entries[190:], storeInBatches(t, store, 10, span(201, 300, 1, 1000))...))
}
