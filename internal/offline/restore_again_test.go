package offline

import (
	"cmp"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// cutOffAtTheEnd returns what a restore leaves if it is killed just after the log has got its name.
func cutOffAtTheEnd(stream []byte, log string) (left *simdisk.Disk) {
	disk := simdisk.New()
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if left == nil && op.Kind.Changes() {
			now := disk.Crash()
			if _, err := now.Stat(log); err == nil {
				left = now
			}
		}
		return simdisk.Fault{}
	})
	do(restore(disk, stream, Target{}))
	return left
}

func TestARestoreThatIsRunAgainAcceptsOnlyItsOwnNode(t *testing.T) {
	usual, apart := must(backUp(plainNode.build())), apartBackup()
	for _, c := range []struct {
		layout        Layout
		stream, other []byte
	}{{Layout{}, usual, apart}, {twoStores, apart, usual}} {
		files := c.layout.Under(dir)
		left := cutOffAtTheEnd(c.stream, files.Path)
		require.ErrorIs(t, restore(left.Crash(), c.other, Target{}), errComplete)
		require.ErrorIs(t, restore(left.Crash(), c.stream, Target{ToIndex: 29}), errComplete)

		ran := left.Crash()
		store := must(storetest.Open(cmp.Or(files.Stable, files.Path), lowtide.Options{}, storetest.Env{FS: ran, Manual: true}))
		do(store.SetUint64([]byte(format.TermKey), 2*termJump))
		do(store.Close())
		require.ErrorIs(t, restore(ran, c.stream, Target{}), errComplete)

		damaged := left.Crash()
		do(damaged.Flip(filepath.Join(files.Snapshots, must(damaged.List(files.Snapshots))[0].Name, "state.bin"), 0))
		require.ErrorIs(t, restore(damaged, c.stream, Target{}), errComplete)

		require.ErrorIs(t, restore(left, c.stream[:len(c.stream)-1], Target{}), errs.ErrCorrupt)
		require.NoError(t, restore(left, c.stream, Target{}))
		must(left.PowerCutKeeping(func(int) bool { return false }).Stat(files.Path))
		require.ErrorIs(t, restore(left, c.stream, Target{}), errComplete, "that run was not cut off")
	}
}

func TestARestoreUnderOtherNamesIsFinishedFromAnEmptyMarker(t *testing.T) {
	b := must(decode(must(backUp(plainNode.build()))))
	b.Layout = Layout{Log: "bolt", Snapshots: "snapshots"}
	disk, stream := simdisk.New(), b.encode(t)
	require.NoError(t, restore(disk, stream, Target{}))
	do(disk.Mkdir(filepath.Join(dir, markerName)))
	require.NoError(t, restore(disk, stream, Target{}))
	require.Len(t, must(disk.List(dir)), 2)
}
