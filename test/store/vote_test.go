package store

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/raftboltdb"
)

var voteTerm, voteCandidate = []byte("LastVoteTerm"), []byte("LastVoteCand")

type raftStore interface {
	raft.LogStore
	raft.StableStore
	Close() error
}

// idleRaft runs raft on store as member "a", which never stands for election. It returns a
// transport that reaches it.
func idleRaft(t *testing.T, store raftStore) *raft.InmemTransport {
	config := raft.DefaultConfig()
	config.LocalID, config.Logger = "a", hclog.NewNullLogger()
	config.HeartbeatTimeout, config.ElectionTimeout = time.Hour, time.Hour
	_, own := raft.NewInmemTransport("a:7000")
	_, peer := raft.NewInmemTransportWithTimeout("b:7000", time.Minute)
	peer.Connect("a:7000", own)
	node, err := raft.NewRaft(config, &raft.MockFSM{}, store, store, raft.NewInmemSnapshotStore(), own)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(node.Shutdown().Error(), store.Close())) })
	return peer
}

func TestHalfAVoteIsNoVoteForThePreviousCandidate(t *testing.T) {
	keys, err := lowtide.StaticKeys(bytes.Repeat([]byte{7}, 32))
	require.NoError(t, err)
	for name, open := range map[string]func(path string) (raftStore, error){
		"plain":      func(path string) (raftStore, error) { return lowtide.Open(path, lowtide.Options{}) },
		"encrypted":  func(path string) (raftStore, error) { return lowtide.Open(path, lowtide.Options{Keys: keys}) },
		"raftboltdb": func(path string) (raftStore, error) { return raftboltdb.NewBoltStore(path) },
	} {
		t.Run(name, func(t *testing.T) {
			path := storePath(t)
			store, err := open(path)
			require.NoError(t, err)
			require.NoError(t, errors.Join(
				store.StoreLogs([]*raft.Log{membershipAt(1, 1, "a", "b", "c"), {Index: 2, Term: 2}}),
				store.SetUint64(voteTerm, 2), store.Set(voteCandidate, []byte("b:7000")),
				store.SetUint64([]byte("CurrentTerm"), 3), store.SetUint64(voteTerm, 3), store.Close()))

			store, err = open(path)
			require.NoError(t, err)
			peer := idleRaft(t, store)
			granted := func(term, lastLog uint64) bool {
				header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("b"), Addr: []byte("b:7000")}
				request := raft.RequestVoteRequest{RPCHeader: header, Term: term, LastLogIndex: lastLog, LastLogTerm: lastLog}
				var response raft.RequestVoteResponse
				require.NoError(t, peer.RequestVote("a", "a:7000", &request, &response))
				return response.Granted
			}
			require.False(t, granted(3, 1), "the candidate lacks entry 2")
			require.True(t, granted(4, 2))
		})
	}
}

func TestNoPowerCutLeavesACandidateUnderALaterTerm(t *testing.T) {
	for _, candidate := range []string{"b", string(make([]byte, 2000))} { // the second is kept in another file
		disk := simdisk.New()
		store := openSim(t, disk, lowtide.Options{})
		require.NoError(t, errors.Join(store.SetUint64(voteTerm, 2), store.Set(voteCandidate, []byte(candidate))))
		var cuts []*simdisk.Disk
		disk.SetHook(func(simdisk.Op) simdisk.Fault {
			cuts = append(cuts, disk.Crash(), disk.PowerCut(uint64(len(cuts))))
			return simdisk.Fault{}
		})
		require.NoError(t, store.SetUint64(voteTerm, 3))
		disk.SetHook(nil)

		votes := map[uint64]string{}
		for _, cut := range cuts {
			after := openSim(t, cut, lowtide.Options{})
			term, err := after.GetUint64(voteTerm)
			require.NoError(t, err)
			stored, err := after.Get(voteCandidate)
			require.NoError(t, err)
			require.Equal(t, term == 2, len(stored) > 0, "term %d", term)
			votes[term] = string(stored)
		}
		require.Equal(t, map[uint64]string{2: candidate, 3: ""}, votes)
	}
}

func TestACopyKeepsTheVoteInAnyOrder(t *testing.T) {
	type pairs = map[string][]byte
	term := func(n byte) pairs { return pairs{"LastVoteTerm": {0, 0, 0, 0, 0, 0, 0, n}} }
	candidate := pairs{"LastVoteCand": []byte("b")}
	for name, writes := range map[string][]pairs{
		"the term first":        {term(5), candidate},
		"the candidate first":   {candidate, term(5)},
		"after a term of zero":  {term(0), candidate, term(5)},
		"twice":                 {candidate, term(5), candidate, term(5)},
		"both, over an earlier": {term(4), {"LastVoteTerm": term(5)["LastVoteTerm"], "LastVoteCand": []byte("b")}},
	} {
		store := openSim(t, simdisk.New(), lowtide.Options{})
		for _, write := range writes {
			require.NoError(t, store.SetKeys(write))
		}
		stored, err := store.Get(voteCandidate)
		require.NoError(t, err, name)
		require.Equal(t, "b", string(stored), name)
	}
}
