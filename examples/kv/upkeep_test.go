package main

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/examples/kv/service"
)

func TestSnapshotAndReleaseOnRequest(t *testing.T) {
	t.Parallel()
	c, n := loneNode(t, "--trailing-logs=5")
	c.fill(30)
	c.Kill(n)
	store, err := lowtide.Open(filepath.Join(c.Dir("n1"), "raft.db"), lowtide.Options{Retention: lowtide.Retention{Snapshots: raft.NewInmemSnapshotStore()}})
	require.NoError(t, err)
	require.NoError(t, store.Hold("old/feed", 2))
	require.NoError(t, store.Close())

	n = c.start("n1")
	c.put("again", "")
	c.do(n, http.MethodPost, "/snapshot", "")
	status, err := n.Status(c.ctx)
	require.NoError(t, err)
	require.Greater(t, status.SnapshotIndex, uint64(30))
	require.EqualValues(t, 2, status.Store.FirstIndex)

	_, err = n.Do(c.ctx, http.MethodDelete, "/holds/feed", "")
	require.Equal(t, http.StatusNotFound, statusCode(err))
	c.do(n, http.MethodDelete, "/holds/old%2Ffeed", "")
	status, err = n.Status(c.ctx)
	require.NoError(t, err)
	require.Equal(t, status.Store.RequestedMark, status.Store.FirstIndex)
}

func TestALeaderKeepsTheLogForAStoppedFollower(t *testing.T) {
	t.Parallel()
	c, n1 := loneNode(t, steadyLeader, "--trailing-logs=5", "--keep-for-followers=1d", "--check-interval=50ms")
	c.start("n2", "--join="+n1.URL)
	c.await(c.start("n3", "--join="+n1.URL), func(s service.Status) bool { return len(s.Members) == 3 })
	stopped := c.follower()
	c.Kill(stopped)
	acked := c.fill(30)
	leader := c.leader()
	c.do(leader, http.MethodPost, "/snapshot", "")
	status := c.await(leader, func(s service.Status) bool { return s.Store.RequestedMark > 25 })
	require.Less(t, status.Store.FirstIndex, uint64(20))

	c.start(stopped.ID, "--raft="+stopped.RaftAddr)
	require.NoError(t, c.Verify(c.ctx, acked))
	c.await(leader, func(s service.Status) bool { return s.Store.FirstIndex > 25 })
}

func TestFlagsTakeUnitsAndTheStoreChecksItself(t *testing.T) {
	t.Parallel()
	c, n := loneNode(t, "--max-bytes=2 GiB", "--min-free-disk=1.5k", "--min-age=7d", "--min-entries=1e6",
		"--snapshot-threshold=1e4", "--snapshot-interval=1w", "--verify-interval=0.05s")
	status := c.await(n, func(s service.Status) bool { return s.Store.Verifications > 0 })
	require.Empty(t, status.Store.VerifyFailure)
}

func TestStartsFromASnapshotOfRaftsOwnStore(t *testing.T) {
	t.Parallel()
	c, n := loneNode(t, "--trailing-logs=5")
	dir, moved := c.Dir("n1"), t.TempDir()
	acked := c.fill(30)
	c.do(n, http.MethodPost, "/snapshot", "")
	c.await(n, func(s service.Status) bool { return s.Store.FirstIndex > 10 })
	c.Kill(n)

	// Raft's store writes the snapshot again, in place of the node's own.
	require.NoError(t, os.Rename(filepath.Join(dir, "snapshots"), filepath.Join(moved, "snapshots")))
	from, err := raft.NewFileSnapshotStore(moved, 2, io.Discard)
	require.NoError(t, err)
	to, err := raft.NewFileSnapshotStore(dir, 2, io.Discard)
	require.NoError(t, err)
	listed, err := from.List()
	require.NoError(t, err)
	meta, state, err := from.Open(listed[0].ID)
	require.NoError(t, err)
	defer state.Close()
	_, transport := raft.NewInmemTransport("")
	sink, err := to.Create(meta.Version, meta.Index, meta.Term, meta.Configuration, meta.ConfigurationIndex, transport)
	require.NoError(t, err)
	_, err = io.Copy(sink, state)
	require.NoError(t, err)
	require.NoError(t, sink.Close())

	c.start("n1")
	require.NoError(t, c.Verify(c.ctx, acked))
}
