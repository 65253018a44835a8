package store

import (
	"flag"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

// This store has a clock file. Like the other fixtures, it is never written again.
var (
	clockFixture      = filepath.Join("testdata", "format-1-clock")
	writeClockFixture = flag.Bool("write-clock-fixture", false, "write the store with a clock file in testdata")
	clockFixtureTime  = time.Date(2025, time.March, 1, 12, 0, 0, 0, time.UTC)
)

func TestClockFixtureGivesTheRealTimes(t *testing.T) {
	path := storePath(t)
	require.NoError(t, os.CopyFS(path, os.DirFS(clockFixture)))
	for _, opts := range []lowtide.Options{{ReadOnly: true}, {}, {}} {
		store, err := storetest.Open(path, opts, storetest.Env{})
		require.NoError(t, err)
		require.NoError(t, store.Verify(t.Context()))
		require.NoError(t, store.Close())

		src, err := offline.Files{FS: vfs.OS{}, Path: path}.Open(t.Context())
		require.NoError(t, err)
		var after []time.Duration
		require.NoError(t, src.Walk(t.Context(), offline.WholeLog, func(entry offline.Entry) error {
			after = append(after, entry.Stored.Sub(clockFixtureTime))
			return nil
		}))
		require.NoError(t, src.Close())
		require.Equal(t, []time.Duration{0, 0, time.Minute}, after)
	}
}

func TestWriteClockFixture(t *testing.T) {
	if !*writeClockFixture {
		t.Skip("it runs only with -write-clock-fixture")
	}
	require.NoError(t, os.Mkdir(clockFixture, 0o755), "a fixture is never overwritten")
	const day = 24 * time.Hour
	wall := clockFixtureTime.Add(day) // it is put right after the first entry
	env := storetest.Env{Manual: true, Now: func() time.Time { return wall }}
	store, err := storetest.Open(clockFixture, lowtide.Options{SegmentSize: 64 << 10}, env)
	require.NoError(t, err)
	for i, after := range []time.Duration{day, 0, time.Minute} {
		wall = clockFixtureTime.Add(after)
		require.NoError(t, store.StoreLog(&raft.Log{Index: uint64(i + 1), Term: 1, Data: []byte("entry")}))
	}
	require.NoError(t, store.Close())
}
