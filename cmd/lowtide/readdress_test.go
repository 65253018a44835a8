package main

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

func peersFileOf(t *testing.T, peers ...peer) string {
	text, err := json.Marshal(peers)
	require.NoError(t, err)
	return fileWith(t, string(text))
}

// pair returns a node whose present members are n1 and n3, and that has voted for n3.
func pair(t *testing.T) node {
	return newNode(t, true, func(store *storetest.Store) {
		two := raft.EncodeConfiguration(raft.Configuration{Servers: []raft.Server{self, latest}})
		require.NoError(t, store.StoreLog(&raft.Log{Index: lastIndex + 1, Term: 4, Type: raft.LogConfiguration, Data: two}))
		require.NoError(t, store.Set([]byte("LastVoteCand"), []byte(latest.Address)))
		require.NoError(t, store.DeleteRange(1, 60)) // a hold keeps it from 10 on
	})
}

func TestReaddressChangesOnlyAddresses(t *testing.T) {
	n := pair(t)
	moved := []peer{{ID: "n1", Address: "n1:9000"}, {ID: "n3", Address: "n3:9000"}}
	line := []string{"readdress", n.path, "--snapshots", n.dir, "--peers", peersFileOf(t, moved...)}
	info := func() object { return run(t, exitFine, "info", n.path, "--json").json() }
	commands := func() string { return run(t, exitFine, "dump", n.path, "--type", "command", "--data", "--json").stdout }
	everything, before, dumped := contents(t, n.dir), info(), commands()
	assert.Contains(t, run(t, exitFine, line...).stdout, "n1 from n1:7000 to n1:9000")
	assertSame(t, everything, n.dir)

	report := run(t, exitFine, append(line, "--apply", "--json")...).json()
	assert.Equal(t, []any{20.0, 250.0, 301.0}, report["entries"])
	assert.Equal(t, []any{n.path + ".before-readdress"}, report["kept"])
	assert.Equal(t, dumped, commands())
	after := info()
	for _, field := range []string{"term", "holds", "keys", "first_index", "last_index", "requested_mark", "effective_mark"} {
		require.Contains(t, before, field)
		assert.Equal(t, before[field], after[field], field)
	}
	moved[1].NonVoter = true
	var peers []peer
	require.NoError(t, json.Unmarshal([]byte(run(t, exitFine, "peers", n.path, "--snapshots", n.dir).stdout), &peers))
	assert.Equal(t, moved, peers)
	listed, err := n.snapshots().List()
	require.NoError(t, err)
	assert.Equal(t, []raft.Server{{ID: "n1", Address: "n1:9000"}, learner}, listed[0].Configuration.Servers)
	assert.Contains(t, string(listed[0].Peers), "n1:9000")

	everything = contents(t, n.dir)
	assert.Contains(t, run(t, exitFine, append(line, "--apply")...).stdout, "0 membership entries")
	assertSame(t, everything, n.dir)
	store := n.open()
	run(t, exitError, append(line, "--apply")...)
	assert.EqualValues(t, lastIndex, n.startRaft(store))
}

func TestReaddressChangesTheVoteInABoltFile(t *testing.T) {
	n := pair(t)
	stable := filepath.Join(n.dir, "stable.dat")
	store, err := lowtide.Open(stable, lowtide.Options{})
	require.NoError(t, err)
	require.NoError(t, store.SetUint64([]byte("CurrentTerm"), nodeTerm))
	require.NoError(t, store.Set([]byte("LastVoteCand"), []byte(latest.Address)))
	require.NoError(t, store.Close())
	run(t, exitFine, "export", stable)

	traded := peersFileOf(t, peer{ID: "n1", Address: latest.Address}, peer{ID: "n3", Address: self.Address})
	for range 2 {
		run(t, exitFine, "readdress", n.path, "--stable", stable, "--snapshots", n.dir, "--peers", traded, "--apply")
		assert.Contains(t, run(t, exitFine, "info", stable, "--json").stdout, `"n1:7000"`)
	}
}

func TestReaddressRefusesOtherMembersAndDamage(t *testing.T) {
	n := pair(t)
	one, three, other := peer{ID: "n1", Address: "a"}, peer{ID: "n3", Address: "b"}, peer{ID: "n4", Address: "c"}
	refusal := func(status int, peers ...peer) string {
		everything := contents(t, n.dir)
		defer assertSame(t, everything, n.dir)
		return run(t, status, "readdress", n.path, "--snapshots", n.dir, "--peers", peersFileOf(t, peers...), "--apply").stderr
	}
	for _, peers := range [][]peer{{one}, {one, other}, {one, three, other}} {
		assert.Contains(t, refusal(exitError, peers...), `this node's members are "n1", "n3"`)
	}
	assert.Contains(t, refusal(exitError, one, peer{ID: "n3", Address: "a"}), "repeats")
	flipEntry(150, 0)(n)
	refusal(exitDamage, one, three)
}

func TestRecoverRefusesAnIDThatTheClusterNeverHad(t *testing.T) {
	n := pair(t)
	everything := contents(t, n.dir)
	line := []string{"recover", n.path, "--snapshots", n.dir, "--peers", peersFileOf(t, peer{ID: "node1", Address: "a"})}
	assert.Regexp(t, `never had the ID "node1".* "n1", "n3"`, run(t, exitError, append(line, "--apply")...).stderr)
	assertSame(t, everything, n.dir)
	assert.Contains(t, run(t, exitFine, append(line, "--new-id")...).stdout, "--new-id --apply")
	run(t, exitFine, append(line, "--new-id", "--apply")...)
}

func TestAnIntactHoldAtZeroStays(t *testing.T) {
	for _, command := range [][]string{{"recover", "--peers", onlySelf(t)}, {"repair", "--accept-data-loss"}} {
		n := newNode(t, false, nil)
		files, err := meta.Open(disk, n.path) // Hold takes 0 only while the log is empty
		require.NoError(t, err)
		require.NoError(t, errors.Join(files.SetHolds([]format.Hold{{Name: "all"}}), files.Close()))
		if command[0] == "repair" {
			flipEntry(290, 0)(n)
		}
		run(t, exitFine, append(command, n.path, "--snapshots", n.dir, "--apply")...)
		assert.Contains(t, n.open().Holds(), lowtide.Hold{Name: "all"}, command[0])
	}
}
