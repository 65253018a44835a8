package snapstore_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/snapstore"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func key(b byte) []byte { return bytes.Repeat([]byte{b}, 32) }

var (
	keys    = must(lowtide.StaticKeys(key(1)))
	layouts = map[string]snapstore.Options{
		"plain": {}, "compressed": {Compress: true}, "sealed": {Keys: keys}, "both": {Compress: true, Keys: keys},
	}
	members = raft.Configuration{Servers: []raft.Server{
		{ID: "a", Address: "a:8300"}, {ID: "b", Address: "b:8300", Suffrage: raft.Nonvoter}, {ID: "c", Address: "c:8300"},
	}}
	_, transport = raft.NewInmemTransport("a:8300")
)

func eachLayout(t *testing.T, test func(t *testing.T, dir string, opts snapstore.Options)) {
	for name, opts := range layouts {
		t.Run(name, func(t *testing.T) { test(t, t.TempDir(), opts) })
	}
}

// open closes the store when the test ends, since Windows removes no directory that is open.
func open(t *testing.T, dir string, opts snapstore.Options) *snapstore.Store {
	s := must(snapstore.Open(dir, opts))
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func raftsStore(dir string) *raft.FileSnapshotStore {
	return must(raft.NewFileSnapshotStoreWithLogger(dir, 2, hclog.NewNullLogger()))
}

// records returns size bytes of text that never repeats.
func records(size int) []byte {
	var state []byte
	for i := 0; len(state) < size; i++ {
		state = fmt.Appendf(state, "{\"password\":%d}\n", i)
	}
	return state[:size]
}

func take(t *testing.T, s raft.SnapshotStore, term, index uint64, state []byte) string {
	t.Helper()
	sink := must(s.Create(1, index, term, members, 2, transport))
	assert.Equal(t, len(state), must(sink.Write(state)))
	assert.NoError(t, sink.Close())
	return sink.ID()
}

func read(t *testing.T, s raft.SnapshotStore, id string) []byte {
	t.Helper()
	meta, r, err := s.Open(id)
	require.NoError(t, err)
	state := must(io.ReadAll(r))
	require.NoError(t, r.Close())
	require.EqualValues(t, len(state), meta.Size)
	require.Contains(t, must(s.List()), meta)
	return state
}

func ids(s raft.SnapshotStore) (ids []string) {
	for _, meta := range must(s.List()) {
		ids = append(ids, meta.ID)
	}
	return ids
}

func names(dir string) (names []string) {
	for _, entry := range must(os.ReadDir(filepath.Join(dir, "snapshots"))) {
		names = append(names, entry.Name())
	}
	return names
}

func TestASnapshotIsDescribedAsRaftsStoreDescribesIt(t *testing.T) {
	large, reference := records(2<<20+17), raftsStore(t.TempDir())
	take(t, reference, 3, 10, large)
	want := must(reference.List())[0]
	eachLayout(t, func(t *testing.T, dir string, opts snapstore.Options) {
		s := open(t, dir, opts)
		sink := must(s.Create(1, 10, 3, members, 2, transport))
		must(sink.Write(large[:5]))
		must(sink.Write(large[5:]))
		assert.Empty(t, ids(s), "it is not listed before Close")
		require.NoError(t, sink.Close())

		want.ID = sink.ID()
		assert.Regexp(t, `^3-10-\d{13}$`, want.ID)
		assert.Equal(t, []*raft.SnapshotMeta{want}, must(s.List()))
		assert.Equal(t, []*raft.SnapshotMeta{want}, must(raftsStore(dir).List()))
		assert.True(t, bytes.Equal(large, read(t, open(t, dir, opts), want.ID)))

		for _, state := range [][]byte{{}, records(100)} {
			_, r, err := s.Open(take(t, s, 4, uint64(11+len(state)), state))
			require.NoError(t, err)
			assert.NoError(t, errors.Join(iotest.TestReader(r, state), r.Close()))
		}
	})
}

func TestRaftsStoreReadsAPlainSnapshotAndFailsOnAContainer(t *testing.T) {
	eachLayout(t, func(t *testing.T, dir string, opts snapstore.Options) {
		for index, state := range [][]byte{{}, records(1000)} {
			id := take(t, open(t, dir, opts), 1, uint64(index+5), state)
			if opts == layouts["plain"] {
				assert.Equal(t, state, read(t, raftsStore(dir), id))
				continue
			}
			config, log := raft.DefaultConfig(), raft.NewInmemStore()
			config.LocalID, config.Logger = "a", hclog.NewNullLogger()
			assert.True(t, must(raft.HasExistingState(log, log, raftsStore(dir))))
			_, err := raft.NewRaft(config, &raft.MockFSM{}, log, log, raftsStore(dir), transport)
			assert.EqualError(t, err, "failed to load any existing snapshots")
			_, _, err = raftsStore(dir).Open(id)
			assert.Error(t, err)
		}
	})
}

func TestItTakesOverFromRaftsStore(t *testing.T) {
	eachLayout(t, func(t *testing.T, dir string, opts snapstore.Options) {
		theirs := take(t, raftsStore(dir), 1, 1, records(1000))
		s := open(t, dir, opts)
		assert.Equal(t, must(raftsStore(dir).List()), must(s.List()))
		second := take(t, s, 1, 2, nil)
		assert.Equal(t, records(1000), read(t, s, theirs))
		third := take(t, s, 1, 3, nil)
		assert.Equal(t, []string{second, third}, names(dir))
	})
}

func TestTheNewestByTermIndexAndAgeAreKept(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) { // where the clock stands still
		s := open(t, dir, snapstore.Options{Retain: 4})
		take(t, s, 2, 8, nil)
		ten, nine, again := take(t, s, 2, 10, nil), take(t, s, 2, 9, nil), take(t, s, 2, 10, nil)
		laterTerm := take(t, s, 10, 5, nil)
		assert.Equal(t, []string{laterTerm, again, ten, nine}, ids(s))
		assert.ElementsMatch(t, ids(s), names(dir))
	})
}

func TestASinkEndsOnce(t *testing.T) {
	eachLayout(t, func(t *testing.T, dir string, opts snapstore.Options) {
		s := open(t, dir, opts)
		cancelled := must(s.Create(1, 1, 1, raft.Configuration{}, 0, nil))
		must(cancelled.Write(records(100)))
		assert.NoError(t, errors.Join(cancelled.Cancel(), cancelled.Cancel()))
		assert.ErrorContains(t, cancelled.Close(), "cancelled", "raft would compact its log on nil")
		assert.Empty(t, names(dir))

		closed := must(s.Create(1, 1, 1, members, 0, nil))
		assert.NoError(t, errors.Join(closed.Close(), closed.Close(), closed.Cancel()))
		_, err := closed.Write([]byte("late"))
		assert.Error(t, err)
		assert.Empty(t, read(t, s, closed.ID()))
	})
}

func TestSnapshotsAreTakenListedAndReadAtOnce(t *testing.T) {
	dir, state := t.TempDir(), records(3000)
	s := open(t, dir, layouts["both"])
	take(t, s, 1, 1, state)
	var group sync.WaitGroup
	for range 3 {
		group.Go(func() {
			for index := range uint64(5) {
				take(t, s, 2, index, state)
				_, r, err := s.Open(ids(s)[0])
				if !errors.Is(err, fs.ErrNotExist) && assert.NoError(t, err) {
					assert.Equal(t, state, must(io.ReadAll(r)))
					assert.NoError(t, r.Close())
				}
			}
		})
	}
	group.Wait()
	take(t, s, 3, 9, state)
	assert.Len(t, names(dir), 2)
}

func TestMissingDirectoriesAreMade(t *testing.T) {
	top := filepath.Join(t.TempDir(), "top")
	dir := filepath.Join(top, "middle", "node")
	s := open(t, dir, snapstore.Options{})
	assert.Empty(t, names(dir))
	if runtime.GOOS != "windows" { // which refuses
		require.NoError(t, os.RemoveAll(top))
	}
	id := take(t, s, 1, 1, nil)
	assert.Equal(t, []string{id}, names(dir))
}

func TestAStoreKeepsToItsDirectoryWhenAnotherTakesThePath(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a directory that is in use cannot be renamed")
	}
	path, moved := filepath.Join(t.TempDir(), "node"), filepath.Join(t.TempDir(), "moved")
	old := open(t, path, snapstore.Options{Retain: 1})
	require.NoError(t, os.Rename(path, moved))
	take(t, old, 5, 5, nil)
	assert.NoDirExists(t, path)
	successors := take(t, open(t, path, snapstore.Options{}), 1, 1, nil)
	assert.Equal(t, []string{take(t, old, 6, 6, nil)}, ids(old))
	assert.Equal(t, ids(old), names(moved))

	require.NoError(t, os.RemoveAll(moved))
	_, err := old.Create(1, 7, 7, members, 1, transport)
	assert.ErrorContains(t, err, "removed or replaced")
	assert.Equal(t, []string{successors}, names(path))
}

func TestRemovalFollowsNoLink(t *testing.T) {
	dir, elsewhere := t.TempDir(), t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(elsewhere, "state.bin"), nil, 0o600))
	s := open(t, dir, snapstore.Options{Retain: 1})
	first := take(t, s, 1, 1, nil)
	for _, link := range []string{filepath.Join(first, "link"), "1-1-1.tmp", "1-1-2"} {
		if err := os.Symlink(elsewhere, filepath.Join(dir, "snapshots", link)); err != nil {
			t.Skip("links cannot be made:", err)
		}
	}
	second := take(t, s, 1, 2, nil)
	assert.Equal(t, []string{second}, names(dir))
	assert.FileExists(t, filepath.Join(elsewhere, "state.bin"))
}

func TestAClosedStoreRefusesCalls(t *testing.T) {
	s := open(t, t.TempDir(), snapstore.Options{})
	id := take(t, s, 1, 1, nil)
	require.NoError(t, errors.Join(s.Close(), s.Close()))
	_, err := s.List()
	assert.ErrorIs(t, err, lowtide.ErrClosed)
	_, _, err = s.Open(id)
	assert.ErrorIs(t, err, lowtide.ErrClosed)
	_, err = s.Create(1, 2, 1, members, 1, transport)
	assert.ErrorIs(t, err, lowtide.ErrClosed)
}

func TestBadArgumentsAreErrors(t *testing.T) {
	dir := t.TempDir()
	_, err := snapstore.Open(dir, snapstore.Options{Retain: -1})
	assert.ErrorContains(t, err, "Retain is -1")
	require.NoError(t, os.WriteFile(filepath.Join(dir, "snapshots"), nil, 0o600))
	_, err = snapstore.Open(dir, snapstore.Options{})
	assert.ErrorContains(t, err, "snapshots")

	s := open(t, t.TempDir(), snapstore.Options{})
	_, err = s.Create(0, 1, 1, members, 1, transport)
	assert.ErrorContains(t, err, "unsupported snapshot version 0")
	id, unfinished := take(t, s, 1, 1, nil), must(s.Create(1, 2, 1, members, 1, transport))
	for _, id := range []string{"", ".", "..", "1-1-1", "../snapshots/" + id, unfinished.ID(), unfinished.ID() + ".tmp"} {
		_, _, err := s.Open(id)
		assert.ErrorIs(t, err, fs.ErrNotExist, id)
	}
	assert.NoError(t, unfinished.Cancel())
}

func TestADirectoryThatCannotBeWrittenFailsOpen(t *testing.T) {
	if os.Geteuid() == 0 || runtime.GOOS == "windows" {
		t.Skip("mode bits do not bind this user")
	}
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "snapshots"), 0o500))
	_, err := snapstore.Open(dir, snapstore.Options{})
	assert.ErrorIs(t, err, fs.ErrPermission)
}

func TestSealedFilesHoldNeitherStateNorKey(t *testing.T) {
	dir := t.TempDir()
	id := take(t, open(t, dir, layouts["sealed"]), 1, 1, records(5000))
	files := must(filepath.Glob(filepath.Join(dir, "snapshots", id, "*")))
	require.Len(t, files, 3)
	for _, path := range files {
		content := must(os.ReadFile(path))
		assert.False(t, bytes.Contains(content, []byte("password")) || bytes.Contains(content, key(1)), path)
	}
}

func TestThePreviousKeyCanBeDroppedAfterOneOpen(t *testing.T) {
	dir := t.TempDir()
	with := func(current []byte, previous ...[]byte) (*snapstore.Store, error) {
		s, err := snapstore.Open(dir, snapstore.Options{Keys: must(lowtide.StaticKeys(current, previous...))})
		if err == nil {
			t.Cleanup(func() { assert.NoError(t, s.Close()) })
		}
		return s, err
	}
	id := take(t, must(with(key(1))), 1, 1, records(100))
	_, err := with(key(2))
	assert.ErrorIs(t, err, lowtide.ErrWrongKey)
	_, err = snapstore.Open(dir, snapstore.Options{})
	assert.ErrorIs(t, err, lowtide.ErrWrongKey)

	must(with(key(2), key(1)))
	assert.Equal(t, records(100), read(t, must(with(key(2))), id))
	_, err = with(key(1))
	assert.ErrorIs(t, err, lowtide.ErrWrongKey)
}

// service is a KeyWrapper that can be down.
type service struct{ down error }

func (s *service) Wrap(dataKey []byte) ([]byte, error)   { return must(keys.Wrap(dataKey)), s.down }
func (s *service) Unwrap(wrapped []byte) ([]byte, error) { return must(keys.Unwrap(wrapped)), s.down }

func TestAKeyServiceThatIsDownHarmsNothing(t *testing.T) {
	dir, kms := t.TempDir(), new(service)
	s := open(t, dir, snapstore.Options{Keys: kms})
	older, newer := take(t, s, 1, 1, nil), take(t, s, 1, 2, records(100))

	kms.down = errors.New("the service is down")
	_, err := s.Create(1, 3, 1, members, 1, transport)
	assert.ErrorIs(t, err, kms.down)
	_, _, err = s.Open(newer)
	assert.ErrorIs(t, err, kms.down)
	assert.NotErrorIs(t, err, lowtide.ErrCorrupt)
	assert.Equal(t, []string{newer, older}, ids(s))
	assert.Len(t, names(dir), 2)

	kms.down = nil
	assert.Equal(t, records(100), read(t, s, newer))
}

func TestRaftsSnapshotIsEncryptedWithNothingMoreToCall(t *testing.T) {
	dir := t.TempDir()
	rafts, err := raft.NewFileSnapshotStore(dir, 2, io.Discard)
	require.NoError(t, err)
	_, transport := raft.NewInmemTransport("")
	sink, err := rafts.Create(1, 7, 1, raft.Configuration{}, 1, transport)
	require.NoError(t, err)
	_, err = sink.Write([]byte("secret"))
	require.NoError(t, errors.Join(err, sink.Close()))

	keys, err := lowtide.StaticKeys(make([]byte, 32))
	require.NoError(t, err)
	store, err := snapstore.Open(dir, snapstore.Options{Keys: keys})
	require.NoError(t, err)
	defer store.Close()
	require.Eventually(t, func() bool {
		_, err := os.Stat(filepath.Join(dir, "snapshots", sink.ID(), "state.bin"))
		return errors.Is(err, os.ErrNotExist)
	}, time.Minute, 10*time.Millisecond)
	_, state, err := store.Open(sink.ID())
	require.NoError(t, err)
	defer state.Close()
	got, err := io.ReadAll(state)
	require.NoError(t, err)
	require.Equal(t, "secret", string(got))
}
