package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/snapstore"
)

func TestInfo(t *testing.T) {
	n := newNode(t, false, func(store *storetest.Store) { require.NoError(t, store.DeleteRange(1, 59)) })
	text := run(t, exitFine, "info", n.path).stdout
	for _, want := range []string{
		"for " + strconv.Quote("n9"+hostile) + " in term 3", "index 10, term 2", "index 300, term 2",
		"requested 60, effective 10", strconv.Quote(holdName) + " at 10, keeps 50 entries", strconv.Quote("key" + hostile),
	} {
		assert.Contains(t, text, want)
	}
	assert.Regexp(t, `\.seg +64 KiB  -+#+\.*  10-95\n`, text)
	assert.Regexp(t, `#+\.+  286-300, active\n`, text)
	assert.NotContains(t, text, "secret")

	info := run(t, exitFine, "info", n.path, "--json").json()
	assert.Subset(t, info, object{
		"term": 4.0, "vote": object{"term": 3.0, "candidate": "n9" + hostile}, "damaged": false,
		"first_index": 10.0, "first_term": 2.0, "last_index": 300.0, "last_term": 2.0, "entries": 291.0, "commit_index": 295.0,
	})
	size := 0
	for _, data := range contents(t, n.path) {
		size += len(data)
	}
	assert.EqualValues(t, size, info["disk_bytes"])
}

func TestAStoreWithNoEntry(t *testing.T) {
	path := filepath.Join(t.TempDir(), "raft.db")
	store, err := lowtide.Open(path, lowtide.Options{})
	require.NoError(t, err)
	require.NoError(t, store.Close())
	assert.Contains(t, run(t, exitFine, "info", path).stdout, "no entries")
	assert.Empty(t, run(t, exitFine, "dump", path).stdout)
	assert.Contains(t, run(t, exitFine, "verify", path).stdout, "no damage: 0 entries")
}

// dump returns the entries that dump --json lists.
func dump(t *testing.T, status int, args ...string) (list []dumped) {
	for line := range strings.Lines(run(t, status, append([]string{"dump", "--json"}, args...)...).stdout) {
		var d dumped
		require.NoError(t, json.Unmarshal([]byte(line), &d))
		list = append(list, d)
	}
	return list
}

func TestDump(t *testing.T) {
	n := newNode(t, false, func(store *storetest.Store) {
		require.NoError(t, store.StoreLog(&raft.Log{Index: 301, Type: raft.LogConfiguration, Data: []byte("garbage"), Extensions: []byte(hostile)}))
	})
	text := run(t, exitFine, "dump", n.path, "--from", "19", "--to", "20").stdout
	assert.Regexp(t, `^ +INDEX.*\n +19 +2 +command +2020-01-01T00:03:00Z.*\n +20 +2 +configuration .*\n +n1 at n1:7000 \(voter\)\n +"n2.*\(nonvoter\)\n$`, text)
	assert.Contains(t, run(t, exitFine, "dump", n.path, "--from", "19", "--to", "19", "--data").stdout, strconv.Quote(string(entryAt(19).Data)))
	assert.Contains(t, run(t, exitFine, "dump", n.path, "--from", "301", "--data").stdout, `"garbage"  extensions "\x1b`)

	list := dump(t, exitFine, n.path, "--data")
	require.Len(t, list, 301)
	assert.Equal(t, entryAt(7).Data, list[6].Data)
	assert.Equal(t, []map[string]string{
		{"id": "n1", "address": "n1:7000", "suffrage": "voter"},
		{"id": "n2" + hostile, "address": "n2:7000", "suffrage": "nonvoter"},
		{"id": "n3", "address": "n3:7000", "suffrage": "nonvoter"},
	}, list[249].Servers)
	assert.Nil(t, dump(t, exitFine, n.path, "--to", "2")[1].Data)
}

// peers returns what raft reads from the command's output.
func (r result) peers() []raft.Server {
	path := filepath.Join(r.t.TempDir(), "peers.json")
	require.NoError(r.t, os.WriteFile(path, []byte(r.stdout), 0o600))
	configuration, err := raft.ReadConfigJSON(path)
	require.NoError(r.t, err)
	return configuration.Servers
}

func TestPeers(t *testing.T) {
	n := newNode(t, false, nil)
	r := run(t, exitFine, "peers", n.path, "--snapshots", n.dir, "--history")
	assert.Equal(t, members[250], r.peers())
	assert.Contains(t, r.stderr, "comes from log entry 250")
	assert.Contains(t, r.stderr, "index 1, term 2: n1 at n1:7000 (voter)")

	// A snapshot from the leader overrules the entries that it covers.
	newest := n.snapshot(400, 1)
	r = run(t, exitFine, "peers", n.path, "--snapshots", n.dir)
	assert.Equal(t, members[1], r.peers())
	assert.Contains(t, r.stderr, "snapshot "+filepath.Base(newest))
	report := run(t, exitFine, "peers", n.path, "--snapshots", n.dir, "--history", "--json").json()
	assert.Equal(t, "snapshot "+filepath.Base(newest), report["source"])
	assert.Len(t, report["history"], 4)
}

func TestReadingADamagedStore(t *testing.T) {
	for name, c := range map[string]struct {
		harm               func(node)
		readable, doubtful int
	}{
		"a missing segment":  {removeSegment(250), 205, 0},
		"a cut segment":      {cutAt(150, 0), 259, 0},
		"the last entry":     {flipEntry(300, 0), 299, 0},
		"the active header":  {flipActive(20), 300, 0},
		"the checkpoint":     {flipActive(130), 300, 285},
		"the active segment": {removeSegment(300), 285, 285},
		"the meta file":      {flipEveryImage("meta"), 300, 0},
		"the keys file":      {flipEveryImage("keys"), 300, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, true, nil)
			c.harm(n)
			before := contents(t, n.dir)

			assert.Contains(t, run(t, exitDamage, "info", n.path).stderr, "lowtide verify")
			assert.Subset(t, run(t, exitDamage, "info", n.path, "--json").json(),
				object{"damaged": true, "entries": float64(c.readable), "vote_lost": name == "the meta file"})
			list, doubtful := dump(t, exitDamage, n.path, "--data"), 0
			assert.Len(t, list, c.readable)
			for _, d := range list {
				require.Equal(t, entryAt(d.Index).Data, d.Data)
				if d.Doubtful {
					doubtful++
				}
			}
			assert.Equal(t, c.doubtful, doubtful)
			assert.Equal(t, members[250], run(t, exitDamage, "peers", n.path, "--snapshots", n.dir, "--history").peers())
			assertSame(t, before, n.dir)
		})
	}
}

func TestBesideARunningNode(t *testing.T) {
	n := newNode(t, false, nil)
	n.snapshot(lastIndex, 250)
	store, err := lowtide.Open(n.path, lowtide.Options{SegmentSize: 64 << 10, Sync: lowtide.SyncNever})
	require.NoError(t, err)
	defer store.Close()
	require.NoError(t, store.Release(holdName))
	require.NoError(t, store.Release("backup"))

	snapshots, err := snapstore.Open(n.dir, snapstore.Options{})
	require.NoError(t, err)
	defer snapshots.Close()
	compact := func(last uint64) error {
		sink, err := snapshots.Create(1, last, 4, raft.Configuration{Servers: members[250]}, 250, nil)
		if err != nil {
			return err
		}
		return errors.Join(sink.Close(), store.DeleteRange(0, last-40))
	}
	backup := filepath.Join(t.TempDir(), "backup")

	// The writer's pace is bounded so that a slow reader cannot be starved for ever.
	turns, failure := make(chan struct{}, 1), make(chan error, 1)
	go func() {
		var err error
		last := uint64(lastIndex)
		for range turns {
			for i := 0; i < 400 && err == nil; i++ {
				last++
				if err = store.StoreLog(&raft.Log{Index: last, Term: 4, Data: make([]byte, 8<<10)}); err == nil && i%40 == 0 {
					err = compact(last)
				}
			}
		}
		failure <- err
	}()
	for range 5 {
		for _, args := range [][]string{
			{"verify", "--snapshots", n.dir}, {"info"}, {"dump"}, {"dump", "--tail", "30"}, {"hash"},
			{"peers", "--snapshots", n.dir}, {"repair", "--snapshots", n.dir}, {"backup", "--snapshots", n.dir, "-o", backup},
		} {
			turns <- struct{}{}
			run(t, exitFine, append(args, n.path)...)
		}
		run(t, exitFine, "verify", backup)
	}
	close(turns)
	require.NoError(t, <-failure)

	for _, args := range [][]string{
		{"repair", n.path, "--snapshots", n.dir, "--apply"}, {"release", n.path, "backup"}, {"export", n.path},
		{"recover", n.path, "--snapshots", n.dir, "--peers", onlySelf(t), "--apply"},
	} {
		assert.Contains(t, run(t, exitError, args...).stderr, "stop the node first")
	}
}
