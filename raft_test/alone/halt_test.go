package alone

import (
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/testkit/emulator"
)

const childDir = "LOWTIDE_TEST_HALT_DIR"

// breakDisk stops the store's writes, as a failed one does.
func (s *subject) breakDisk() {
	w := ondisk.Of(s.store)
	require.Error(s.t, w.Journal.StopIfFailed(fmt.Errorf("%w: the disk is broken", lowtide.ErrFailed)))
	require.ErrorIs(s.t, s.store.Err(), lowtide.ErrFailed)
}

// follow starts a raft on logs that never stands for election.
func (s *subject) follow(logs raft.LogStore, transport raft.Transport) *raft.Raft {
	config := raft.DefaultConfig()
	config.LocalID, config.LogOutput = "node", io.Discard
	config.HeartbeatTimeout, config.ElectionTimeout = time.Hour, time.Hour
	node, err := raft.NewRaft(config, &raft.MockFSM{}, logs, s.stable, raft.NewInmemSnapshotStore(), transport)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, node.Shutdown().Error()) })
	return node
}

// telltale says when DeleteRange returns or unwinds. Either lets raft's deferred answer leave.
type telltale struct{ raft.LogStore }

func (l telltale) DeleteRange(from, to uint64) error {
	defer fmt.Println("raft answers")
	return l.LogStore.DeleteRange(from, to)
}

func TestAFailedTruncationEndsTheProcessBeforeRaftAnswers(t *testing.T) {
	eachSetup(t, func(t *testing.T, setup setup) {
		if dir := os.Getenv(childDir); dir != "" {
			failToTruncate(t, setup.open(t, dir))
			return
		}
		child := emulator.Self(t, "-test.run=^"+t.Name()+"$")
		child.Env = append(child.Environ(), childDir+"="+t.TempDir())
		output, err := child.CombinedOutput()
		require.Error(t, err, "%s", output)
		require.Contains(t, string(output), "panic: raft cannot go on safely with entries that it failed to delete")
		require.Contains(t, string(output), "the disk is broken")
		require.NotContains(t, string(output), "raft answers")
	})
}

func failToTruncate(t *testing.T, s *subject) {
	s.becomeRafts()
	require.NoError(t, s.stable.SetUint64([]byte("CurrentTerm"), 2))
	address, transport := raft.NewInmemTransport("node")
	_, leader := raft.NewInmemTransportWithTimeout("leader", time.Minute)
	leader.Connect(address, transport)
	s.follow(telltale{s}, transport)

	s.breakDisk()
	request := &raft.AppendEntriesRequest{
		RPCHeader: raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax},
		Term:      2, PrevLogEntry: 3, PrevLogTerm: 1, Entries: entries(4, 4, 2),
	}
	require.NoError(t, leader.AppendEntries("node", address, request, new(raft.AppendEntriesResponse)))
}

func TestAnyOtherFailedDeletionOnlyGivesTheError(t *testing.T) {
	for name, c := range map[string]struct {
		prepare  func(*subject)
		from, to uint64
	}{
		"a log that is not raft's": {func(s *subject) { s.add(1, 5); s.breakDisk() }, 4, 5},
		"a compaction":             {func(s *subject) { s.becomeRafts(); s.breakDisk() }, 1, 4},
		"past the log's end":       {func(s *subject) { s.becomeRafts(); s.breakDisk() }, 6, 9},
		"a closed store":           {func(s *subject) { s.becomeRafts(); require.NoError(s.t, s.closer.Close()) }, 4, 5},
		"with the wrapper": {func(s *subject) {
			s.becomeRafts()
			_, transport := raft.NewInmemTransport("node")
			node := s.follow(s.LogStore, s.store.Transport(transport, lowtide.TransportOptions{}))
			require.NoError(s.t, s.store.AttachRaft(node))
			s.breakDisk()
		}, 4, 5},
	} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, s *subject) {
				c.prepare(s)
				require.Error(t, s.DeleteRange(c.from, c.to))
				s.keeps(1, 2, 3, 4, 5)
			})
		})
	}
}
