package backup_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/backup"
	"github.com/lowtide/lowtide/snapstore"
)

var (
	alone = backup.RestoreOptions{Servers: []raft.Server{{ID: "n1", Address: "n1:7000"}}}
	keys  = must(lowtide.StaticKeys(bytes.Repeat([]byte{1}, 32)))
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func secret(index uint64) []byte { return fmt.Appendf(nil, "secret %d", index) }

func openStore(t *testing.T, dir string, opts lowtide.Options) *lowtide.Store {
	opts.Sync = lowtide.SyncNever
	store := must(lowtide.Open(filepath.Join(dir, "raft.db"), opts))
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func openSnapshots(t *testing.T, dir string, opts snapstore.Options) *snapstore.Store {
	snapshots := must(snapstore.Open(dir, opts))
	t.Cleanup(func() { assert.NoError(t, snapshots.Close()) })
	return snapshots
}

func take(snapshots raft.SnapshotStore, index uint64, state io.Reader) error {
	_, transport := raft.NewInmemTransport("old")
	sink, err := snapshots.Create(1, index, 2, raft.Configuration{Servers: []raft.Server{{ID: "old", Address: "old"}}}, 1, transport)
	if err != nil {
		return err
	}
	_, err = io.Copy(sink, state)
	return errors.Join(err, sink.Close())
}

// fill gives a node entries 1 to 20, a snapshot at 10, a key and a vote.
func fill(store *lowtide.Store, snapshots raft.SnapshotStore) {
	for index := uint64(1); index <= 20; index++ {
		check(store.StoreLog(&raft.Log{Index: index, Term: 2, Data: secret(index), Extensions: []byte("more")}))
	}
	check(take(snapshots, 10, bytes.NewReader(secret(10))))
	check(errors.Join(store.SetUint64([]byte("CurrentTerm"), 7), store.Set([]byte("LastVoteCand"), []byte("old")), store.Set([]byte("app"), secret(0))))
}

// requireFilled restores a backup of what fill made.
func requireFilled(t *testing.T, stream io.Reader, keys lowtide.KeyWrapper) {
	dir := t.TempDir()
	require.NoError(t, backup.Restore(t.Context(), stream, dir, alone))
	if keys != nil {
		_, err := lowtide.Open(filepath.Join(dir, "raft.db"), lowtide.Options{})
		require.ErrorIs(t, err, lowtide.ErrWrongKey)
	}
	store, snapshots := openStore(t, dir, lowtide.Options{Keys: keys, VerifyOnOpen: true}), openSnapshots(t, dir, snapstore.Options{Keys: keys})
	meta, state, err := snapshots.Open(must(snapshots.List())[0].ID)
	require.NoError(t, err)
	defer state.Close()
	assert.Equal(t, secret(meta.Index), must(io.ReadAll(state)))

	var entry raft.Log
	for index := uint64(11); index <= 20; index++ {
		require.NoError(t, store.GetLog(index, &entry))
		assert.Equal(t, [][]byte{secret(index), []byte("more")}, [][]byte{entry.Data, entry.Extensions})
	}
	history := must(store.ConfigurationHistory())
	assert.Equal(t, []lowtide.Configuration{{Index: 21, Term: 1_000_007, Servers: alone.Servers}}, history)
	assert.Equal(t, history[0].Term, must(store.GetUint64([]byte("CurrentTerm"))))
	assert.Equal(t, secret(0), must(store.Get([]byte("app"))))
	_, err = store.Get([]byte("LastVoteCand"))
	assert.ErrorIs(t, err, lowtide.ErrKeyNotFound)
}

// wrapped is a snapshot store behind one of the program's own.
type wrapped struct{ raft.SnapshotStore }

func TestAnySnapshotStoreIsBackedUpAndWhatIsSealedStaysSo(t *testing.T) {
	own := func(opts snapstore.Options) func(string) raft.SnapshotStore {
		return func(dir string) raft.SnapshotStore { return openSnapshots(t, dir, opts) }
	}
	for name, c := range map[string]struct {
		open func(dir string) raft.SnapshotStore
		keys lowtide.KeyWrapper
	}{
		"raft's files":  {open: func(dir string) raft.SnapshotStore { return must(raft.NewFileSnapshotStore(dir, 1, io.Discard)) }},
		"raft's memory": {open: func(string) raft.SnapshotStore { return raft.NewInmemSnapshotStore() }},
		"plain":         {open: own(snapstore.Options{})},
		"compressed":    {open: own(snapstore.Options{Compress: true})},
		"sealed":        {own(snapstore.Options{Keys: keys}), keys},
		"wrapped":       {func(dir string) raft.SnapshotStore { return wrapped{own(snapstore.Options{Keys: keys})(dir)} }, keys},
	} {
		dir := t.TempDir()
		store, snapshots := openStore(t, dir, lowtide.Options{Keys: c.keys}), c.open(dir)
		t.Run(name, func(t *testing.T) {
			fill(store, snapshots)
			var stream bytes.Buffer
			require.NoError(t, backup.Write(t.Context(), &stream, store, snapshots))
			assert.Equal(t, c.keys == nil, bytes.Contains(stream.Bytes(), []byte("secret")))
			requireFilled(t, &stream, c.keys)
		})
	}
}

// The fixtures hold what the first version wrote. Users have such files, so never write
// them again: a new format gets new ones.
func TestFixturesOfTheFirstFormatRestoreWhole(t *testing.T) {
	for name, keys := range map[string]lowtide.KeyWrapper{"plain": nil, "sealed": keys} {
		requireFilled(t, bytes.NewReader(must(os.ReadFile(filepath.Join("testdata", "format-1", name)))), keys)
	}
}

// writerFunc is an output that sees each write.
type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestABackupKeepsItsLogWhateverTheNodeDoesMeanwhile(t *testing.T) {
	dir := t.TempDir()
	store, snapshots := openStore(t, dir, lowtide.Options{SegmentSize: 64 << 10}), openSnapshots(t, dir, snapstore.Options{Retain: 1})
	fill(store, snapshots)
	var stream bytes.Buffer
	last := uint64(20)
	require.NoError(t, backup.Write(t.Context(), writerFunc(func(p []byte) (int, error) {
		for range 4 {
			last++
			check(store.StoreLog(&raft.Log{Index: last, Term: 2, Data: make([]byte, 40<<10)}))
		}
		check(errors.Join(take(snapshots, last, bytes.NewReader(nil)), store.DeleteRange(1, last-1), store.Purge(t.Context())))
		return stream.Write(p)
	}), store, snapshots))
	requireFilled(t, &stream, nil)
}

func TestTheStoresLoggerHearsOfASnapshotThatIsPassedOver(t *testing.T) {
	var logged, stream bytes.Buffer
	dir := t.TempDir()
	store := openStore(t, dir, lowtide.Options{Logger: hclog.New(&hclog.LoggerOptions{Output: &logged})})
	snapshots := must(raft.NewFileSnapshotStore(dir, 2, io.Discard))
	fill(store, snapshots)
	require.NoError(t, take(snapshots, 15, bytes.NewReader(secret(15))))
	id := must(snapshots.List())[0].ID
	require.NoError(t, os.WriteFile(filepath.Join(dir, "snapshots", id, "state.bin"), nil, 0o600))
	require.NoError(t, backup.Write(t.Context(), &stream, store, snapshots))
	assert.Contains(t, logged.String(), id)
	requireFilled(t, &stream, nil)
}

func TestAFailedWriteIsNoBackup(t *testing.T) {
	store, snapshots := openStore(t, t.TempDir(), lowtide.Options{}), raft.NewInmemSnapshotStore()
	fill(store, snapshots)
	ctx, cancel := context.WithCancel(t.Context())
	var stream bytes.Buffer
	require.ErrorIs(t, backup.Write(ctx, writerFunc(func(p []byte) (int, error) {
		if bytes.HasSuffix(p, secret(10)) { // the snapshot, which comes last
			cancel()
		}
		return stream.Write(p)
	}), store, snapshots), context.Canceled)
	dir := t.TempDir()
	require.ErrorIs(t, backup.Restore(t.Context(), &stream, dir, alone), lowtide.ErrCorrupt)
	assert.Empty(t, must(os.ReadDir(dir)))

	assert.Error(t, backup.Write(t.Context(), io.Discard, nil, snapshots))
	assert.Error(t, backup.Restore(t.Context(), nil, dir, alone))
	assert.ErrorContains(t, backup.Restore(t.Context(), &stream, dir, backup.RestoreOptions{}), "must start with one")
	require.NoError(t, store.Close())
	assert.ErrorIs(t, backup.Write(t.Context(), io.Discard, store, snapshots), lowtide.ErrClosed)
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// The log, the keys and the snapshot are each larger than the limit for both calls together.
func TestMemoryDoesNotGrowWithTheNode(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes 300 MiB")
	}
	const part, limit = 48 << 20, 40 << 20
	dir := t.TempDir()
	store, snapshots := openStore(t, dir, lowtide.Options{Spares: -1}), openSnapshots(t, dir, snapstore.Options{})
	require.NoError(t, store.SetUint64([]byte("CurrentTerm"), 2))
	require.NoError(t, take(snapshots, 1, io.LimitReader(zeros{}, part)))
	value, batch := make([]byte, 1<<20), make([]*raft.Log, 4096)
	for i := range part / len(value) {
		for j := range batch {
			batch[j] = &raft.Log{Index: uint64(1 + i*len(batch) + j), Term: 2, Data: value[:256]}
		}
		require.NoError(t, errors.Join(store.StoreLogs(batch), store.Set(secret(uint64(i)), value)))
	}

	defer debug.SetGCPercent(debug.SetGCPercent(10))
	live := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	runtime.GC()
	before, most := live(), uint64(0)
	r, w := io.Pipe()
	go func() {
		w.CloseWithError(backup.Write(t.Context(), writerFunc(func(p []byte) (int, error) {
			most = max(most, live())
			return w.Write(p)
		}), store, snapshots))
	}()
	require.NoError(t, backup.Restore(t.Context(), r, t.TempDir(), alone))
	assert.Less(t, most, before+limit)
}
