package snapdir

import (
	"bytes"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

func TestEveryFlippedByteAndEveryCutIsRefusedByOpen(t *testing.T) {
	eachLayout(t, func(t *testing.T, opts Options) {
		start, ids := diskWith(t, opts, 1, 2)
		id, want := ids[1], stateAt(2)
		trueMeta := must(open(t, start, opts).List())[0]

		check := func(path, how string, at int, harm func(*simdisk.Disk) error) {
			disk := start.Crash()
			require.NoError(t, harm(disk))
			checked := must(Read(disk, dir, id)).Check(t.Context(), nil, func(_, _ int64) {})
			s := open(t, disk, opts)
			got, err := read(s, id)
			require.Equal(t, err == nil, checked == nil, "a check without the key: %s %s at %d: %v", path, how, at, err)
			require.Zero(t, disk.Handles())
			if err == nil {
				// The key file has a second image, and a plain meta.json whose checksum has
				// lost its name reads as one of raft's.
				require.True(t, filepath.Base(path) == KeyFile || opts == plain && filepath.Base(path) == MetaFile)
				require.Equal(t, want, got)
				require.Equal(t, trueMeta, must(s.List())[0])
				return
			}
			require.ErrorIs(t, err, errs.ErrCorrupt, "%s %s at %d", path, how, at)
			require.NotErrorIs(t, err, io.EOF)
			require.NotErrorIs(t, err, io.ErrUnexpectedEOF)
			require.NotErrorIs(t, err, seal.ErrWrongKey)
			require.ErrorContains(t, err, path)
			require.Equal(t, []uint64{1, 2}, listed(s))
			_, _, err = s.Open(id)
			require.ErrorIs(t, err, errs.ErrCorrupt, "a Restore may hide the errors of Read: %s %s at %d", path, how, at)
		}
		for _, path := range start.Files(filepath.Join(dir, id)) {
			content := must(start.ReadFile(path))
			for at, b := range content {
				padding := filepath.Base(path) == KeyFile && at%4096 > 150
				if padding && at%512 != 0 || testing.Short() && at%11 != 0 {
					continue
				}
				check(path, "inverted", at, func(d *simdisk.Disk) error { return d.Flip(path, int64(at)) })
				check(path, "cut", at, func(d *simdisk.Disk) error { return d.Truncate(path, int64(at)) })
				if filepath.Base(path) == MetaFile { // one bit turns a digit into another
					check(path, "flipped", at, func(d *simdisk.Disk) error { return d.Damage(path, int64(at), []byte{b ^ 1}) })
				}
			}
			check(path, "grown", 0, func(d *simdisk.Disk) error { return d.WriteFile(path, append(content, content...)) })
			check(path, "removed", 0, func(d *simdisk.Disk) error { return d.Delete(path) })
		}
	})
}

func TestAContainerThatIsDamagedAfterOpenGivesATruePrefixAndAnError(t *testing.T) {
	for _, opts := range []Options{compressed, both} {
		start, ids := diskWith(t, opts, 1)
		path, prefixes := statePath(start, ids[0]), map[int]bool{}
		for at := 0; at < len(must(start.ReadFile(path))); at += 7 {
			disk := start.Crash()
			_, state, err := open(t, disk, opts).Open(ids[0])
			require.NoError(t, err)
			require.NoError(t, disk.Flip(path, int64(at)))
			got, err := io.ReadAll(state)
			require.True(t, bytes.HasPrefix(stateAt(1), got))
			require.ErrorIs(t, err, errs.ErrCorrupt, at)
			prefixes[len(got)] = true
		}
		assert.Greater(t, len(prefixes), 2, "the blocks before the damage are handed out")
	}
}

func TestADamagedSnapshotIsReportedOnceAndKeptUntilANewerIsSound(t *testing.T) {
	eachLayout(t, func(t *testing.T, opts Options) {
		var log strings.Builder
		opts.Logger = hclog.New(&hclog.LoggerOptions{Output: &log})
		disk, ids := diskWith(t, opts, 1, 2)
		require.NoError(t, disk.Flip(statePath(disk, ids[1]), 30))
		s := open(t, disk, opts)
		for range 2 {
			_, err := read(s, ids[1])
			require.ErrorIs(t, err, errs.ErrCorrupt)
			assert.Equal(t, []uint64{1, 2}, listed(s))
		}
		assert.Equal(t, 1, strings.Count(log.String(), "[ERROR]"))
		assert.Contains(t, log.String(), statePath(disk, ids[1]))

		require.NoError(t, must(s.Create(1, 3, 1, members, 1, nil)).Cancel())
		assert.Equal(t, []uint64{1, 2}, listed(s))
		must(take(s, 3))
		requireOnly(t, disk, opts, 3, 1)
	})
}

func TestAFileThatShrinksUnderAReaderIsNoEarlyEnd(t *testing.T) {
	eachLayout(t, func(t *testing.T, opts Options) {
		disk, ids := diskWith(t, opts, 1)
		_, state, err := open(t, disk, opts).Open(ids[0])
		require.NoError(t, err)
		require.NoError(t, disk.Truncate(statePath(disk, ids[0]), 100))
		_, err = io.ReadAll(state)
		assert.ErrorIs(t, err, errs.ErrCorrupt)
	})
}

func TestAFailureThatPassesIsNotHeldAgainstASnapshot(t *testing.T) {
	disk, ids := diskWith(t, both, 1, 2)
	s := open(t, disk, both)
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Kind == simdisk.Open && strings.Contains(op.Name, ids[1]) {
			return simdisk.Fault{Err: simdisk.ErrIO}
		}
		return simdisk.Fault{}
	})
	_, err := read(s, ids[1])
	assert.ErrorIs(t, err, simdisk.ErrIO)
	assert.Equal(t, []uint64{1, 2}, listed(s))
	must(take(s, 3))
	disk.SetHook(nil)
	assert.Equal(t, []uint64{3, 2}, listed(s))

	_, state, err := s.Open(ids[1])
	require.NoError(t, err)
	require.NoError(t, state.Close())
	_, err = io.ReadAll(state)
	assert.ErrorIs(t, err, fs.ErrClosed)
	assert.NoError(t, state.Close(), "the state machine closes it, and then raft")
	assert.Equal(t, []uint64{3, 2}, listed(s))
}

func TestFilesOfAnotherSnapshotAreRefused(t *testing.T) {
	for _, name := range []string{MetaFile, KeyFile, ContainerFile} {
		disk, ids := diskWith(t, both, 1, 1)
		require.NoError(t, disk.WriteFile(filepath.Join(dir, ids[1], name), must(disk.ReadFile(filepath.Join(dir, ids[0], name)))))
		got, err := read(open(t, disk, both), ids[1])
		assert.ErrorIs(t, err, errs.ErrCorrupt, name)
		assert.Empty(t, got)
	}
}

func TestARefusedOpenChangesNothing(t *testing.T) {
	refused := func(disk *simdisk.Disk, opts Options, want error) {
		t.Helper()
		require.NoError(t, disk.WriteFile(filepath.Join(dir, "1-9-9.tmp", PlainFile), nil))
		disk.SetHook(func(op simdisk.Op) simdisk.Fault {
			assert.False(t, op.Kind.Changes() && op.Kind != simdisk.SyncDir, "%+v", op)
			return simdisk.Fault{}
		})
		_, err := Open(disk, base, opts)
		assert.ErrorIs(t, err, want)
		assert.NotErrorIs(t, err, errs.ErrCorrupt)
	}
	disk, ids := diskWith(t, both, 1)
	refused(disk.Crash(), compressed, seal.ErrWrongKey)
	refused(disk.Crash(), withKeys(both, keys(2, 3)), seal.ErrWrongKey)

	// The newer snapshot opens with the key that is given, and the older does not.
	mixed := disk.Crash()
	other, _ := diskWith(t, withKeys(both, keys(2)), 2)
	for _, path := range other.Files(dir) {
		require.NoError(t, mixed.WriteFile(path, must(other.ReadFile(path))))
	}
	refused(mixed, withKeys(both, keys(3, 2)), seal.ErrWrongKey)

	snapshot := must(Read(disk, dir, ids[0]))
	snapshot.Container.Version++
	require.NoError(t, disk.WriteFile(filepath.Join(snapshot.Path, MetaFile), must(snapshot.Encode())))
	refused(disk, both, errs.ErrNewerFormat)
}
