package offline

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/testkit/emulator"
	"github.com/lowtide/lowtide/internal/testkit/heaptest"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

var twoStores = Layout{Log: "raft/logs.dat", Stable: "stable.dat", Snapshots: "snapshot/snapshots"}

func filesOf(disk *simdisk.Disk, l Layout) Files {
	files := l.Under(dir)
	files.FS = disk
	return files
}

// apartNode has entries 5 to 30 and a snapshot at 20, in the layout twoStores.
func apartNode() *simdisk.Disk {
	disk := simdisk.New()
	files := filesOf(disk, twoStores)
	snapshots := must(snapdir.Open(disk, filepath.Dir(files.Snapshots), snapdir.Options{}))
	defer snapshots.Close()
	take(snapshots, 20)
	do(errors.Join(disk.Mkdir(filepath.Dir(files.Path)), disk.SyncDir(dir, flushDirectory)))
	logs := must(storetest.Open(files.Path, lowtide.Options{}, storetest.Env{FS: disk, Manual: true}))
	stable := must(storetest.Open(files.Stable, lowtide.Options{}, storetest.Env{FS: disk, Manual: true}))
	for index := uint64(5); index <= 30; index++ {
		do(logs.StoreLog(&raft.Log{Index: index, Term: 2, Data: dataOf(index)}))
	}
	do(errors.Join(logs.Set([]byte("z"), []byte("the log's")), stable.Set([]byte("app"), []byte("value")),
		stable.SetUint64([]byte(format.TermKey), nodeTerm), logs.Close(), stable.Close()))
	return disk
}

func apartBackup() []byte {
	var stream bytes.Buffer
	do(must(filesOf(apartNode(), twoStores).Backup()).Write(context.Background(), &stream))
	return stream.Bytes()
}

// startApart returns the last index of a node in the layout twoStores, if it is whole and can start.
func startApart(disk *simdisk.Disk) (last uint64, err error) {
	ctx := context.Background()
	src, err := filesOf(disk.Crash(), twoStores).OpenToReplace(ctx)
	if err != nil {
		return 0, err
	}
	defer src.Close()
	start, err := src.CheckStart(ctx, true)
	own, apart := src.Survey.Keys, src.Apart.Survey.Keys
	if err == nil && (!start.CanStart || len(own) != 1 || string(own["z"]) != "the log's" || string(apart["app"]) != "value") {
		err = fmt.Errorf("it starts as %+v, with the keys %q and %q", start, own, apart)
	}
	return src.Bounds.Last, err
}

func expectApart(disk *simdisk.Disk, allowed ...uint64) error {
	last, err := startApart(disk)
	if err == nil && !slices.Contains(allowed, last) {
		err = fmt.Errorf("its log ends at %d", last)
	}
	return err
}

// restoringApart crashes a restore of two stores. Once the log has its name the node is whole.
// Until then another restore finishes it, or puts a node of another layout in its place.
func restoringApart(disk *simdisk.Disk) error {
	stream, usual := apartBackup(), must(backUp(plainNode.build()))
	return atEveryStep(disk, func() error { return restore(disk, stream, Target{}) }, func(after *simdisk.Disk, done bool) error {
		if _, err := after.Stat(filesOf(after, twoStores).Path); done || err == nil {
			again := after.Crash()
			_ = restore(after, usual[:len(usual)-1], Target{}) // it fails, and must leave the node alone
			return errors.Join(expectApart(after, 31), restoreAgain(again, stream), expectApart(again, 31))
		}
		other := after.Crash()
		return errors.Join(restore(after, stream, Target{}), expectApart(after, 31),
			restore(other, usual, Target{}), expect(other, snapdir.Options{}, started{30, true}))
	})
}

func TestARestoreOfTwoStoresCanBeCutOffAtEveryStep(t *testing.T) {
	t.Parallel()
	require.NoError(t, restoringApart(simdisk.New()))
	if !testing.Short() {
		disk := simdisk.New()
		disk.SkipFlush(flushNoted)
		require.Error(t, restoringApart(disk))
	}
}

func TestARecoveryOfTwoStoresCanBeCutOffAtEveryStep(t *testing.T) {
	t.Parallel()
	again := func(disk *simdisk.Disk) error {
		src, err := filesOf(disk, twoStores).OpenToReplace(t.Context())
		if err != nil {
			return err
		}
		defer src.Close()
		r, err := src.PlanRecovery(t.Context(), Target{Members: alone, ToIndex: 25})
		if err == nil {
			_, _, err = r.Apply(t.Context())
		}
		return err
	}
	disk := apartNode()
	require.NoError(t, atEveryStep(disk, func() error { return again(disk) }, func(after *simdisk.Disk, done bool) error {
		if done {
			return expectApart(after, 26)
		}
		return errors.Join(expectApart(after, 26, 30), again(after), expectApart(after, 26))
	}))
}

func TestARestoreThatFailsAtAnyStepCanBeRunAgain(t *testing.T) {
	t.Parallel()
	stream := apartBackup()
	for failing, step := 1, 1; step >= failing-1; failing++ {
		disk := simdisk.New()
		step = 0
		disk.SetHook(func(op simdisk.Op) (fault simdisk.Fault) {
			if op.Kind.Changes() {
				step++
				if step == failing {
					fault.Err = []error{simdisk.ErrIO, vfs.ErrNoSpace}[failing%2]
				}
			}
			return fault
		})
		err := restore(disk, stream, Target{})
		disk.SetHook(nil)
		if err != nil {
			require.NoError(t, restore(disk, stream, Target{}), "step %d, after %v", failing, err)
		}
		require.NoError(t, expectApart(disk, 31), "step %d, after %v", failing, err)
	}
}

func TestARestoreLeavesAStableStoreThatIsThereAlone(t *testing.T) {
	disk := apartNode()
	files := filesOf(disk, twoStores)
	do(errors.Join(vfs.RemoveAll(disk, files.Path), vfs.RemoveAll(disk, files.Snapshots)))
	require.ErrorContains(t, restore(disk, apartBackup(), Target{}), "since it has stable.dat")
	src := must(Files{FS: disk, Path: files.Stable}.Open(t.Context()))
	defer src.Close()
	assert.EqualValues(t, nodeTerm, must(src.Info(t.Context())).Term)
}

func TestTheLayoutIsTheNamesUnderTheCommonParent(t *testing.T) {
	for want, files := range map[Layout]Files{
		{}: {Path: "/a/raft.db", Stable: "/a/raft.db", Snapshots: "/a/snapshots"},
		{Log: "bolt", Snapshots: "snapshot/snapshots"}:        {Path: "/a/bolt", Snapshots: "/a/snapshot/snapshots"},
		{Log: "x/log", Stable: "y/s", Snapshots: "snapshots"}: {Path: "/a/x/log", Stable: "/a/y/s", Snapshots: "/a/snapshots"},
		{Log: "a/log", Snapshots: "b/snapshots"}:              {Path: "/a/log", Snapshots: "/b/snapshots"},
		{Log: "a", Snapshots: "a/snapshots"}:                  {Path: "/a", Snapshots: "/a/snapshots"},
	} {
		files.FS = simdisk.New()
		assert.Equal(t, want, layoutOf(files))
		assert.NoError(t, want.check())
	}

	emulator.Wine.Skip(t, "only pretends to make symbolic links")
	actual, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	if os.Symlink(actual, link) == nil {
		assert.Zero(t, layoutOf(Files{FS: vfs.OS{}, Path: filepath.Join(link, StoreName), Snapshots: filepath.Join(actual, "snapshots")}))
	}
}

func TestSnapshotsInsideTheStoreAreRestoredThere(t *testing.T) {
	b := must(decode(must(backUp(plainNode.build()))))
	b.Layout = Layout{Log: "data", Snapshots: "data/snapshots"}
	disk := simdisk.New()
	require.NoError(t, restore(disk, b.encode(t), Target{}))
	src := must(filesOf(disk.PowerCutKeeping(func(int) bool { return false }), b.Layout).OpenSurveyed(t.Context()))
	defer src.Close()
	start := must(src.CheckStart(t.Context(), true))
	assert.True(t, start.CanStart && start.From.Index == 20, "%+v", start)
}

func TestNoNameInABackupLeadsOutOfTheDirectory(t *testing.T) {
	stream := apartBackup()
	for _, good := range []string{twoStores.Log, twoStores.Stable, twoStores.Snapshots} {
		for _, start := range []string{"../", "/", "a/../../", "./", "a//", "a\x00", "a.lowtide-"} {
			bad := start + strings.Repeat("x", len(good)-len(start))
			disk := simdisk.New()
			err := restore(disk, forge(bytes.Replace(stream, []byte(good), []byte(bad), 1)), Target{})
			require.ErrorContains(t, err, "is no name for a node's file", bad)
			require.Empty(t, must(disk.List("/")))
		}
	}
	for _, l := range []Layout{
		{Log: "a", Snapshots: "A"}, {Log: "a", Snapshots: "s", Stable: "a/meta"}, {Log: markerName, Snapshots: "s"},
		{Log: ".", Snapshots: "s"}, {Log: "a"}, {Log: "a", Snapshots: "s", StableIsBolt: true},
	} {
		assert.Error(t, l.check(), "%+v", l)
	}
}

func TestEachPointOfABackupHasTermsOfItsOwn(t *testing.T) {
	stream := must(backUp(plainNode.build()))
	term := func(to uint64) uint64 {
		return must(Restore(t.Context(), simdisk.New(), bytes.NewReader(stream), dir, Target{Members: alone, ToIndex: to})).Founding.Term
	}
	assert.Equal(t, []uint64{1_000_003, 1_000_003, 2_000_003, 2_000_003, 11_000_003},
		[]uint64{term(0), term(30), term(29), term(29), term(20)})
}

func TestTermsThatGoBackwardsAreDamage(t *testing.T) {
	fallen := node{log: []run{{5, 20, 2}, {21, 24, 3}, {25, 30, 2}}, snapshots: []uint64{20}}
	judge := func(n node) Start {
		src := must(filesOf(n.build(), Layout{}).OpenSurveyed(t.Context()))
		defer src.Close()
		return must(src.CheckStart(t.Context(), true))
	}
	assert.Equal(t, "its terms go backwards after entry 24, from 3 to 2", judge(fallen).Problem)
	_, err := backUp(fallen.build())
	require.ErrorIs(t, err, errs.ErrCorrupt)
	_, err = recoverNode(fallen.build(), Target{})
	require.ErrorContains(t, err, "go backwards")
	_, err = recoverNode(fallen.build(), Target{ToIndex: 24})
	require.NoError(t, err)

	// The snapshot was installed over entries that were never committed.
	assert.True(t, judge(node{log: []run{{5, 20, 3}, {21, 30, 2}}, snapshots: []uint64{20}}).CanStart)
	assert.Contains(t, judge(node{log: []run{{5, 30, 2}}, snapshots: []uint64{20}, term: 1}).Problem, "the store is at term 1")

	b := sample(snapdir.Options{}, nil, 1, 1, 1)
	b.entries[1].Term++
	_, err = decode(b.encode(t))
	require.ErrorContains(t, err, "go backwards")
}

func TestACopyThatWouldNotStartIsNotPutInPlace(t *testing.T) {
	for _, footing := range []Footing{{}, {From: logstate.Snapshot{Index: 20, Term: 2}, Term: 1}} {
		disk := plainNode.build()
		src := must(filesOf(disk, Layout{}).OpenToReplace(t.Context()))
		b := must(src.Rewrite(t.Context(), ".old"))
		b.Footing = &footing
		require.ErrorIs(t, b.Run(t.Context(), disk, path), errs.ErrCannotStart)
		require.NoError(t, src.Close())
		assert.Len(t, must(disk.List(dir)), 2)
	}
}

func TestABackupThatListsAMillionServersIsRefusedUnread(t *testing.T) {
	const million = 1_000_000
	b := sample(snapdir.Options{}, nil, 1)
	manifest := must(b.Manifest.encode())
	description := must(b.Snapshot.Encode())
	crowd := fmt.Appendf(nil, `{"Configuration":{"Servers":[%s{}]}}`, strings.Repeat("{},", million))
	field := func(b []byte) []byte { return append(le.AppendUint32(nil, uint32(len(b))), b...) }
	entry := raft.Log{Index: 100, Term: 4, Type: raft.LogConfiguration}
	entry.Data = append(binary.BigEndian.AppendUint32([]byte("\x81\xa7Servers\xdd"), 4*million), bytes.Repeat([]byte{0x80}, 4*million)...)
	var header format.RecordHeader
	header.Encode(&entry, 0)

	for _, add := range []func(*archiveWriter) error{
		func(w *archiveWriter) error {
			w.mark(kindRestart)
			return w.add(kindManifest, bytes.Replace(manifest, field(description), field(crowd), 1))
		},
		func(w *archiveWriter) error { return w.add(kindLog, make([]byte, clockSize), header[:], entry.Data) },
	} {
		var stream bytes.Buffer
		w := newArchiveWriter(t.Context(), &stream)
		do(errors.Join(w.Begin(b.Manifest), add(w), w.Finish()))
		heaptest.Bounded(t, 48<<20/128, func() { // 48 MiB in all
			_, err := VerifyBackup(t.Context(), bytes.NewReader(stream.Bytes()))
			assert.ErrorContains(t, err, "too many servers")
		})
	}
	assert.ErrorIs(t, newArchiveWriter(t.Context(), io.Discard).Entry(&entry, storedAt), errMembership)
}
