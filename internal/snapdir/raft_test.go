package snapdir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// machine's state is stateAt the last index that it applied.
type machine struct{ index atomic.Uint64 }

func (m *machine) Apply(entry *raft.Log) any { return m.index.Swap(entry.Index) }

func (m *machine) Snapshot() (raft.FSMSnapshot, error) { return frozen(m.index.Load()), nil }

func (m *machine) Restore(r io.ReadCloser) error {
	state, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	var index uint64
	if _, err := fmt.Sscanf(string(state), "secret %3d", &index); err != nil || !bytes.Equal(state, stateAt(index)) {
		panic("a state machine was given the wrong state")
	}
	m.index.Store(index)
	return nil
}

type frozen uint64

func (f frozen) Release() {}

func (f frozen) Persist(sink raft.SnapshotSink) error {
	_, err := sink.Write(stateAt(uint64(f)))
	return errors.Join(err, sink.Close())
}

// follower is server "a" on real raft. The test plays its leader. Its log is in
// memory and keeps no trailing entries, so whatever raft deletes is gone at once.
type follower struct {
	*raft.Raft
	machine
	leader *raft.InmemTransport
}

func startFollower(log *raft.InmemStore, snapshots raft.SnapshotStore, adjust ...func(*raft.Config)) (f *follower, err error) {
	config := raft.DefaultConfig()
	config.LocalID, config.Logger, config.TrailingLogs = "a", hclog.NewNullLogger(), 0
	config.HeartbeatTimeout, config.ElectionTimeout = time.Hour, time.Hour
	for _, change := range adjust {
		change(config)
	}
	f = new(follower)
	_, transport := raft.NewInmemTransport("a")
	_, f.leader = raft.NewInmemTransport("b")
	f.leader.Connect("a", transport)
	f.Raft, err = raft.NewRaft(config, &f.machine, log, log, snapshots, transport)
	return f, err
}

var fromLeader = raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("b"), Addr: []byte("b")}

// appendAndSnapshot commits one more entry, and takes a snapshot of it.
func (f *follower) appendAndSnapshot() error {
	last := f.LastIndex()
	err := f.leader.AppendEntries("a", "a", &raft.AppendEntriesRequest{
		RPCHeader: fromLeader, Term: 1, PrevLogEntry: last, PrevLogTerm: 1, LeaderCommitIndex: last + 1,
		Entries: []*raft.Log{{Index: last + 1, Term: 1}},
	}, new(raft.AppendEntriesResponse))
	synctest.Wait()
	return errors.Join(err, f.Raft.Snapshot().Error())
}

func (f *follower) install(index uint64) error {
	return f.leader.InstallSnapshot("a", "a", &raft.InstallSnapshotRequest{
		RPCHeader: fromLeader, SnapshotVersion: 1, Term: 1, LastLogIndex: index, LastLogTerm: 1,
		Configuration: raft.EncodeConfiguration(members), ConfigurationIndex: 1, Size: int64(len(stateAt(index))),
	}, new(raft.InstallSnapshotResponse), bytes.NewReader(stateAt(index)))
}

// copyOf does not ask log for its bounds, which a DeleteRange from 0 spoils.
func copyOf(log *raft.InmemStore) *raft.InmemStore {
	twin := raft.NewInmemStore()
	for index := range uint64(100) {
		if entry := new(raft.Log); log.GetLog(index, entry) == nil {
			_ = twin.StoreLog(entry)
		}
	}
	return twin
}

func TestRaftStartsAfterAPowerCutWhileItTakesOrInstallsASnapshot(t *testing.T) {
	eachLayout(t, func(t *testing.T, opts Options) {
		synctest.Test(t, func(t *testing.T) {
			opts.Retain = 1
			disk, _ := diskWith(t, opts, 1)
			log := raft.NewInmemStore()
			f := must(startFollower(log, open(t, disk, opts)))
			defer func() { assert.NoError(t, f.Shutdown().Error()) }()

			for _, step := range []struct {
				from, to uint64
				work     func() error
			}{
				{1, 2, f.appendAndSnapshot},
				{2, 50, func() error { return f.install(50) }},
			} {
				started := map[uint64]bool{}
				oldest := step.from
				require.NoError(t, afterEveryPowerCut(disk, func() error {
					defer func() { oldest = step.to }()
					return step.work()
				}, func(cut *simdisk.Disk) error {
					s, err := Open(cut, base, opts)
					if err != nil {
						return err
					}
					next, err := startFollower(copyOf(log), s)
					if err != nil {
						return err
					}
					if started[next.index.Load()] = true; next.index.Load() < oldest {
						err = fmt.Errorf("the node started from %d", next.index.Load())
					}
					return errors.Join(err, next.Shutdown().Error())
				}))
				assert.Equal(t, map[uint64]bool{step.from: true, step.to: true}, started)
			}
		})
	})
}

func TestRaftFallsBackFromADamagedSnapshotAndNeverStartsEmpty(t *testing.T) {
	eachLayout(t, func(t *testing.T, opts Options) {
		disk, ids := diskWith(t, opts, 1, 2)
		require.NoError(t, disk.Flip(statePath(disk, ids[1]), 500))
		f := must(startFollower(raft.NewInmemStore(), open(t, disk, opts)))
		assert.EqualValues(t, 1, f.index.Load())
		require.NoError(t, f.Shutdown().Error())

		for _, id := range ids {
			require.NoError(t, disk.Truncate(dir+"/"+id+"/"+MetaFile, 10))
		}
		for _, withoutRestore := range []bool{false, true} {
			_, err := startFollower(raft.NewInmemStore(), open(t, disk, opts), func(c *raft.Config) { c.NoSnapshotRestoreOnStart = withoutRestore })
			assert.Error(t, err)
		}
	})
}
