package snapstore_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/snapstore"
)

var termKey = []byte("CurrentTerm")

// node is a store beside its snapshots, with no raft on them.
type node struct {
	t         *testing.T
	dir       string
	snapshots raft.SnapshotStore
}

func eachSnapshotStore(t *testing.T, test func(n node)) {
	for name, openIn := range map[string]func(t *testing.T, dir string) raft.SnapshotStore{
		"raft's": func(_ *testing.T, dir string) raft.SnapshotStore { return raftsStore(dir) },
		"snapstore": func(t *testing.T, dir string) raft.SnapshotStore {
			return open(t, dir, snapstore.Options{Compress: true, Logger: hclog.NewNullLogger()})
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			test(node{t, dir, openIn(t, dir)})
		})
	}
}

func (n node) path() string { return filepath.Join(n.dir, "raft.db") }

func (n node) open() (*lowtide.Store, error) {
	return lowtide.Open(n.path(), lowtide.Options{Sync: lowtide.SyncNever, Retention: lowtide.Retention{Snapshots: n.snapshots}})
}

// refusal returns the error of Open, which must be the same a second time.
func (n node) refusal() error {
	_, err := n.open()
	require.ErrorIs(n.t, err, lowtide.ErrCorrupt)
	_, err = n.open()
	require.ErrorIs(n.t, err, lowtide.ErrCorrupt)
	require.ErrorContains(n.t, err, "RemoveServer")
	return err
}

func (n node) store(store *lowtide.Store, first, last, term uint64) {
	require.NoError(n.t, store.SetUint64(termKey, term))
	for index := first; index <= last; index++ {
		require.NoError(n.t, store.StoreLog(&raft.Log{Index: index, Term: term}))
	}
}

// follower returns an open store with entries 1-60 of term 2, and a snapshot at 40.
func (n node) follower() *lowtide.Store {
	store := must(n.open())
	n.store(store, 1, 60, 2)
	take(n.t, n.snapshots, 2, 40, records(100))
	return store
}

// harms spoil the snapshot in a directory.
var harms = map[string]func(dir string) error{
	"state": func(dir string) error {
		path := must(filepath.Glob(filepath.Join(dir, "state.*")))[0]
		state := must(os.ReadFile(path))
		state[len(state)/2]++
		return os.WriteFile(path, state, 0o600)
	},
	"description": func(dir string) error { return os.WriteFile(filepath.Join(dir, "meta.json"), []byte("{"), 0o600) },
	"directory":   os.RemoveAll,
}

func TestANodeWhoseInstalledSnapshotIsLostDoesNotOpen(t *testing.T) {
	for after, goOn := range map[string]func(node, *lowtide.Store){
		"an empty log": func(n node, s *lowtide.Store) { require.NoError(n.t, s.DeleteRange(1, 60)) },
		"the old log":  func(node, *lowtide.Store) {},
		"later entries": func(n node, s *lowtide.Store) {
			require.NoError(n.t, s.DeleteRange(1, 60))
			n.store(s, 101, 110, 3)
		},
	} {
		for what, harm := range harms {
			t.Run(after+", "+what, func(t *testing.T) {
				eachSnapshotStore(t, func(n node) {
					store := n.follower()
					require.NoError(n.t, store.SetUint64(termKey, 3))
					id := take(n.t, n.snapshots, 3, 100, records(5000))
					goOn(n, store)
					require.NoError(n.t, store.Close())
					require.NoError(n.t, must(n.open()).Close())

					require.NoError(n.t, harm(filepath.Join(n.dir, "snapshots", id)))
					assert.ErrorContains(n.t, n.refusal(), "entries 41-100 are neither")
				})
			})
		}
	}
}

func TestAnOlderSnapshotServesIfTheLogLeadsOnFromIt(t *testing.T) {
	for what, harm := range harms {
		t.Run(what, func(t *testing.T) {
			eachSnapshotStore(t, func(n node) {
				store := n.follower()
				id := take(n.t, n.snapshots, 2, 55, records(5000))
				require.NoError(n.t, store.DeleteRange(1, 39))
				require.NoError(n.t, store.Close())
				require.NoError(n.t, harm(filepath.Join(n.dir, "snapshots", id)))
				require.NoError(n.t, must(n.open()).Close())
			})
		})
	}
}

// counting counts the snapshots that are opened.
type counting struct {
	raft.SnapshotStore
	opened int
}

func (c *counting) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	c.opened++
	return c.SnapshotStore.Open(id)
}

func TestOpenReadsASnapshotOnlyIfTheOlderOneWouldNotDo(t *testing.T) {
	snapshots := &counting{SnapshotStore: raftsStore(t.TempDir())}
	n := node{t, t.TempDir(), snapshots}
	store := n.follower()
	take(t, snapshots, 2, 55, nil)
	require.NoError(t, store.Close())
	store = must(n.open())
	assert.Zero(t, snapshots.opened)

	require.NoError(t, store.DeleteRange(1, 50))
	require.NoError(t, store.Close())
	require.NoError(t, must(n.open()).Close())
	assert.Equal(t, 1, snapshots.opened)
}

func TestNoNewStoreIsMadeBesideAnEarlierOnesSnapshots(t *testing.T) {
	eachSnapshotStore(t, func(n node) {
		require.NoError(n.t, n.follower().Close())
		require.NoError(n.t, os.RemoveAll(n.path()))
		assert.ErrorContains(n.t, n.refusal(), "the store was deleted or replaced")
		assert.NoDirExists(n.t, n.path())

		// An empty store may be one whose term is kept elsewhere, until raft asks it for the term.
		require.NoError(n.t, must(lowtide.Open(n.path(), lowtide.Options{})).Close())
		store := must(n.open())
		config := raft.DefaultConfig()
		config.LocalID = "a"
		_, err := raft.NewRaft(config, new(raft.MockFSM), store, store, n.snapshots, transport)
		require.ErrorContains(n.t, err, "the store was deleted or replaced")

		n.store(store, 41, 45, 1)
		require.NoError(n.t, store.Close())
		assert.ErrorContains(n.t, n.refusal(), "of term 2, but its store is at term 1")

		store = must(lowtide.Open(n.path(), lowtide.Options{}))
		assert.ErrorIs(n.t, store.SetRetention(lowtide.Retention{Snapshots: n.snapshots}), lowtide.ErrCorrupt)
		require.NoError(n.t, store.Close())
	})
}

func TestASnapshotThatFollowsOneOfALaterTermIsRefused(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, snapstore.Options{})
	id := take(t, s, 5, 100, nil)
	for _, index := range []uint64{100, 110} {
		_, err := s.Create(1, index, 1, members, 2, transport)
		require.ErrorContains(t, err, "deleted or replaced")
	}
	assert.Equal(t, []string{id}, names(dir))
	late := take(t, s, 4, 90, nil) // as a leader may send
	assert.Equal(t, []string{id, late}, ids(s))
}

func TestOfTwoSnapshotsOfOneEntryTheNewerComesFirst(t *testing.T) {
	dir := t.TempDir()
	for _, id := range []string{"2-7-999", "2-7-1000"} {
		path := filepath.Join(dir, "snapshots", id)
		require.NoError(t, os.MkdirAll(path, 0o700))
		meta := must(json.Marshal(raft.SnapshotMeta{Version: 1, ID: id, Term: 2, Index: 7}))
		require.NoError(t, os.WriteFile(filepath.Join(path, "meta.json"), meta, 0o600))
	}
	assert.Equal(t, []string{"2-7-1000", "2-7-999"}, ids(open(t, dir, snapstore.Options{})))
}

func TestTheCheckAtStartSparesOnlyTheNextOpenAndNotForLong(t *testing.T) {
	for _, wait := range []time.Duration{0, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			n := node{t, dir, open(t, dir, snapstore.Options{Logger: hclog.NewNullLogger()})}
			store := n.follower()
			id := take(t, n.snapshots, 2, 55, records(5000))
			require.NoError(t, store.DeleteRange(1, 50))
			require.NoError(t, store.Close())
			require.NoError(t, must(n.open()).Close())

			require.NoError(t, harms["state"](filepath.Join(dir, "snapshots", id)))
			time.Sleep(wait)
			_, state, err := n.snapshots.Open(id)
			if wait == 0 {
				require.NoError(t, err, "the file is not read a second time")
				require.NoError(t, state.Close())
				_, _, err = n.snapshots.Open(id)
			}
			require.ErrorIs(t, err, lowtide.ErrCorrupt)
		})
	}
}

func TestWithNoLoggerDamageIsReportedOnStandardError(t *testing.T) {
	dir, stderr := t.TempDir(), os.Stderr
	captured := must(os.Create(filepath.Join(dir, "stderr")))
	defer captured.Close()
	os.Stderr = captured
	defer func() { os.Stderr = stderr }()

	s := open(t, dir, snapstore.Options{})
	id := take(t, s, 2, 7, records(100))
	require.NoError(t, harms["state"](filepath.Join(dir, "snapshots", id)))
	_, _, err := s.Open(id)
	require.Error(t, err)
	assert.Equal(t, 1, strings.Count(string(must(os.ReadFile(captured.Name()))), fmt.Sprint("id=", id)))
}
