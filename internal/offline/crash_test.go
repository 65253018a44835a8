package offline

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

// crashes returns what a kill and some power cuts would leave of disk now.
func crashes(disk *simdisk.Disk, step int, done bool) []*simdisk.Disk {
	changes := disk.Unflushed()
	all := []*simdisk.Disk{disk.Crash(), disk.PowerCutKeeping(func(int) bool { return false }), disk.PowerCut(uint64(step))}
	if changes <= 5 || done { // mostly names, whose order is what matters here
		for lone := range changes {
			all = append(all, disk.PowerCutKeeping(func(c int) bool { return c == lone }), disk.PowerCutKeeping(func(c int) bool { return c != lone }))
		}
	}
	return all
}

// atEveryStep runs work, and returns the first harm that look finds after a crash at any
// step of it, or at its end.
func atEveryStep(disk *simdisk.Disk, work func() error, look func(after *simdisk.Disk, done bool) error) (harm error) {
	step := 0
	lookAt := func(place string, done bool) {
		if step++; harm != nil || testing.Short() && step%16 != 0 && !done {
			return
		}
		for _, after := range crashes(disk, step, done) {
			if err := look(after, done); err != nil {
				harm = fmt.Errorf("%s: %w", place, err)
				return
			}
		}
	}
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Kind.Changes() {
			lookAt(fmt.Sprintf("before %+v", op), false)
		}
		return simdisk.Fault{}
	})
	err := work()
	disk.SetHook(nil)
	lookAt("at the end", true)
	return errors.Join(err, harm)
}

func expect(disk *simdisk.Disk, opts snapdir.Options, allowed ...started) error {
	found, err := start(disk.Crash(), opts)
	if err == nil && !slices.Contains(allowed, found) {
		err = fmt.Errorf("the node starts as %+v", found)
	}
	return err
}

// restoring crashes a restore of n. The node then is whole, is empty or does not open, and
// another restore finishes it.
func restoring(disk *simdisk.Disk, n node) error {
	stream, whole := must(backUp(n.build())), started{30, true}
	return atEveryStep(disk, func() error { return restore(disk, stream, Target{}) }, func(after *simdisk.Disk, done bool) error {
		if done {
			return expect(after, n.opts, whole)
		}
		if err := expect(after, n.opts, whole, started{}); err != nil && !errors.Is(err, errRefused) {
			return err
		}
		if err := restoreAgain(after, stream); err != nil {
			return err
		}
		if names := must(after.List(dir)); len(names) != 2 {
			return fmt.Errorf("the directory has %v", names)
		}
		return expect(after, n.opts, whole)
	})
}

// restoreAgain runs a restore that was cut off. Only one that had removed its marker may be refused.
func restoreAgain(disk *simdisk.Disk, stream []byte) error {
	_, unmarked := disk.Stat(filepath.Join(dir, markerName))
	err := restore(disk, stream, Target{})
	if unmarked != nil && errors.Is(err, errComplete) {
		return nil
	}
	return err
}

// undoing crashes a restore that is given up after its last rename.
func undoing(disk *simdisk.Disk) error {
	stream := must(backUp(plainNode.build()))
	failing := func() error {
		d := must(claim(disk, dir))
		_, err := readBackup(context.Background(), bytes.NewReader(stream), func(r *archiveReader, m Manifest) error {
			do(d.begin(m))
			_, err := d.fill(context.Background(), r, Target{Members: alone})
			return err
		})
		must(d.swap.Commit(""))
		do(disk.Rename(d.swap.Path, d.swap.Copy)) // as commit does if the last flush fails
		return errors.Join(err, d.abandon(context.Canceled))
	}
	return atEveryStep(disk, failing, func(after *simdisk.Disk, _ bool) error {
		if err := expect(after, snapdir.Options{}, started{}, started{30, true}); err != nil && !errors.Is(err, errRefused) {
			return err
		}
		return errors.Join(restore(after, stream, Target{}), expect(after, snapdir.Options{}, started{30, true}))
	})
}

// recovering crashes a recovery that goes back to before a snapshot. The node then is the old
// one or the new one, and a recovery finishes it.
func recovering(disk *simdisk.Disk) error {
	old, recovered := started{30, false}, started{15, true}
	again := func(disk *simdisk.Disk) error {
		_, err := recoverNode(disk, Target{ToIndex: 15})
		return err
	}
	return atEveryStep(disk, func() error { return again(disk) }, func(after *simdisk.Disk, done bool) error {
		if done {
			return expect(after, snapdir.Options{}, recovered)
		}
		if err := errors.Join(expect(after, snapdir.Options{}, old, recovered), again(after)); err != nil {
			return err
		}
		return expect(after.PowerCutKeeping(func(int) bool { return false }), snapdir.Options{}, recovered)
	})
}

var plainNode = node{log: []run{{5, 30, 2}}, snapshots: []uint64{10, 20}}

func TestARestoreCanBeCutOffAtEveryStep(t *testing.T) {
	t.Parallel()
	sealed, restarted := plainNode, plainNode
	sealed.opts.Keys, restarted.damaged = must(seal.Static(make([]byte, 32))), 20
	require.NoError(t, restoring(simdisk.New(), sealed))
	require.NoError(t, restoring(simdisk.New(), restarted))
}

func TestTheUndoingOfARestoreCanBeCutOffAtEveryStep(t *testing.T) {
	t.Parallel()
	require.NoError(t, undoing(simdisk.New()))
}

func TestARecoveryCanBeCutOffAtEveryStep(t *testing.T) {
	t.Parallel()
	require.NoError(t, recovering(plainNode.build()))
}

// The node installed the snapshot at 20 over entries that were never committed. That snapshot
// is damaged, and once it is set aside only its new name tells of this.
func TestARecoveryThatIsRunAgainStillDropsLeftovers(t *testing.T) {
	disk := node{log: []run{{1, 10, 2}, {11, 25, 3}}, snapshots: []uint64{10, 20}, damaged: 20}.build()
	again := func(disk *simdisk.Disk) error {
		_, err := recoverNode(disk, Target{})
		return err
	}
	require.NoError(t, atEveryStep(disk, func() error { return again(disk) }, func(after *simdisk.Disk, _ bool) error {
		return errors.Join(again(after), expect(after, snapdir.Options{}, started{10, true}))
	}))
}

func TestEveryFlushIsNeeded(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs every step")
	}
	t.Parallel()
	without := func(flush vfs.Flush, disk *simdisk.Disk) *simdisk.Disk {
		disk.SkipFlush(flush)
		return disk
	}
	assert.Error(t, restoring(without(flushDirectory, simdisk.New()), plainNode))
	assert.Error(t, restoring(without(flushNoted, simdisk.New()), plainNode))
	assert.Error(t, undoing(without(flushUndone, simdisk.New())))
	assert.Error(t, recovering(without(flushAside, plainNode.build())))
}

func TestAFailureAtAnyStepLeavesAWholeNodeOrNothing(t *testing.T) {
	t.Parallel()
	stream := must(backUp(plainNode.build()))
	for failing := 1; ; failing++ {
		disk, step := simdisk.New(), 0
		disk.SetStrict(failing%2 == 0)
		disk.SetHook(func(op simdisk.Op) (fault simdisk.Fault) {
			if op.Kind.Changes() {
				if step++; step == failing {
					fault.Err = simdisk.ErrIO
				}
			}
			return fault
		})
		err := restore(disk, stream, Target{})
		require.Zero(t, disk.Handles(), "step %d", failing)
		if err == nil || len(must(disk.List("/"))) > 0 {
			require.NoError(t, expect(disk, snapdir.Options{}, started{30, true}), "step %d: %v", failing, err)
		}
		if step < failing {
			return
		}
	}
}
