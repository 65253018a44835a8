package storedir_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

var swapped = filepath.FromSlash("/data/raft.db")

// scenario is two swaps in a row, so that what the first leaves meets the second.
// Version n of the contents is the text "vn", in a file or in a directory's file.
type scenario struct {
	dirs     [3]bool
	exchange bool
	skip     vfs.Flush
}

func scenarios() (all []scenario) {
	for _, dirs := range [][3]bool{{false, true, false}, {true, false, true}, {true, true, true}} {
		all = append(all, scenario{dirs: dirs}, scenario{dirs: dirs, exchange: true})
	}
	return all
}

func (sc scenario) disk(t *testing.T) *simdisk.Disk {
	disk, name := simdisk.New(), swapped
	if sc.dirs[0] {
		name = filepath.Join(swapped, "contents")
	}
	require.NoError(t, disk.WriteFile(name, []byte("v0")))
	disk.SkipFlush(sc.skip)
	return disk
}

func (sc scenario) hook(disk *simdisk.Disk, hook simdisk.Hook) {
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Kind == simdisk.Exchange && !sc.exchange {
			return simdisk.Fault{Err: errors.ErrUnsupported}
		}
		return hook(op)
	})
}

func build(disk *simdisk.Disk, name string, dir bool, version int) error {
	if dir {
		if err := disk.Mkdir(name); err != nil {
			return err
		}
		name = filepath.Join(name, "contents")
	}
	f, err := disk.Open(name, vfs.Create)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err = f.WriteAt(fmt.Appendf(nil, "v%d", version), 0); err == nil && dir {
		err = f.Sync("the caller's")
	}
	return err
}

func replace(disk *simdisk.Disk, dir bool, version int) error {
	if _, err := storedir.FinishSwap(disk, swapped); err != nil {
		return err
	}
	lock, err := disk.Lock(swapped, false)
	if err != nil {
		return err
	}
	defer lock.Close()
	s, err := storedir.BeginSwap(disk, swapped)
	if err != nil {
		return err
	}
	if err = build(disk, s.Copy, dir, version); err == nil {
		_, err = s.Commit(".old")
	}
	if err != nil {
		return errors.Join(err, s.Abort())
	}
	return nil
}

func contents(disk *simdisk.Disk, name string) string {
	data, err := disk.ReadFile(name)
	if err != nil {
		data, _ = disk.ReadFile(filepath.Join(name, "contents"))
	}
	return string(data)
}

// verify finishes the swap, and wants a version no older than acknowledged at the
// path and every earlier one kept, once.
func verify(disk *simdisk.Disk, acknowledged int) error {
	if _, err := storedir.FinishSwap(disk, swapped); err != nil {
		return err
	}
	got := []string{contents(disk, swapped+".old"), contents(disk, swapped+".old.2"), contents(disk, swapped)}
	allowed := [][]string{{"", "", "v0"}, {"v0", "", "v1"}, {"v0", "v1", "v2"}}[acknowledged:]
	if !slices.ContainsFunc(allowed, func(want []string) bool { return slices.Equal(got, want) }) {
		return fmt.Errorf("after %d swaps the kept ones and the path hold %q", acknowledged, got)
	}
	return nil
}

// eachCut visits every state that a power cut could leave now.
func eachCut(disk *simdisk.Disk, visit func(*simdisk.Disk)) {
	for kept := range 1 << disk.Unflushed() {
		visit(disk.PowerCutKeeping(func(change int) bool { return kept>>change&1 == 1 }))
	}
}

// crashEverywhere returns what is wrong after any crash or power cut, including
// one while the first is being recovered from.
func (sc scenario) crashEverywhere(t *testing.T) (wrong []error) {
	disk, acknowledged := sc.disk(t), 0
	note := func(err error) {
		if err != nil {
			wrong = append(wrong, err)
		}
	}
	crash := func(op simdisk.Op) simdisk.Fault {
		if !op.Kind.Changes() {
			return simdisk.Fault{}
		}
		eachCut(disk, func(after *simdisk.Disk) {
			if sc.exchange && sc.dirs[0] != sc.dirs[1] && contents(after, swapped) == "" {
				note(errors.New("a program that knows nothing of plans finds nothing"))
			}
			note(verify(after, acknowledged))
		})
		next := disk.Crash()
		next.SetHook(func(simdisk.Op) simdisk.Fault {
			eachCut(next, func(after *simdisk.Disk) { note(verify(after, acknowledged)) })
			return simdisk.Fault{}
		})
		note(verify(next, acknowledged))
		return simdisk.Fault{}
	}
	sc.hook(disk, crash)
	for acknowledged < 2 {
		require.NoError(t, replace(disk, sc.dirs[acknowledged+1], acknowledged+1))
		acknowledged++
	}
	crash(simdisk.Op{Kind: simdisk.Write})
	return wrong
}

func TestEveryCrashLeavesOneWholeVersionAndKeepsTheRest(t *testing.T) {
	for _, sc := range scenarios() {
		require.Empty(t, sc.crashEverywhere(t), "%+v", sc)
	}
}

func TestEveryFlushIsNeeded(t *testing.T) {
	for _, flush := range []vfs.Flush{storedir.FlushOldPlan, storedir.FlushCopy, storedir.FlushPlan, storedir.FlushPlanName, storedir.FlushMoves} {
		require.True(t, slices.ContainsFunc(scenarios(), func(sc scenario) bool {
			sc.skip = flush
			return len(sc.crashEverywhere(t)) > 0
		}), "nothing breaks without the flush of the %s", flush)
	}
}

func TestEveryFailureIsReportedAndCanBeRetried(t *testing.T) {
	for _, sc := range scenarios() {
		for failAt, steps := 1, 1; failAt <= steps; failAt++ {
			disk := sc.disk(t)
			steps = 0
			sc.hook(disk, func(simdisk.Op) simdisk.Fault {
				if steps++; steps == failAt {
					return simdisk.Fault{Err: simdisk.ErrIO}
				}
				return simdisk.Fault{}
			})
			err := replace(disk, sc.dirs[1], 1)
			disk.SetHook(nil)
			if failAt > steps {
				require.NoError(t, err)
				break
			}
			steps++
			require.ErrorIs(t, err, simdisk.ErrIO, "%+v, step %d", sc, failAt)
			require.NotErrorIs(t, err, vfs.ErrLocked)
			require.Zero(t, disk.Handles())
			require.NoError(t, verify(disk, 0), "%+v, step %d", sc, failAt)
			if contents(disk, swapped) == "v0" {
				require.NoError(t, replace(disk, sc.dirs[1], 1))
			}
			require.NoError(t, verify(disk, 1))
			require.Len(t, disk.Files("/data"), 2)
		}
	}
}

// vacated returns the disk after a crash between the two moves.
func vacated(t *testing.T) *simdisk.Disk {
	disk := scenario{}.disk(t)
	scenario{}.hook(disk, func(op simdisk.Op) simdisk.Fault {
		return simdisk.Fault{Crash: op.Kind == simdisk.Rename && op.To == swapped}
	})
	require.ErrorIs(t, replace(disk, true, 1), simdisk.ErrCrashed)
	return disk.Crash()
}

func TestAVacatedPathIsNotTakenForANewOne(t *testing.T) {
	for name, meddle := range map[string]func(*simdisk.Disk) error{
		"left alone": func(*simdisk.Disk) error { return nil },
		"mkdir":      func(d *simdisk.Disk) error { return d.MkdirAll(swapped) },
		"touch":      func(d *simdisk.Disk) error { return d.WriteFile(swapped, nil) },
	} {
		disk := vacated(t)
		require.NoError(t, meddle(disk))
		require.ErrorContains(t, storedir.PendingSwap(disk, swapped), "to finish", name)
		require.NoError(t, verify(disk, 1), name)
		require.NoError(t, storedir.PendingSwap(disk, swapped), name)
	}
}

func TestAPathThatAnotherProgramMadeAnewStopsTheSwap(t *testing.T) {
	disk := vacated(t)
	require.NoError(t, disk.WriteFile(swapped, []byte("an empty bolt file")))
	before := disk.Files("/data")
	require.ErrorContains(t, replace(disk, true, 2), "was made anew")
	require.Equal(t, before, disk.Files("/data"))

	require.NoError(t, disk.Delete(swapped))
	require.NoError(t, verify(disk, 1))
}

func TestNobodyFinishesASwapThatIsUnderWay(t *testing.T) {
	if !vfs.MovesLocked {
		t.Skip("a fence does that here, and the simulated disk has none")
	}
	for _, sc := range scenarios() {
		disk, refused, inside := sc.disk(t), 0, false
		sc.hook(disk, func(simdisk.Op) simdisk.Fault {
			if inside {
				return simdisk.Fault{}
			}
			inside = true
			if found, err := storedir.FinishSwap(disk, swapped); found {
				require.ErrorIs(t, err, vfs.ErrLocked)
				refused++
			}
			inside = false
			return simdisk.Fault{}
		})
		require.NoError(t, replace(disk, sc.dirs[1], 1))
		require.Positive(t, refused)
	}
}

func TestTheLastCheckCallsASwapOff(t *testing.T) {
	disk, no := scenario{}.disk(t), errors.New("no")
	s, err := storedir.BeginSwap(disk, swapped+string(filepath.Separator))
	require.NoError(t, err)
	require.NoError(t, build(disk, s.Copy, true, 1))
	s.LastCheck = func() error { return no }
	_, err = s.Commit(".old")
	require.ErrorIs(t, err, no)
	require.NoError(t, s.Abort())
	require.Equal(t, []string{swapped}, disk.Files(filepath.Dir(swapped)))
}

func TestANameTooLongForASuffixHasNoSwap(t *testing.T) {
	long := filepath.Join(t.TempDir(), strings.Repeat("x", 250))
	found, err := storedir.FinishSwap(vfs.OS{}, long)
	require.NoError(t, err)
	require.False(t, found)
	require.NoError(t, storedir.PendingSwap(vfs.OS{}, long))
}
