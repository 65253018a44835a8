package conformance

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

func retaining(size int, r lowtide.Retention) setup {
	return setup{size: size, options: lowtide.Options{Retention: r}}
}

// diskUse measures the node's store from outside.
func diskUse(t *testing.T, n *node) int64 {
	files, err := os.ReadDir(n.storePath())
	require.NoError(t, err)
	var total int64
	for _, file := range files {
		info, err := file.Info()
		if !errors.Is(err, fs.ErrNotExist) { // the cleaner is at work
			require.NoError(t, err)
			total += info.Size()
		}
	}
	return total
}

func TestMinAgeSparesALateFollowerTheSnapshot(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		minAge   time.Duration
		installs int
	}{
		"away for less than MinAge": {time.Hour, 0},
		"away for longer":           {time.Minute, 1},
		"no MinAge":                 {0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, retaining(3, lowtide.Retention{MinAge: tc.minAge}), func(t *testing.T, c *cluster) {
				c.commit(20)
				c.converge()
				late := c.follower()
				late.stop()

				c.commit(30 * trailingLogs)
				c.converge()
				for _, n := range c.running() {
					n.snapshot()
				}
				time.Sleep(2 * time.Minute)

				late.start()
				c.converge()
				require.Equal(t, tc.installs, late.fsm.view().restores)
			})
		})
	}
}

func TestDiskUseLevelsOffNearMaxBytes(t *testing.T) {
	const (
		maxBytes  = 2 << 20
		perSecond = 50 // commands
		seconds   = 4 * maxBytes / (perSecond * commandSize)
	)
	t.Parallel()
	for name, r := range map[string]lowtide.Retention{
		"alone":        {MaxBytes: maxBytes, CheckInterval: time.Second},
		"over a floor": {MaxBytes: maxBytes, CheckInterval: time.Second, MinAge: 24 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			s := retaining(3, r)
			s.options.Sync = lowtide.SyncNever // flushes change no size
			withCluster(t, s, func(t *testing.T, c *cluster) {
				peak := map[*node]int64{}
				for range seconds {
					c.commit(perSecond)
					time.Sleep(time.Second)
					for _, n := range c.nodes {
						peak[n] = max(peak[n], diskUse(t, n))
					}
				}
				c.converge()

				for _, n := range c.nodes {
					stats := n.store.Stats()
					t.Logf("%s: peak %.2f of MaxBytes, %d snapshots", n.id, float64(peak[n])/maxBytes, stats.SnapshotRequests)
					// A ceiling refuses no append, so the log grows on for a check
					// interval, the jitter and a snapshot.
					require.InEpsilon(t, maxBytes, peak[n], 0.3)
					require.NotZero(t, stats.SnapshotRequests)
					require.Less(t, stats.SnapshotRequests, uint64(seconds/10), "each snapshot must free a fair share")
				}
			})
		})
	}
}

// A deposed leader that installs a snapshot keeps its uncommitted entries, and
// raft deletes all but the trailing ones. If a floor or a hold kept them, that
// node would replicate them as committed once it leads again.
func TestRetentionDoesNotKeepUncommittedEntries(t *testing.T) {
	floors := lowtide.Retention{KeepForSnapshots: true, MinEntries: 10_000, MinAge: 24 * time.Hour}
	t.Parallel()
	for name, tc := range map[string]struct {
		retention     lowtide.Retention
		hold, restart bool
	}{
		"no retention":                  {},
		"floors":                        {retention: floors},
		"hold":                          {retention: lowtide.Retention{CheckInterval: time.Second}, hold: true},
		"floors and hold":               {retention: floors, hold: true},
		"floors and hold, then restart": {retention: floors, hold: true, restart: true},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, retaining(3, tc.retention), func(t *testing.T, c *cluster) {
				c.commit(20)
				if tc.hold {
					require.NoError(t, c.leader().store.Hold("feed", 1))
				}
				// Raft sends a snapshot in place of a batch that has a gap, so the
				// stale entries must fill whole batches to do harm.
				old := c.depose(200)
				lastStale := old.store.Stats().LastIndex
				c.commit(300)
				require.NoError(t, c.leader().store.SetRetention(lowtide.Retention{}))
				c.leader().snapshot()

				old.connect()
				c.converge()
				require.Equal(t, 1, old.fsm.view().restores)
				if tc.restart {
					old.stop()
					old.start()
				}
				c.commit(5)
				c.converge()
				require.NoError(t, c.leader().raft.LeadershipTransferToServer(old.id, old.address()).Error())
				require.Same(t, old, c.leader())

				joined := c.join()
				c.commit(5)
				c.await("the new member", func() bool { return joined.raft.AppliedIndex() == old.raft.AppliedIndex() })
				c.converge()
				require.NotContains(t, joined.fsm.view().applied, "stale")
				require.Greater(t, old.store.Stats().FirstIndex, lastStale, "the log is wiped")
				if tc.hold {
					require.Equal(t, []lowtide.Hold{{Name: "feed", Index: 1, Lost: true}}, old.store.Holds())
				}
			})
		})
	}
}

func TestHoldKeepsEntriesAcrossSnapshotsAndRestarts(t *testing.T) {
	withCluster(t, retaining(1, lowtide.Retention{CheckInterval: time.Second}), func(t *testing.T, c *cluster) {
		n := c.leader()
		c.commit(50)
		require.NoError(t, n.store.Hold("feed", n.raft.LastIndex()+1))
		for range 2 {
			c.commit(100)
			n.snapshot()
			c.restartAll()
		}
		require.Equal(t, c.committed[50:], n.logged())
		require.NoError(t, n.store.Purge(t.Context()))
		require.Contains(t, n.store.Stats().KeptBy, "feed")

		require.NoError(t, n.store.Release("feed"))
		c.await("raft's request to apply", func() bool { return n.store.Stats().FirstIndex == n.store.Stats().RequestedMark })
		require.Equal(t, c.committed[len(c.committed)-trailingLogs:], n.logged())
	})
}

// withDamagedSnapshot stops a node that has two snapshots, damages the newer,
// and opens the node again.
func withDamagedSnapshot(t *testing.T, r lowtide.Retention, test func(*testing.T, *cluster, *node)) {
	withCluster(t, retaining(1, r), func(t *testing.T, c *cluster) {
		n := c.leader()
		for range 3 {
			c.commit(100)
			n.snapshot()
		}
		c.commit(5)
		time.Sleep(time.Minute) // several cleaning passes
		newest := n.listSnapshots()[0]
		n.stop()

		path := filepath.Join(n.dir, "snapshots", newest.ID, "state.bin")
		require.NoError(t, os.WriteFile(path, bytes.Repeat([]byte{0}, int(newest.Size)), 0o600))
		n.open()
		test(t, c, n)
	})
}

func TestKeepForSnapshotsLetsRaftStartFromTheOlderSnapshot(t *testing.T) {
	withDamagedSnapshot(t, lowtide.Retention{KeepForSnapshots: true}, func(t *testing.T, c *cluster, n *node) {
		require.Equal(t, n.listSnapshots()[1].Index, n.store.Stats().FirstIndex)
		n.run()
		c.converge()
		require.Equal(t, c.committed[200:], n.fsm.view().applied)
	})
}

func TestWithoutKeepForSnapshotsRaftCannotUseTheOlderSnapshot(t *testing.T) {
	withDamagedSnapshot(t, lowtide.Retention{}, func(t *testing.T, _ *cluster, n *node) {
		require.PanicsWithError(t, raft.ErrLogNotFound.Error(), n.run)
	})
}

func TestMaxAgeEmptiesAnIdleRaft(t *testing.T) {
	const maxAge, commands = 24 * time.Hour, 1000
	s := retaining(1, lowtide.Retention{MaxAge: maxAge, Erase: true, CheckInterval: 10 * time.Minute})
	s.tune = func(conf *raft.Config) { // fewer timers make the day pass sooner
		conf.LeaderLeaseTimeout, conf.HeartbeatTimeout, conf.ElectionTimeout = time.Minute, time.Minute, time.Minute
	}
	withCluster(t, s, func(t *testing.T, c *cluster) {
		n := c.leader()
		c.commit(commands)
		last, before := n.raft.LastIndex(), diskUse(t, n)

		time.Sleep(maxAge - time.Hour)
		require.Empty(t, n.listSnapshots())
		require.Equal(t, c.committed, n.logged())
		require.True(t, onDisk(t, n, c.committed[0]))

		time.Sleep(3 * time.Hour)
		require.Len(t, n.listSnapshots(), 1, "a second snapshot would free nothing")
		require.Equal(t, last, n.raft.LastIndex(), "raft has written nothing")
		require.Equal(t, c.committed[commands-trailingLogs:], n.logged())
		require.NotEmpty(t, n.store.Stats().CeilingUnmet, "the trailing entries are too old, and must stay")
		require.Less(t, diskUse(t, n), before/2)
		for _, name := range []string{c.committed[0], c.committed[commands-trailingLogs-1]} {
			require.False(t, onDisk(t, n, name), name)
		}

		c.restartAll()
		c.converge()
	})
}

// onDisk reports whether any of the store's files has the command's bytes.
func onDisk(t *testing.T, n *node, name string) bool {
	synctest.Wait()
	files, err := os.ReadDir(n.storePath())
	require.NoError(t, err)
	return slices.ContainsFunc(files, func(file fs.DirEntry) bool {
		data, err := os.ReadFile(filepath.Join(n.storePath(), file.Name()))
		require.NoError(t, err)
		return bytes.Contains(data, command(name))
	})
}
