package snapdir

import (
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

// A scenario does some work on an empty disk, and returns the first harm that a crash
// at any point of it would do.
type scenario func(*simdisk.Disk, Options) error

// reopens checks that a store opens on disk, that all it has is whole, and that it has
// at least count snapshots of which one is at index or later.
func reopens(disk *simdisk.Disk, opts Options, count int, index uint64) error {
	if _, err := Open(disk, base, opts); err != nil {
		return err
	}
	indexes, err := whole(disk, opts.Keys)
	if err == nil && (len(indexes) < count || count > 0 && indexes[0] < index) {
		return fmt.Errorf("the snapshots are %v, and should be %d from %d on", indexes, count, index)
	}
	return err
}

// taking makes a store, and takes snapshots until one is reaped.
func taking(disk *simdisk.Disk, opts Options) error {
	var stored uint64
	return afterEveryPowerCut(disk, func() error {
		s, err := Open(disk, base, opts)
		for err == nil && stored < defaultRetain+1 {
			if _, err = take(s, stored+1); err == nil {
				stored++
			}
		}
		return err
	}, func(cut *simdisk.Disk) error { return reopens(cut, opts, min(int(stored), defaultRetain), stored) })
}

// restarting kills the process at every point of a snapshot, and cuts the power once
// the next has started. What that one listed must survive, since raft has relied on it.
func restarting(disk *simdisk.Disk, opts Options) error {
	opts.Retain = 1
	return atEveryChange(disk, func() error {
		s, err := Open(disk, base, opts)
		for index := uint64(1); err == nil && index <= 2; index++ {
			_, err = take(s, index)
		}
		return err
	}, func() error {
		next := disk.Crash()
		s, err := Open(next, base, opts)
		if err != nil {
			return err
		}
		seen := listed(s)
		cut := next.PowerCutKeeping(func(int) bool { return false })
		if err := reopens(cut, opts, len(seen), slices.Max(append(seen, 0))); err != nil {
			return err
		}
		if _, err := take(s, 3); err != nil {
			return err
		}
		return reopens(next.PowerCutKeeping(func(int) bool { return false }), opts, 1, 3)
	})
}

func exportAll(disk *simdisk.Disk, keys seal.Wrapper) error {
	found, err := List(disk, dir)
	for _, snapshot := range found {
		err = errors.Join(err, Export(context.Background(), disk, snapshot, keys, func(_, _ int64) {}))
	}
	return err
}

// exporting turns a container into raft's layout. After a power cut the node starts,
// or the export is run again and ends as it would have.
func exporting(disk *simdisk.Disk, opts Options) error {
	must(take(must(Open(disk, base, opts)), 1))
	return afterEveryPowerCut(disk, func() error { return exportAll(disk, opts.Keys) }, func(cut *simdisk.Disk) error {
		if err := errors.Join(reopens(cut.Crash(), opts, 1, 1), exportAll(cut, opts.Keys)); err != nil {
			return err
		}
		if must(List(cut, dir))[0].Container != nil {
			return errors.New("the container is still there")
		}
		_, err := whole(cut, nil)
		return err
	})
}

func TestAPowerCutLeavesTheOldSnapshotOrTheNew(t *testing.T) {
	eachLayout(t, func(t *testing.T, opts Options) { require.NoError(t, taking(simdisk.New(), opts)) })
}

func TestWhatIsListedAfterACrashIsDurable(t *testing.T) {
	eachLayout(t, func(t *testing.T, opts Options) { require.NoError(t, restarting(simdisk.New(), opts)) })
}

func TestAPowerCutDuringAnExportLeavesOneLayoutWhole(t *testing.T) {
	eachContainer(t, func(t *testing.T, opts Options) { require.NoError(t, exporting(simdisk.New(), opts)) })
}

func TestEveryFlushIsNeeded(t *testing.T) {
	shownBy := map[vfs.Flush]scenario{
		flushParent: taking, flushState: taking, flushMeta: taking, flushFiles: taking, flushPublished: taking, flushRetired: taking,
		flushFound: restarting, flushNextState: exporting, flushNextMeta: exporting,
	}
	file, err := parser.ParseFile(token.NewFileSet(), "flush.go", nil, 0)
	require.NoError(t, err)
	for node := range ast.Preorder(file) {
		if constant, ok := node.(*ast.ValueSpec); ok {
			why := vfs.Flush(must(strconv.Unquote(constant.Values[0].(*ast.BasicLit).Value)))
			require.Contains(t, shownBy, why)
			disk := simdisk.New()
			disk.SkipFlush(why)
			harm := shownBy[why](disk, compressed)
			assert.Error(t, harm, why)
			t.Logf("without %q: %v", why, harm)
		}
	}
}

// padded repeats what it wraps, to the length that a key service returns.
type padded struct{ seal.Wrapper }

const repeats = 10

func (p padded) Wrap(dataKey []byte) ([]byte, error) {
	wrapped, err := p.Wrapper.Wrap(dataKey)
	return slices.Repeat(wrapped, repeats), err
}

func (p padded) Unwrap(wrapped []byte) ([]byte, error) {
	return p.Wrapper.Unwrap(wrapped[:len(wrapped)/repeats])
}

func TestAnOpenThatSucceedsHasChangedEveryKey(t *testing.T) {
	start, _ := diskWith(t, sealed, 1, 2)
	for n := 0; ; n++ {
		disk := start.Crash()
		var err error
		if !failing(disk, n, false, func() { _, err = Open(disk, base, withKeys(sealed, keys(2, 1))) }) {
			require.Greater(t, n, 20)
			return
		}
		if err != nil {
			require.ErrorIs(t, err, simdisk.ErrIO)
			open(t, disk, withKeys(sealed, keys(2, 1)))
		}
		require.NoError(t, reopens(disk.Crash(), withKeys(sealed, keys(2)), 1, 2), "operation %d failed", n)
	}
}

// unpadded takes over from padded, with a shorter envelope.
type unpadded struct{ seal.Wrapper }

func (u unpadded) Unwrap(wrapped []byte) ([]byte, error) {
	return u.Wrapper.Unwrap(wrapped[:seal.KeySize+seal.Overhead])
}

func TestAShorterWrappedKeyLeavesNothingOfTheOld(t *testing.T) {
	disk, ids := diskWith(t, withKeys(sealed, padded{keys(1)}), 1)
	old := must(Read(disk, dir, ids[0])).Key.Payload
	changing := withKeys(sealed, unpadded{keys(2, 1)})
	require.NoError(t, atEveryChange(disk, func() error { open(t, disk, changing); return nil }, func() error {
		next := disk.Crash()
		open(t, next, changing)
		require.NotContains(t, string(must(next.ReadFile(filepath.Join(dir, ids[0], KeyFile)))), string(old[len(old)-16:]))
		return nil
	}))
}

func TestACrashWhileTheKeyChangesLeavesSnapshotsThatOpen(t *testing.T) {
	// The envelope spans sectors, so that a power cut can tear it.
	sealed := withKeys(sealed, padded{keys(1)})
	changing := withKeys(sealed, padded{keys(2, 1)})
	change := func(disk *simdisk.Disk) func() error {
		return func() error {
			_, err := Open(disk, base, changing)
			return err
		}
	}
	opens := func(cut *simdisk.Disk) error {
		if _, err := Open(cut, base, changing); err != nil {
			return err
		}
		return reopens(cut.PowerCutKeeping(func(int) bool { return false }), withKeys(sealed, padded{keys(2)}), 1, 2)
	}
	disk, _ := diskWith(t, sealed, 1, 2)
	require.NoError(t, afterEveryPowerCut(disk, change(disk), opens))

	disk, _ = diskWith(t, sealed, 2)
	require.NoError(t, atEveryChange(disk, change(disk), func() error {
		next := disk.Crash()
		return afterEveryPowerCut(next, change(next), opens)
	}), "a crash, and a power cut during the next try")
}
