package offline

import (
	"bytes"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

func TestHowFarEachWayBackGets(t *testing.T) {
	type outcome struct {
		applied uint64
		refusal string
	}
	upTo := func(index uint64) outcome { return outcome{applied: index} }
	refused := func(why string) outcome { return outcome{refusal: why} }
	both := []uint64{10, 20}
	long, short := node{log: []run{{5, 30, 2}}, snapshots: both}, node{log: []run{{21, 30, 2}}, snapshots: both}
	// This node installed the snapshot at 20 over entries of term 1 that were never committed.
	installed := node{log: []run{{1, 20, 1}, {21, 30, 2}}, snapshots: []uint64{20}}
	for name, c := range map[string]struct {
		node
		target              Target
		restored, recovered outcome
	}{
		"all of it":          {long, Target{}, upTo(30), upTo(30)},
		"no snapshot":        {node{log: []run{{1, 9, 2}}}, Target{ToIndex: 1}, upTo(1), upTo(1)},
		"no log":             {node{snapshots: both}, Target{}, upTo(20), upTo(20)},
		"neither":            {node{}, Target{}, refused("neither"), refused("cannot start")},
		"a log before it":    {node{log: []run{{1, 9, 1}}, snapshots: []uint64{20}}, Target{}, upTo(20), upTo(20)},
		"a superseded log":   {node{log: []run{{15, 30, 1}}, snapshots: []uint64{20}}, Target{}, upTo(20), upTo(20)},
		"a gap before it":    {node{log: []run{{1, 9, 1}, {21, 30, 2}}, snapshots: []uint64{20}}, Target{}, upTo(30), upTo(30)},
		"a gap after it":     {node{log: []run{{25, 30, 2}}, snapshots: both}, Target{}, refused("entries 21-24"), upTo(20)},
		"damage, bridged":    {node{log: long.log, snapshots: both, damaged: 20}, Target{}, upTo(30), upTo(30)},
		"damage, unbridged":  {node{log: short.log, snapshots: both, damaged: 20}, Target{}, refused("entries 11-20"), upTo(10)},
		"damage, and no log": {node{snapshots: both, damaged: 20}, Target{}, refused("entries 11-20"), upTo(10)},

		"leftovers, and the log after them": {installed, Target{}, upTo(30), upTo(30)},
		"leftovers as the only bridge":      {node{log: installed.log, snapshots: []uint64{20}, damaged: 20}, Target{}, refused("cannot start"), refused("cannot start")},
		"back into leftovers":               {installed, Target{ToIndex: 15}, refused("too far back"), refused("any index from 20 to 30")},
		"back into a log that fell short":   {node{log: []run{{1, 9, 1}}, snapshots: []uint64{20}}, Target{ToIndex: 5}, refused("too far back"), refused("exactly index 20")},
		"leftovers of a later term":         {node{log: []run{{15, 30, 3}}, snapshots: []uint64{20}}, Target{}, upTo(20), upTo(20)},

		"an index":              {long, Target{ToIndex: 25}, upTo(25), upTo(25)},
		"the snapshot's index":  {short, Target{ToIndex: 20}, upTo(20), upTo(20)},
		"before the newer":      {long, Target{ToIndex: 19}, refused("back to index 20, of 1970-01-01T00:00:20Z"), upTo(19)},
		"before the older":      {long, Target{ToIndex: 9}, refused("too far back"), refused("any index from 10 (1970-01-01T00:00:10Z) to 30")},
		"between the two":       {short, Target{ToIndex: 15}, refused("too far back"), refused("exactly index 10, or to any index from 20 to 30")},
		"the older one's index": {short, Target{ToIndex: 10}, refused("too far back"), upTo(10)},
		"beyond the end":        {long, Target{ToIndex: 31}, refused("ends at index 30"), refused("ends at index 30")},

		"a time":                        {long, Target{ToTime: second(25).Add(time.Millisecond)}, upTo(25), upTo(25)},
		"the time of the snapshot's":    {long, Target{ToTime: second(20)}, upTo(20), upTo(20)},
		"a time before the newer":       {long, Target{ToTime: second(19)}, refused("too far back"), upTo(19)},
		"a time that nothing proves":    {short, Target{ToTime: second(20)}, refused("too far back"), refused("too far back")},
		"a time before a lone snapshot": {node{snapshots: both}, Target{ToTime: second(99)}, refused("too far back"), refused("too far back")},
		"a time after a lone snapshot":  {node{snapshots: both}, Target{ToTime: time.Now().Add(time.Hour)}, upTo(20), upTo(20)},
		"a time before the first entry": {node{log: []run{{1, 9, 2}}}, Target{ToTime: second(0)}, refused("too far back"), refused("too far back")},
	} {
		t.Run(name, func(t *testing.T) {
			check := func(disk *simdisk.Disk, err error, want outcome) {
				t.Helper()
				assert.Zero(t, disk.Handles())
				if want.refusal != "" {
					assert.ErrorContains(t, err, want.refusal)
				} else if assert.NoError(t, err) {
					assert.Equal(t, started{want.applied, true}, must(start(disk, snapdir.Options{})))
				}
			}
			old, made := c.build(), simdisk.New()
			stream, err := backUp(old)
			if err == nil {
				err = restore(made, stream, c.target)
			}
			check(made, err, c.restored)
			assert.Equal(t, err == nil, len(must(made.List("/"))) > 0)

			plan, err := recoverNode(old, c.target)
			check(old, err, c.recovered)
			if err == nil && !c.target.goesBack() {
				assert.Equal(t, c.restored.refusal != "", plan.Dropped != nil, "whatever is lost must be agreed to")
			}
		})
	}
}

// meddler changes the node while its backup is being written.
type meddler struct {
	bytes.Buffer
	meddle func()
}

func (m *meddler) Write(p []byte) (int, error) {
	m.meddle()
	return m.Buffer.Write(p)
}

func TestABackupStartsAgainWhenTheNodeFreesItsEntries(t *testing.T) {
	disk := node{log: []run{{1, 1500, 2}}, snapshots: []uint64{10}}.build()
	snapshots := must(snapdir.Open(disk, dir, snapdir.Options{Retain: 1}))
	store := must(storetest.Open(path, lowtide.Options{}, storetest.Env{FS: disk, Manual: true}))
	defer store.Close()
	out := new(meddler)
	out.meddle = func() {
		if out.Len() == 0 {
			take(snapshots, 1490)
			do(errors.Join(store.DeleteRange(1, 1490), store.Purge(t.Context())))
		}
	}
	b, made := backupOf(disk), simdisk.New()
	require.NoError(t, b.Write(t.Context(), out))
	assert.EqualValues(t, 1490, b.Manifest.Snapshot.Index)
	require.NoError(t, restore(made, out.Bytes(), Target{}))
	assert.Equal(t, started{1500, true}, must(start(made, snapdir.Options{})))
}

func TestABackupDoesWithoutADamagedIndexFile(t *testing.T) {
	disk, made := node{log: []run{{1, 30, 2}}}.build(), simdisk.New()
	require.NoError(t, disk.Flip(filepath.Join(path, "000003.idx"), format.SlotOffset(7)))
	require.NoError(t, restore(made, must(backUp(disk)), Target{}))
	assert.Equal(t, started{30, true}, must(start(made, snapdir.Options{})))
}

func TestABadStreamOrAFullDiskLeavesNothing(t *testing.T) {
	stream := must(backUp(node{log: []run{{10, 12, 2}}, snapshots: []uint64{10}}.build()))
	for cut := 1; cut < len(stream); cut += 17 {
		disk := simdisk.New()
		require.ErrorIs(t, restore(disk, stream[:cut], Target{}), errs.ErrCorrupt)
		require.Empty(t, must(disk.List("/")))
	}
	for room := int64(0); ; room += 4 * simdisk.BlockSize {
		disk := simdisk.New()
		disk.SetCapacity(room)
		err := restore(disk, stream, Target{})
		if err == nil {
			break
		}
		require.ErrorIs(t, err, vfs.ErrNoSpace)
		require.Empty(t, must(disk.List("/")))
	}
}

func TestARestoreTouchesNothingOfAnotherNode(t *testing.T) {
	n := node{log: []run{{10, 12, 2}}, snapshots: []uint64{10}}
	stream := must(backUp(n.build()))
	for why, change := range map[string]func(*simdisk.Disk) error{
		"it has raft.db":  func(*simdisk.Disk) error { return nil },
		"it has snapshot": func(disk *simdisk.Disk) error { return disk.Rename(path, path+".damaged") },
		"is unfinished":   func(disk *simdisk.Disk) error { return disk.Rename(path, path+".lowtide-new") },
	} {
		disk := n.build()
		require.NoError(t, change(disk))
		files, names := disk.Files(dir), must(disk.List(dir))
		assert.ErrorContains(t, restore(disk, stream, Target{}), why)
		assert.Equal(t, files, disk.Files(dir))
		assert.Equal(t, names, must(disk.List(dir)))
	}
}

func TestSnapshotsThatWereSetAsideSayNothingOfARestoredStore(t *testing.T) {
	older := node{log: []run{{1, 5, 1}}, term: 1}
	stream, disk := must(backUp(older.build())), node{log: []run{{1, 30, 2}}, snapshots: []uint64{20}}.build()
	require.Len(t, must(recoverNode(disk, Target{ToIndex: 15})).Aside, 1)
	require.NoError(t, disk.Rename(path, path+".damaged"))
	require.NoError(t, restore(disk, stream, Target{}))
	require.Nil(t, must(recoverNode(disk, Target{})).Dropped)
}

func TestTheNewClusterHasOneVoter(t *testing.T) {
	learner := raft.Server{ID: "b", Address: "b:1", Suffrage: raft.Nonvoter}
	for _, servers := range [][]raft.Server{nil, everyone.Servers, {learner}, {{ID: "a"}}, {{ID: "b", Address: "a:1"}, learner}} {
		assert.Error(t, Target{Members: raft.Configuration{Servers: servers}}.validate(), "%v", servers)
	}
	assert.NoError(t, Target{Members: raft.Configuration{Servers: []raft.Server{learner, alone.Servers[0]}}}.validate())
	assert.Error(t, Target{Members: alone, ToIndex: 1, ToTime: second(1)}.validate())
}
