package store

import (
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

// moodyFSM has no state, and takes snapshots as it is told to.
type moodyFSM struct {
	raft.FSM
	refuse  atomic.Bool
	takes   time.Duration
	running *atomic.Int32 // snapshots under way, over all FSMs that share it
	overlap atomic.Bool
}

func (*moodyFSM) Apply(*raft.Log) any             { return nil }
func (*moodyFSM) Persist(raft.SnapshotSink) error { return nil }
func (*moodyFSM) Release()                        {}

func (f *moodyFSM) Snapshot() (raft.FSMSnapshot, error) {
	if f.refuse.Load() {
		return nil, errors.New("not now")
	}
	if f.running != nil {
		f.overlap.Store(f.running.Add(1) > 1)
		defer f.running.Add(-1)
	}
	time.Sleep(f.takes)
	return f, nil
}

// lead starts a raft of one node on the rig, and applies 100 commands.
func (r *rig) lead(fsm raft.FSM, trailing uint64) *raft.Raft {
	config := raft.DefaultConfig()
	config.LocalID, config.LogOutput, config.TrailingLogs = "only", io.Discard, trailing
	address, transport := raft.NewInmemTransport("")
	node, err := raft.NewRaft(config, fsm, r, r, r.opts.Retention.Snapshots, transport)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { require.NoError(r.t, node.Shutdown().Error()) })
	require.NoError(r.t, node.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: "only", Address: address}}}).Error())
	<-node.LeaderCh()
	for range 100 {
		require.NoError(r.t, node.Apply([]byte("command"), 0).Error())
	}
	return node
}

func expiring() lowtide.Retention {
	return lowtide.Retention{Snapshots: raft.NewInmemSnapshotStore(), MaxAge: time.Minute, CheckInterval: 10 * time.Second}
}

func TestACeilingAsksForOneSnapshotAndNoUselessSecond(t *testing.T) {
	withRig(t, expiring(), func(t *testing.T, r *rig) {
		require.NoError(t, r.AttachRaft(r.lead(&moodyFSM{}, 5)))
		idleFor(50 * time.Second)
		require.Zero(t, r.Stats().SnapshotRequests)

		idleFor(10 * time.Minute)
		stats := r.Stats()
		require.EqualValues(t, 1, stats.SnapshotRequests)
		require.EqualValues(t, 5, stats.Entries)
		require.Equal(t, "MaxAge: raft keeps its trailing entries (TrailingLogs)", stats.CeilingUnmet)
		require.Equal(t, 1, r.lines.count("ceiling cannot be met"))
	})
}

func TestAFailedSnapshotIsReportedAndRetriedWithBackOff(t *testing.T) {
	withRig(t, expiring(), func(t *testing.T, r *rig) {
		fsm := &moodyFSM{}
		fsm.refuse.Store(true)
		require.NoError(t, r.AttachRaft(r.lead(fsm, 0)))
		idleFor(20 * time.Minute)
		stats := r.Stats()
		require.InDelta(t, 7, stats.SnapshotRequests, 1) // 120 without back-off
		require.Contains(t, stats.SnapshotFailure, "not now")
		require.Contains(t, stats.CeilingUnmet, "the snapshot failed")

		fsm.refuse.Store(false)
		idleFor(6 * time.Minute)
		stats = r.Stats()
		require.Zero(t, stats.Entries)
		require.Empty(t, stats.SnapshotFailure+stats.CeilingUnmet)
	})
}

func TestCloseDoesNotWaitForASnapshot(t *testing.T) {
	withRig(t, expiring(), func(t *testing.T, r *rig) {
		require.NoError(t, r.AttachRaft(r.lead(&moodyFSM{takes: 10 * time.Minute}, 5)))
		idleFor(2 * time.Minute)
		require.EqualValues(t, 1, r.Stats().SnapshotRequests)
		before := time.Now()
		require.NoError(t, r.Close())
		require.Equal(t, before, time.Now())
		idleFor(10 * time.Minute)
	})
}

func TestACleanerLimitsConcurrentSnapshots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cleaner, running := lowtide.NewCleaner(lowtide.CleanerOptions{MaxSnapshots: 1}), new(atomic.Int32)
		var fsms []*moodyFSM
		for range 3 {
			r, fsm := newRig(t, lowtide.Options{Retention: expiring(), Cleaner: cleaner}), &moodyFSM{takes: time.Minute, running: running}
			require.NoError(t, r.AttachRaft(r.lead(fsm, 5)))
			fsms = append(fsms, fsm)
		}
		idleFor(6 * time.Minute)
		require.EqualValues(t, 3, cleaner.Stats().SnapshotRequests)
		for _, fsm := range fsms {
			require.False(t, fsm.overlap.Load())
		}
	})
}

func TestFloorsAndHoldsNeedTrailingEntries(t *testing.T) {
	withRig(t, lowtide.Retention{Snapshots: raft.NewInmemSnapshotStore(), MinEntries: 10}, func(t *testing.T, r *rig) {
		node, policy := r.lead(&moodyFSM{}, 0), r.opts.Retention
		require.ErrorContains(t, r.AttachRaft(node), "TrailingLogs")
		require.NoError(t, r.SetRetention(lowtide.Retention{Snapshots: policy.Snapshots}))
		require.NoError(t, r.AttachRaft(node))
		require.ErrorContains(t, r.SetRetention(policy), "TrailingLogs")
		require.ErrorContains(t, r.Hold("feed", 50), "TrailingLogs")
	})
}

func TestACeilingThatCannotBeMetAsksSeldom(t *testing.T) {
	withRig(t, expiring(), func(t *testing.T, r *rig) {
		node := r.lead(&moodyFSM{}, 90)
		require.NoError(t, r.AttachRaft(node))
		for range 60 {
			require.NoError(t, node.Apply([]byte("command"), 0).Error())
			idleFor(30 * time.Second)
		}
		require.InDelta(t, 6, r.Stats().SnapshotRequests, 1) // one in 32 intervals, not one for each entry
	})
}

func TestAHungSnapshotIsReportedByTheStoreThatWaitsAndStarvesNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cleaner := lowtide.NewCleaner(lowtide.CleanerOptions{})
		hung := newRig(t, lowtide.Options{Retention: expiring(), Cleaner: cleaner})
		require.NoError(t, hung.AttachRaft(hung.lead(&moodyFSM{takes: 15 * time.Minute}, 0)))
		idleFor(time.Minute)
		r := newRig(t, lowtide.Options{Retention: expiring(), Cleaner: cleaner})
		require.NoError(t, r.AttachRaft(r.lead(&moodyFSM{}, 0)))
		idleFor(5 * time.Minute)
		require.Contains(t, r.Stats().CeilingUnmet, "MaxSnapshots")
		idleFor(7 * time.Minute)
		require.Zero(t, r.Stats().Entries)
		idleFor(5 * time.Minute)
	})
}
