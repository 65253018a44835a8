package offline

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

// traded is everyone, where each has the other's address. The node has voted for a.
var traded = raft.Configuration{Servers: []raft.Server{{ID: "a", Address: "b:1"}, {ID: "b", Address: "a:1"}}}

// mover is a node to be readdressed. Its log is 5 to 30.
type mover struct {
	membership uint64 // the index of the one in its log, if any
	stable     string
	keys       seal.Wrapper
}

func (m mover) open(disk *simdisk.Disk, path string) (*storetest.Store, error) {
	return storetest.Open(path, lowtide.Options{SegmentSize: 64 << 10, Keys: m.keys}, storetest.Env{FS: disk, Manual: true})
}

func (m mover) entry(index uint64, members raft.Configuration) *raft.Log {
	if index == m.membership {
		return &raft.Log{Index: index, Term: 2, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(members)}
	}
	return &raft.Log{Index: index, Term: 2, Data: dataOf(index)}
}

func (m mover) files(disk *simdisk.Disk) Files {
	return Files{FS: disk, Path: path, Stable: m.stable, Snapshots: dir}
}

func (m mover) stablePath() string {
	if m.stable == "" {
		return path
	}
	return m.stable
}

func (m mover) build() *simdisk.Disk {
	disk := node{snapshots: []uint64{10, 20}, opts: snapdir.Options{Keys: m.keys}}.build()
	do(vfs.RemoveAll(disk, path))
	log := must(m.open(disk, path))
	for index := uint64(1); index <= 30; index++ {
		do(log.StoreLog(m.entry(index, everyone)))
	}
	do(errors.Join(log.DeleteRange(1, 4), log.Close()))
	stable, term := must(m.open(disk, m.stablePath())), binary.BigEndian.AppendUint64(nil, nodeTerm)
	do(stable.SetKeys(map[string][]byte{format.TermKey: term, format.VoteTermKey: term, format.VoteCandidateKey: []byte("a:1")}))
	do(stable.Close())
	return disk
}

func (m mover) readdress(disk *simdisk.Disk) error {
	src, err := m.files(disk).OpenToReaddress(context.Background(), true)
	if err != nil {
		return err
	}
	defer src.Close()
	plan, err := src.PlanReaddress(context.Background(), traded)
	if err == nil {
		_, err = plan.Apply(context.Background())
	}
	return err
}

// check reads all of the node after a power cut.
func (m mover) check(disk *simdisk.Disk) error {
	disk = disk.PowerCutKeeping(func(int) bool { return false })
	snapshots := must(snapdir.List(disk, filepath.Join(dir, snapdir.Dir)))
	for _, s := range snapshots {
		var state bytes.Buffer
		if _, err := must(s.OpenFile()).Extract(&state, m.keys); err != nil {
			return err
		}
		whole := bytes.Equal(state.Bytes(), dataOf(s.Index))
		if !whole || !assert.ObjectsAreEqual(traded, s.Configuration) || len(snapshots) != 2 {
			return fmt.Errorf("snapshot %s has %v", s.ID, s.Configuration)
		}
	}
	log, err := m.open(disk, path)
	if err != nil {
		return err
	}
	if marks := log.Inside.Log.Visible().Marks; marks.Effective != 5 {
		return fmt.Errorf("the marks are %+v", marks)
	}
	for index := uint64(5); index <= 30; index++ {
		var entry raft.Log
		if err := log.GetLog(index, &entry); err != nil || !assert.ObjectsAreEqual(m.entry(index, traded), &entry) {
			return fmt.Errorf("entry %d is %+v: %w", index, entry, err)
		}
	}
	do(log.Close())
	stable := must(m.open(disk, m.stablePath()))
	defer stable.Close()
	vote := fmt.Sprintf("%d %d %s", must(stable.GetUint64([]byte(format.TermKey))),
		must(stable.GetUint64([]byte(format.VoteTermKey))), must(stable.Get([]byte(format.VoteCandidateKey))))
	if vote != "3 3 b:1" {
		return fmt.Errorf("the term and the vote are %q", vote)
	}
	return nil
}

func (m mover) cutOff(disk *simdisk.Disk) error {
	return atEveryStep(disk, func() error { return m.readdress(disk) }, func(after *simdisk.Disk, done bool) error {
		if !done {
			if err := m.readdress(after); err != nil {
				return err
			}
		}
		return m.check(after)
	})
}

var movers = map[string]mover{
	"only the snapshots have the members": {},
	"encrypted, and the log has them":     {membership: 25, keys: must(seal.Static(make([]byte, 32)))},
	"two stores, and an older membership": {membership: 7, stable: filepath.Join(dir, "stable.dat")},
}

func TestAReaddressCanBeCutOffAtEveryStep(t *testing.T) {
	for name, m := range movers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			require.NoError(t, m.cutOff(m.build()))
		})
	}
}

func TestANewDescriptionMustBeFlushed(t *testing.T) {
	disk := mover{}.build()
	disk.SkipFlush("name of a changed description")
	assert.Error(t, mover{}.cutOff(disk))
}

// afterEveryFailure fails each step of work in turn, with EIO and with a disk that stays full. It
// then runs work again if need be, and checks the result.
func afterEveryFailure(t *testing.T, before *simdisk.Disk, work, check func(*simdisk.Disk) error) {
	for _, failure := range []error{simdisk.ErrIO, vfs.ErrNoSpace} {
		for failing, step := 1, 1; step >= failing-1; failing++ {
			disk := before.Crash()
			step = 0
			disk.SetHook(func(op simdisk.Op) (fault simdisk.Fault) {
				if op.Kind.Changes() {
					step++
					if step == failing || step > failing && errors.Is(failure, vfs.ErrNoSpace) {
						fault.Err = failure
					}
				}
				return fault
			})
			err := work(disk)
			disk.SetHook(nil)
			require.Zero(t, disk.Handles(), "%v at step %d", failure, failing)
			if err != nil {
				require.NoError(t, work(disk), "%v at step %d: %v", failure, failing, err)
			}
			require.NoError(t, check(disk), "%v at step %d: %v", failure, failing, err)
		}
	}
}

func TestAReaddressThatFailsAtAnyStepIsFinishedByTheNext(t *testing.T) {
	for name, m := range movers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			afterEveryFailure(t, m.build(), m.readdress, m.check)
		})
	}
}

func TestTheVoteStaysWithItsMember(t *testing.T) {
	move := func(id raft.ServerID, from, to raft.ServerAddress) Move {
		return Move{id, from, to}
	}
	moves := []Move{move("a", "1", "2"), move("b", "2", "3"), move("c", "4", "4")}
	for candidate, want := range map[string][2]string{
		"1": {votedFor + "a", "2"}, votedFor + "a": {votedFor + "a", "2"},
		"2": {"3", "3"}, "3": {"3", "3"}, "4": {"4", "4"}, "gone": {"gone", "gone"}, "": {"", ""},
	} {
		first, final := decideVote(candidate, moves)
		assert.Equal(t, want, [2]string{first, final}, candidate)
	}
}

func TestAnAddressThatIsAnIDCannotMove(t *testing.T) {
	old := raft.Configuration{Servers: []raft.Server{{ID: "a:1", Address: "a:1"}}}
	_, _, err := decideMoves(old.Servers, []raft.Server{{ID: "a:1", Address: "a:2"}})
	assert.ErrorContains(t, err, "protocols before 3")
	_, err = addresses{"a:1": "a:2"}.apply(old, true)
	assert.ErrorContains(t, err, "protocols before 3")

	decoded, ok := confdb.DecodePeers(confdb.EncodePeers(old))
	assert.True(t, ok)
	assert.Equal(t, old, decoded)
}
