package conformance

import (
	"io"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

// afterDeletion reads a deleted range's last entry at once, as a leader's replication may.
type afterDeletion struct {
	*lowtide.Store
	read chan error
}

func (s afterDeletion) DeleteRange(from, to uint64) error {
	err := s.Store.DeleteRange(from, to)
	s.read <- s.GetLog(to, new(raft.Log))
	return err
}

// anyState takes any snapshot.
type anyState struct{ raft.MockFSM }

func (*anyState) Restore(state io.ReadCloser) error { return state.Close() }

// A leader that could still read them would have its followers apply writes that Restore has aborted.
func TestRestoreLeavesNoEntryToSend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, err := lowtide.Open(filepath.Join(t.TempDir(), "raft.db"), lowtide.Options{})
		require.NoError(t, err)
		defer store.Close()
		logs, config := afterDeletion{store, make(chan error, 1)}, raft.DefaultConfig()
		config.LocalID, config.LogOutput = "a", io.Discard
		address, transport := raft.NewInmemTransport("")
		node, err := raft.NewRaft(config, new(anyState), logs, store, raft.NewInmemSnapshotStore(), transport)
		require.NoError(t, err)
		defer func() { require.NoError(t, node.Shutdown().Error()) }()
		members := raft.Configuration{Servers: []raft.Server{{ID: "a", Address: address}}}
		require.NoError(t, node.BootstrapCluster(members).Error())
		require.True(t, <-node.LeaderCh())
		require.NoError(t, node.Apply([]byte("write"), 0).Error())

		meta := &raft.SnapshotMeta{Version: raft.SnapshotVersionMax, Size: 5}
		require.NoError(t, node.Restore(meta, strings.NewReader("state"), 0))
		require.ErrorIs(t, <-logs.read, raft.ErrLogNotFound)
		require.NoError(t, node.Apply([]byte("write"), 0).Error())
	})
}
