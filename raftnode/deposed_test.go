package raftnode_test

import (
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/raftnode"
)

// A deposed leader's replication can outlive it, and send in its old term what its successor has since given it.
func TestANodeStartsAgainAfterADeposedLeaderSentItALaterTerm(t *testing.T) {
	header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("b"), Addr: []byte("b")}
	others := raft.EncodeConfiguration(raft.Configuration{Servers: []raft.Server{{ID: "b", Address: "b"}}})
	for name, send := range map[string]func(raft.Transport) (term uint64, accepted bool, err error){
		"snapshot": func(from raft.Transport) (uint64, bool, error) {
			var resp raft.InstallSnapshotResponse
			err := from.InstallSnapshot("a", "a", &raft.InstallSnapshotRequest{
				RPCHeader: header, SnapshotVersion: raft.SnapshotVersionMax, Term: 8, LastLogIndex: 5, LastLogTerm: 9,
				Configuration: others, ConfigurationIndex: 1, Size: 2,
			}, &resp, strings.NewReader("[]"))
			return resp.Term, resp.Success, err
		},
		"entry": func(from raft.Transport) (uint64, bool, error) {
			var resp raft.AppendEntriesResponse
			err := from.AppendEntries("a", "a", &raft.AppendEntriesRequest{
				RPCHeader: header, Term: 8, Entries: []*raft.Log{{Index: 1, Term: 9, Type: raft.LogNoop}},
			}, &resp)
			return resp.Term, resp.Success, err
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir, transport := t.TempDir(), newTransport()
			node, err := raftnode.Start(dir, newConfig("a"), new(list), transport, raftnode.Options{})
			require.NoError(t, err)
			_, deposed := raft.NewInmemTransportWithTimeout("b", time.Minute)
			deposed.Connect("a", transport)
			term, accepted, err := send(deposed)
			require.NoError(t, err)
			require.NoError(t, node.Close())

			node, err = raftnode.Start(dir, newConfig("a"), new(list), newTransport(), raftnode.Options{})
			require.NoError(t, err)
			require.NoError(t, node.Close())
			require.False(t, accepted)
			require.EqualValues(t, 9, term)
		})
	}
}
