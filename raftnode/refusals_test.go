package raftnode_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/nodetest"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/raftnode"
)

// keyList is a KeyWrapper that == would panic on.
type keyList []lowtide.KeyWrapper

func (l keyList) Wrap(key []byte) ([]byte, error)   { return l[0].Wrap(key) }
func (l keyList) Unwrap(key []byte) ([]byte, error) { return l[0].Unwrap(key) }

func TestBadArgumentsAreRefusedBeforeAnythingIsWritten(t *testing.T) {
	type call struct {
		dir       string
		config    *raft.Config
		fsm       raft.FSM
		transport raft.Transport
		raftnode.Options
	}
	one, two := newKeys(t, 1), newKeys(t, 2)
	for want, spoil := range map[string]func(*call){
		"dir is empty":               func(c *call) { c.dir = "" },
		"config is nil":              func(c *call) { c.config = nil },
		"fsm is nil":                 func(c *call) { c.fsm = nil },
		"transport is nil":           func(c *call) { c.transport = nil },
		"LocalID cannot be empty":    func(c *call) { c.config.LocalID = "" },
		"the transport's address":    func(c *call) { c.config.LocalID, c.config.ProtocolVersion = "b", 2 },
		"ReadOnly":                   func(c *call) { c.Store.ReadOnly = true },
		"Retention.Snapshots":        func(c *call) { c.Store.Retention.Snapshots = raft.NewInmemSnapshotStore() },
		"not Options.Store.Keys":     func(c *call) { c.Store.Keys = one },
		"not Options.Snapshots.Keys": func(c *call) { c.Keys, c.Snapshots.Keys = one, two },
		"set Options.Keys":           func(c *call) { c.Keys, c.Store.Keys = keyList{one}, keyList{two} },
		"Retain is -1":               func(c *call) { c.Snapshots.Retain = -1 },
	} {
		dir, transport := filepath.Join(t.TempDir(), "data"), &closable{InmemTransport: newTransport()}
		c := call{dir: dir, config: newConfig("a"), fsm: new(list), transport: transport}
		spoil(&c)
		_, err := raftnode.Start(c.dir, c.config, c.fsm, c.transport, c.Options)
		require.ErrorContains(t, err, want)
		require.NoDirExists(t, dir, want)
		require.Equal(t, c.transport != nil, transport.closes.Load() == 1, want)
	}
}

// The bubble fails the test if a goroutine is left.
func TestAStartThatFailsAtAnyStepLeavesNothingOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stopped := simdisk.New()
		node, _ := startAlone(t, "data", on(stopped, newTransport()), raftnode.Options{})
		apply(t, node.Raft, "one")
		require.NoError(t, node.Snapshot().Error())
		apply(t, node.Raft, "two")
		require.NoError(t, node.Close())

		failures := 0
		for step := int64(1); ; step++ {
			disk, transport := stopped.PowerCut(0), &closable{InmemTransport: newTransport()}
			var calls atomic.Int64
			disk.SetHook(func(simdisk.Op) (fault simdisk.Fault) {
				if calls.Add(1) == step {
					fault.Err = simdisk.ErrIO
				}
				return fault
			})
			node, err := nodetest.Start("data", newConfig("a"), new(list), on(disk, transport), raftnode.Options{})
			disk.SetHook(nil)
			if err == nil {
				node.Close()
			} else {
				failures++
			}
			require.Zero(t, disk.Handles(), "step %d: %v", step, err)
			require.EqualValues(t, 1, transport.closes.Load(), "step %d: %v", step, err)

			node, fsm := startAlone(t, "data", on(disk, newTransport()), raftnode.Options{})
			require.Equal(t, []string{"one", "two"}, fsm.all(), "step %d: %v", step, err)
			require.NoError(t, node.Close())
			if calls.Load() < step {
				break
			}
		}
		require.Greater(t, failures, 10)
	})
}

func TestARaftThatTheStoreRefusesIsShutDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, config := simdisk.New(), newConfig("a")
		config.TrailingLogs = 0
		opts := raftnode.Options{Store: lowtide.Options{Retention: lowtide.Retention{MinEntries: 5}}}
		_, err := nodetest.Start(".", config, new(list), on(disk, newTransport()), opts)
		require.ErrorContains(t, err, "TrailingLogs")
		require.Zero(t, disk.Handles())
	})
}

type buggy struct{ list }

func (*buggy) Restore(state io.ReadCloser) error {
	defer state.Close()
	panic("a bug")
}

func TestAStateMachinesPanicGoesOnAndLeavesNothingOpen(t *testing.T) {
	disk := simdisk.New()
	node, _ := startAlone(t, ".", on(disk, newTransport()), raftnode.Options{})
	apply(t, node.Raft, "one")
	require.NoError(t, node.Snapshot().Error())
	require.NoError(t, node.Close())
	require.PanicsWithValue(t, "a bug", func() {
		_, _ = nodetest.Start(".", newConfig("a"), new(buggy), on(disk, newTransport()), raftnode.Options{})
	})
	require.Zero(t, disk.Handles())
}

func TestALogWithAHoleIsAnError(t *testing.T) {
	dir, entries := t.TempDir(), logOf("one", "two", "three")
	writeBolt(t, filepath.Join(dir, "raft.db"), 1, entries[0], entries[1], entries[3])
	for range 2 {
		require.ErrorContains(t, refusal(t, dir, newTransport(), raftnode.Options{}), "cannot start: entries")
	}
}

func TestASecondStartLeavesTheRunningNodeAlone(t *testing.T) {
	dir := t.TempDir()
	node, _ := startAlone(t, dir, newTransport(), raftnode.Options{})
	sink, err := node.Snapshots.Create(raft.SnapshotVersionMax, node.LastIndex(), node.CurrentTerm(), alone, 1, newTransport())
	require.NoError(t, err)
	_, err = sink.Write([]byte("[]"))
	require.NoError(t, err)

	require.ErrorIs(t, refusal(t, dir, newTransport(), raftnode.Options{}), lowtide.ErrLocked)
	require.NoError(t, sink.Close())
}

func writeStore(t *testing.T, path string, term uint64, entries ...*raft.Log) {
	t.Helper()
	require.NoError(t, os.MkdirAll(path, 0o700))
	store, err := lowtide.Open(path, lowtide.Options{})
	require.NoError(t, err)
	require.NoError(t, store.SetUint64([]byte("CurrentTerm"), term))
	require.NoError(t, store.StoreLogs(entries))
	require.NoError(t, store.Close())
}

// openBolt makes a program's own database, and keeps it open.
func openBolt(t *testing.T, path string, buckets ...string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	db, err := bbolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	for _, name := range buckets {
		require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists([]byte(name))
			if err != nil {
				return err
			}
			return bucket.Put([]byte("key"), []byte("value"))
		}))
	}
}

func TestALogUnderAnotherNameIsRefused(t *testing.T) {
	bolt := func(t *testing.T, path string) { writeBolt(t, path, 1, logOf("one")...) }
	store := func(t *testing.T, path string) { writeStore(t, path, 1, logOf("one")...) }
	logOnly := func(t *testing.T, path string) { writeBolt(t, path, 0, logOf("one")...) }
	termOnly := func(t *testing.T, path string) { writeBolt(t, path, 1) }
	wal := func(t *testing.T, path string) { openBolt(t, filepath.Join(path, "wal-meta.db"), "wal-meta", "stable") }
	for _, test := range []struct {
		name, is     string
		write, ourDB func(*testing.T, string)
	}{
		{"bolt", "a raft-boltdb file", bolt, nil},
		{"raft-log.bolt", "a raft-boltdb file", logOnly, nil},
		{"stable.dat", "a raft-boltdb file", termOnly, nil},
		{"raft/raft.db", "a raft-boltdb file", bolt, nil},
		{"raft/raft.db", "a lowtide store", store, nil},
		{"log", "a lowtide store", store, nil},
		{".", "a lowtide store", store, nil},
		{"raft/wal", "a raft-wal directory", wal, nil},
		{"wal.stale-2", "a raft-wal directory", wal, nil},
		{"wal", "a raft-wal directory", wal, bolt},
		{".", "a raft-wal directory", wal, nil},
		{"raft.sqlite", "an SQLite database", func(t *testing.T, path string) {
			require.NoError(t, os.Mkdir(filepath.Dir(path), 0o700))
			require.NoError(t, os.WriteFile(path, []byte("SQLite format 3"), 0o600))
		}, nil},
		{"stable.dat", "a raft-boltdb file", termOnly, logOnly},
		{"wal", "a raft-wal directory", wal, termOnly},
		{"logs.dat", "a raft-boltdb file", logOnly, func(t *testing.T, path string) { writeStore(t, path, 1) }},
		{"logs.dat", "a bolt file that cannot be read", func(t *testing.T, path string) {
			bolt(t, path)
			require.NoError(t, os.Truncate(path, 100))
		}, nil},
	} {
		t.Run(test.name+" is "+test.is, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "raft")
			test.write(t, filepath.Join(dir, test.name))
			if test.ourDB != nil {
				test.ourDB(t, filepath.Join(dir, "raft.db"))
			}
			before := files(t, dir)
			for range 2 {
				err := refusal(t, dir, newTransport(), raftnode.Options{})
				require.ErrorContains(t, err, filepath.Join(dir, test.name)+" is "+test.is)
				require.ErrorContains(t, err, "lowtide migrate LOG --stable STORE")
			}
			if _, wasStore := before[filepath.Join(dir, "raft.db", "meta")]; !wasStore {
				require.Equal(t, before, files(t, dir))
			}
		})
	}
}

func TestANodesOwnSnapshotsAreNoPlaceToStartIt(t *testing.T) {
	dir := t.TempDir()
	node, _ := startAlone(t, dir, newTransport(), raftnode.Options{})
	apply(t, node.Raft, "one")
	require.NoError(t, node.Snapshot().Error())
	require.NoError(t, node.Close())

	before := files(t, dir)
	err := refusal(t, filepath.Join(dir, "snapshots"), newTransport(), raftnode.Options{})
	require.ErrorContains(t, err, "is a directory of raft's snapshots")
	require.Equal(t, before, files(t, dir))
}

func TestAProgramsOwnFilesAreNoObstacle(t *testing.T) {
	dir := t.TempDir()
	openBolt(t, filepath.Join(dir, "state.db"), "users")
	openBolt(t, filepath.Join(dir, "audit.db"), "logs", "conf")
	writeBolt(t, filepath.Join(dir, "never-used.dat"), 0)
	require.NoError(t, os.Mkdir(filepath.Join(dir, "pebble"), 0o700))
	for _, name := range []string{"conf", "keys", "peers.json", "app.sqlite", "pebble/MANIFEST-000001", "pebble/OPTIONS-000003"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("the program's"), 0o600))
	}
	node, _ := startAlone(t, dir, newTransport(), raftnode.Options{})
	apply(t, node.Raft, "one")
}

func TestACopyBesideAWholeLogIsNoObstacle(t *testing.T) {
	dir := t.TempDir()
	writeBolt(t, filepath.Join(dir, "raft.db"), 1, logOf("one")...)
	writeBolt(t, filepath.Join(dir, "raft.db.bak"), 1, logOf()...)
	for range 2 {
		node, fsm := startAlone(t, dir, newTransport(), raftnode.Options{})
		require.Equal(t, []string{"one"}, fsm.all())
		require.NoError(t, node.Close())
	}

	// Nor is it when a snapshot has taken the place of the log.
	node, _ := startAlone(t, dir, newTransport(), raftnode.Options{})
	require.NoError(t, node.Snapshot().Error())
	require.NoError(t, node.Shutdown().Error())
	first, err := node.Store.FirstIndex()
	require.NoError(t, err)
	require.NoError(t, node.Store.DeleteRange(first, node.LastIndex()))
	require.NoError(t, node.Close())
	_, fsm := startAlone(t, dir, newTransport(), raftnode.Options{})
	require.Equal(t, []string{"one"}, fsm.all())
}

func TestTheFileThatAMigrationKeepsIsNoObstacle(t *testing.T) {
	dir := t.TempDir()
	writeBolt(t, filepath.Join(dir, "raft.db"), 3) // a node that has only voted
	for range 2 {
		node, err := raftnode.Start(dir, newConfig("a"), new(list), newTransport(), raftnode.Options{})
		require.NoError(t, err)
		require.EqualValues(t, 3, node.CurrentTerm())
		require.NoError(t, node.Close())
	}
}

func TestADamagedEntryIsAnErrorAndNoPanic(t *testing.T) {
	dir := t.TempDir()
	node, _ := startAlone(t, dir, newTransport(), raftnode.Options{})
	apply(t, node.Raft, "one", "victim", "three")
	require.NoError(t, node.Close())
	damage(t, dir, "victim")
	require.ErrorIs(t, refusal(t, dir, newTransport(), raftnode.Options{}), lowtide.ErrCorrupt)
}

// damage changes text in the files under dir that have it.
func damage(t *testing.T, dir, text string) {
	t.Helper()
	for path, contents := range files(t, dir) {
		if strings.Contains(contents, text) {
			require.NoError(t, os.WriteFile(path, []byte(strings.ReplaceAll(contents, text, strings.ToUpper(text))), 0o600))
		}
	}
}

func TestANodeThatHasLostItsTermIsRefusedEveryTime(t *testing.T) {
	for name, replace := range map[string]func(t *testing.T, path string){
		"nothing":            func(*testing.T, string) {},
		"an empty file":      func(t *testing.T, path string) { require.NoError(t, os.WriteFile(path, nil, 0o600)) },
		"an empty bolt file": func(t *testing.T, path string) { writeBolt(t, path, 0) },
		"an empty store": func(t *testing.T, path string) {
			store, err := lowtide.Open(path, lowtide.Options{})
			require.NoError(t, err)
			require.NoError(t, store.Close())
		},
		"a log without its stable store": func(t *testing.T, path string) {
			require.NoError(t, os.RemoveAll(filepath.Join(filepath.Dir(path), "snapshots")))
			writeBolt(t, path, 0, logOf("one")...)
		},
	} {
		t.Run("raft.db is "+name, func(t *testing.T) {
			dir := t.TempDir()
			node, _ := startAlone(t, dir, newTransport(), raftnode.Options{})
			apply(t, node.Raft, "one")
			require.NoError(t, node.Snapshot().Error())
			require.NoError(t, node.Close())
			require.NoError(t, os.RemoveAll(filepath.Join(dir, "raft.db")))
			replace(t, filepath.Join(dir, "raft.db"))
			for range 3 {
				err := refusal(t, dir, newTransport(), raftnode.Options{})
				require.ErrorIs(t, err, lowtide.ErrCorrupt)
				require.ErrorContains(t, err, "is at term 0")
			}
		})
	}
}

// picky cannot restore a state that has "installed" in it.
type picky struct{ list }

func (p *picky) Restore(state io.ReadCloser) error {
	err := p.list.Restore(state)
	if slices.Contains(p.all(), "installed") {
		return errors.New("unknown version")
	}
	return err
}

func TestANodeNeverGoesBackBeforeAnInstalledSnapshot(t *testing.T) {
	dir, transport := t.TempDir(), newTransport()
	node, _ := startAlone(t, dir, transport, raftnode.Options{})
	apply(t, node.Raft, "one")
	require.NoError(t, node.Snapshot().Error())

	_, leader := raft.NewInmemTransport("b")
	leader.Connect("a", transport)
	const state = `["one","installed"]`
	term := node.CurrentTerm() + 100
	pair := raft.Configuration{Servers: []raft.Server{{ID: "a", Address: "a"}, {ID: "b", Address: "b"}}}
	var answer raft.InstallSnapshotResponse
	require.NoError(t, leader.InstallSnapshot("a", "a", &raft.InstallSnapshotRequest{
		RPCHeader:       raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("b"), Addr: []byte("b")},
		SnapshotVersion: raft.SnapshotVersionMax, Term: term, LastLogIndex: 100, LastLogTerm: term,
		Configuration: raft.EncodeConfiguration(pair), ConfigurationIndex: 90, Size: int64(len(state)),
	}, &answer, strings.NewReader(state)))
	require.True(t, answer.Success)
	require.NoError(t, node.Close())

	for range 2 {
		_, err := raftnode.Start(dir, newConfig("a"), new(picky), newTransport(), raftnode.Options{})
		require.ErrorContains(t, err, "the newest snapshot did not restore")
	}
	fsm := new(list)
	node, err := raftnode.Start(dir, newConfig("a"), fsm, newTransport(), raftnode.Options{})
	require.NoError(t, err)
	require.Equal(t, []string{"one", "installed"}, fsm.all())
	require.NoError(t, node.Close())

	damage(t, dir, "installed")
	for range 2 {
		err := refusal(t, dir, newTransport(), raftnode.Options{})
		require.ErrorIs(t, err, lowtide.ErrCorrupt)
		require.ErrorContains(t, err, "-100 are neither in its log nor in a snapshot")
	}
}

func TestAnOlderSnapshotServesIfTheLogLeadsOnFromIt(t *testing.T) {
	dir := t.TempDir()
	opts := raftnode.Options{Store: lowtide.Options{Retention: lowtide.Retention{KeepForSnapshots: true}}}
	node, _ := startAlone(t, dir, newTransport(), opts)
	for _, command := range []string{"one", "installed"} {
		apply(t, node.Raft, command, "more")
		require.NoError(t, node.Snapshot().Error())
	}
	require.NoError(t, node.Close())

	fsm := new(picky)
	node, err := raftnode.Start(dir, newConfig("a"), fsm, newTransport(), opts)
	require.NoError(t, err)
	defer node.Close()
	lead(t, node.Raft)
	require.Equal(t, []string{"one", "more", "installed", "more"}, fsm.all())
}
