package store

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// The stores in testdata/format-N were written by format version N, and stand
// for those on users' disks. If they stop opening, the code is wrong: they are
// never written again. A new version adds its own with
//
//	go test -run WriteFixture -write-fixture .
var writeFixture = flag.Bool("write-fixture", false, "write the stores in testdata for a new format version")

func fixtureDir(version int) string { return filepath.Join("testdata", fmt.Sprint("format-", version)) }

// fixtureLog is the fixture's live entries.
func fixtureLog() []*raft.Log {
	at := time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)
	return []*raft.Log{
		{Index: 3, Term: 1, Data: []byte("held"), AppendedAt: at},
		{Index: 4, Term: 1, Type: raft.LogNoop},
		{Index: 5, Term: 1, Type: raft.LogBarrier, Data: []byte{}, Extensions: []byte{}},
		membershipAt(6, 1, "a", "b"),
		{Index: 7, Term: 2, Data: []byte("after the truncation"), Extensions: []byte("extension"), AppendedAt: at.Local()},
		{Index: 8, Term: 3, Data: []byte("overwritten")},
		{Index: 10, Term: 3, Data: []byte("after a deleted entry")},
		{Index: 12, Term: 3, Data: make([]byte, smallSegment)},
		membershipAt(1<<40, 3, "a", "b", "c"),
	}
}

func TestFixtureOpensWhole(t *testing.T) {
	for version := 1; version <= format.Version; version++ {
		for _, name := range []string{"closed", "crashed"} {
			t.Run(fmt.Sprintf("format %d %s", version, name), func(t *testing.T) {
				path := storePath(t)
				require.NoError(t, os.CopyFS(path, os.DirFS(filepath.Join(fixtureDir(version), name))))
				want := fixtureLog()
				requireFixture(t, openIn(t, path, lowtide.Options{ReadOnly: true}, storetest.Env{}), want)

				store := openIn(t, path, lowtide.Options{}, storetest.Env{})
				requireFixture(t, store, want)
				require.Equal(t, name == "crashed", store.Stats().DroppedTailBytes > 0)
				want = append(want, entryAt(1<<40+1, 10))
				require.NoError(t, errors.Join(store.StoreLog(want[len(want)-1]), store.Close()))
				for _, opts := range []lowtide.Options{{}, {ReadOnly: true}} {
					store = openIn(t, path, opts, storetest.Env{})
					requireFixture(t, store, want)
					require.NoError(t, store.Close())
				}
			})
		}
	}
}

// requireWhole checks that the log is want, and that GetLog finds all of it, except that a
// writable store hides what lies below gapEnd.
func requireWhole(t *testing.T, store *storetest.Store, want []*raft.Log, gapEnd uint64) {
	t.Helper()
	var walked []*raft.Log
	require.NoError(t, store.Walk(0, math.MaxUint64, func(entry *raft.Log, _ time.Time) error {
		walked = append(walked, entry)
		return nil
	}))
	require.Equal(t, want, walked)
	writable := store.Inside.Journal != nil
	for _, entry := range want {
		var got raft.Log
		err := store.GetLog(entry.Index, &got)
		if writable && entry.Index < gapEnd {
			require.Same(t, raft.ErrLogNotFound, err, "entry %d", entry.Index)
			continue
		}
		require.NoError(t, err)
		require.Equal(t, *entry, got)
	}
}

func requireFixture(t *testing.T, store *storetest.Store, want []*raft.Log) {
	t.Helper()
	requireWhole(t, store, want, 1<<40)
	require.Equal(t, []string{"1/1/a", "6/1/ab", "1099511627776/3/abc"}, historyOf(t, store.Store))
	require.Equal(t, []lowtide.Hold{{Name: "audit", Index: 1 << 40}, {Name: "feed", Index: 3, Lost: true}}, store.Holds())
	keys, err := store.Keys()
	require.NoError(t, err)
	require.Equal(t, map[string][]byte{
		"CurrentTerm": {0, 0, 0, 0, 0, 0, 0, 3}, "LastVoteCand": []byte("a:7000"), "own key": []byte("own value"), "empty": {},
	}, keys)
	commit := store.Inside.Log.CommitIndex()
	stats := store.Stats()
	require.Equal(t, []uint64{10, 3, 3, 1 << 40}, []uint64{commit, stats.RequestedMark, stats.EffectiveMark, stats.Barrier}, "the commit index and the marks")
	require.NoError(t, store.Verify(t.Context()))
}

func TestWriteFixture(t *testing.T) {
	if !*writeFixture {
		t.Skip("it runs only with -write-fixture")
	}
	dir := fixtureDir(format.Version)
	require.NoError(t, os.MkdirAll("testdata", 0o755))
	require.NoError(t, os.Mkdir(dir, 0o755), "a fixture is never overwritten")

	disk, log := simdisk.New(), fixtureLog()
	opts := lowtide.Options{Sync: lowtide.SyncNever, Retention: lowtide.Retention{Snapshots: raft.NewInmemSnapshotStore()}}
	store := openIn(t, simPath, opts, storetest.Env{
		FS: disk, Manual: true, Now: func() time.Time { return log[0].AppendedAt }, Random: rand.New(rand.NewPCG(1, 2)).Uint64,
	})
	require.NoError(t, errors.Join(
		store.SetUint64([]byte("CurrentTerm"), 3), store.Set([]byte("LastVoteCand"), []byte("a:7000")),
		store.Set([]byte("own key"), []byte("own value")), store.Set([]byte("empty"), nil),
		store.StoreLogs(slices.Concat([]*raft.Log{membershipAt(1, 1, "a"), entryAt(2, 20_000)}, log[:4])),
		store.Hold("feed", 3), store.DeleteRange(1, 2),
		store.Purge(t.Context()), // moves the rest of the segment forward
		store.StoreLogs([]*raft.Log{membershipAt(7, 1, "x"), entryAt(8, 10)}), store.DeleteRange(7, 8),
		store.StoreLogs([]*raft.Log{log[4], entryAt(8, 10), entryAt(9, 10), log[6]}),
		store.StoreLog(log[7]), // starts a segment
		store.StoreLog(log[5]), store.DeleteRange(9, 9),
		store.StageCommitIndex(10), store.StoreLog(log[8]), store.Hold("audit", 1<<40), store.Sync(),
	))
	store.Chores()

	crashed := disk.Crash()
	require.NoError(t, store.Close())
	saveFixture(t, disk, filepath.Join(dir, "closed"))

	// The power fails with half of one more batch on the disk.
	require.NoError(t, openSim(t, crashed, opts).StoreLog(entryAt(1<<40+1, 600)))
	unflushed := crashed.Unflushed()
	saveFixture(t, crashed.PowerCutKeeping(func(change int) bool { return change != unflushed-1 }), filepath.Join(dir, "crashed"))
}

func saveFixture(t *testing.T, disk *simdisk.Disk, dir string) {
	require.NoError(t, os.MkdirAll("testdata", 0o755))
	require.NoError(t, os.Mkdir(dir, 0o755))
	for _, file := range disk.Files(simPath) {
		data, err := disk.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, filepath.Base(file)), data, 0o644))
	}
}
