package store

import (
	"bytes"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// withThreeEntries gives test a store with three entries of term 1, and a way to damage the second.
func withThreeEntries(t *testing.T, test func(t *testing.T, store *lowtide.Store, damage func())) {
	synctest.Test(t, func(t *testing.T) {
		disk := simdisk.New()
		store := openIn(t, simPath, lowtide.Options{}, storetest.Env{FS: disk, Halt: storetest.Halt, Manual: true})
		defer store.Close()
		appendEach(t, store, 1, 3, 30)
		test(t, store.Store, func() {
			for _, name := range disk.Files(simPath) {
				content, err := disk.ReadFile(name)
				require.NoError(t, err)
				if at := bytes.Index(content, entryAt(2, 30).Data); at >= 0 {
					require.NoError(t, disk.Flip(name, int64(at)))
				}
			}
		})
	})
}

func TestAToolThatHasSetTheTermGetsAnErrorForADamagedEntry(t *testing.T) {
	withThreeEntries(t, func(t *testing.T, store *lowtide.Store, damage func()) {
		require.NoError(t, store.SetUint64([]byte("CurrentTerm"), 2))
		damage()
		ended, err := storetest.Halts(func() error { return store.GetLog(2, new(raft.Log)) })
		require.False(t, ended)
		require.ErrorIs(t, err, lowtide.ErrCorrupt)
	})
}

func TestAFollowerWithAnEntryOfItsTermOutlivesADamagedOne(t *testing.T) {
	withThreeEntries(t, func(t *testing.T, store *lowtide.Store, damage func()) {
		require.NoError(t, store.SetUint64([]byte("CurrentTerm"), 1))
		address, transport := raft.NewInmemTransport("")
		_, leader := raft.NewInmemTransport("")
		leader.Connect(address, transport)
		config := raft.DefaultConfig()
		config.LocalID, config.Logger = "follower", hclog.NewNullLogger()
		follower, err := raft.NewRaft(config, new(raft.MockFSM), store, store, raft.NewInmemSnapshotStore(), transport)
		require.NoError(t, err)
		defer func() { require.NoError(t, follower.Shutdown().Error()) }()

		accepts := func() bool {
			header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax}
			request := raft.AppendEntriesRequest{RPCHeader: header, Term: 1, PrevLogEntry: 2, PrevLogTerm: 1}
			var answer raft.AppendEntriesResponse
			require.NoError(t, leader.AppendEntries(config.LocalID, address, &request, &answer))
			return answer.Success
		}
		require.True(t, accepts())
		damage()
		require.False(t, accepts())
	})
}
