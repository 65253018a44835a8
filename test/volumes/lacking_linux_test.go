//go:build amd64 || arm64

package volumes

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/mounts"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/migrate"
)

func mountOverlay(t *testing.T) string {
	layers, dir := mounts.New(t, mounts.Tmpfs, 32<<20).Dir, t.TempDir()
	var options []string
	for _, layer := range []string{"lowerdir", "upperdir", "workdir"} {
		require.NoError(t, os.Mkdir(filepath.Join(layers, layer), 0o700))
		options = append(options, layer+"="+filepath.Join(layers, layer))
	}
	if err := unix.Mount("overlay", dir, "overlay", 0, strings.Join(options, ",")); err != nil {
		t.Skipf("overlayfs cannot be mounted here: %v", err)
	}
	t.Cleanup(func() { require.NoError(t, unix.Unmount(dir, 0)) })
	return dir
}

// Each volume starts with raft-boltdb, which shows that it can be worked on.
func TestANodeLivesItsLifeOnEveryVolume(t *testing.T) {
	volumes := map[string]func(*testing.T) string{
		"overlayfs":          mountOverlay,
		"EINVAL for all":     volume{FlushDir: unix.EINVAL, Allocate: unix.EINVAL, Exchange: unix.EINVAL, Sizes: &fuse.StatfsOut{}}.mount,
		"EOPNOTSUPP for all": volume{FlushDir: unix.EOPNOTSUPP, Allocate: unix.EOPNOTSUPP, Exchange: unix.EOPNOTSUPP, Statfs: unix.EOPNOTSUPP}.mount,
		"like SMB":           volume{KeepsOpenFiles: true, FlushDir: unix.EINVAL, Exchange: unix.EINVAL}.mount,
		"a sandbox":          volume{FlushDir: unix.EBADF, Allocate: unix.EPERM, Exchange: unix.EPERM, Statfs: unix.ENOSYS}.mount,
	}
	for _, kind := range []mounts.Kind{mounts.Ext4, mounts.XFS, mounts.Btrfs, mounts.Tmpfs, mounts.Ramfs} {
		volumes[string(kind)] = func(t *testing.T) string { return mounts.New(t, kind, 32<<20).Dir }
	}
	for name, mount := range volumes {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(mount(t), "raft.db")
			asBolt.fill(t, path, 1, perSegment)
			require.NoError(t, migrate.FromBolt(t.Context(), path, migrate.Options{}))
			for i, mode := range []lowtide.WriteMode{lowtide.WriteSyscall, lowtide.WriteMmap} {
				opts, stored := options(), uint64(2*i+1)*perSegment
				opts.WriteMode = mode
				s := open(t, path, opts)
				appendRange(t, s, stored+1, stored+2*perSegment)
				compact(t, s, stored)
				require.NoError(t, s.Close())
			}
			require.NoError(t, migrate.ToBolt(t.Context(), path, migrate.Options{}))
			asBolt.requireHolds(t, path, 3*perSegment+1, 5*perSegment)
		})
	}
}

func TestADirectoryThatCannotBeFlushedGetsOneWarning(t *testing.T) {
	for want, v := range []volume{{}, {FlushDir: unix.EINVAL}} {
		var log bytes.Buffer
		opts := options()
		opts.Logger = hclog.New(&hclog.LoggerOptions{Output: &log, Level: hclog.Warn})
		s := open(t, filepath.Join(v.mount(t), "raft.db"), opts)
		appendRange(t, s, 1, 3*perSegment)
		require.NoError(t, s.Close())
		require.Equal(t, want, strings.Count(log.String(), "\n"), log.String())
		require.Equal(t, want, strings.Count(log.String(), "cannot flush a directory"))
	}
}

func TestAFailedFirstOpenLeavesThePathAsItWas(t *testing.T) {
	paths := map[string]func(path string) error{
		"nothing":            func(string) error { return nil },
		"an empty file":      func(path string) error { return os.WriteFile(path, nil, 0o640) },
		"an empty directory": func(path string) error { return os.Mkdir(path, 0o750) },
	}
	for name, prepare := range paths {
		t.Run(name+"/a failing disk", func(t *testing.T) {
			path := filepath.Join(volume{FlushDir: unix.EIO}.mount(t), "raft.db")
			require.NoError(t, prepare(path))
			before := tree(t, filepath.Dir(path))
			_, err := openLowtide(path)
			require.ErrorIs(t, err, unix.EIO)
			requireTree(t, before, filepath.Dir(path))
		})
		t.Run(name+"/a disk that fills at each step", func(t *testing.T) {
			disk := mounts.New(t, mounts.Tmpfs, 1<<20)
			path := filepath.Join(disk.Dir, "raft.db")
			require.NoError(t, prepare(path))
			before := tree(t, disk.Dir)
			for files := uint64(len(before)); ; files++ {
				limitFiles(t, disk, files)
				s, err := openLowtide(path)
				if err == nil {
					require.Greater(t, files, uint64(len(before))+2)
					require.NoError(t, s.Close())
					break
				}
				require.ErrorIs(t, err, lowtide.ErrNoSpace)
				requireTree(t, before, disk.Dir)
			}
		})
	}
}

func TestFreeSpaceIsCountedInFragments(t *testing.T) {
	virtiofs := volume{Sizes: &fuse.StatfsOut{Bsize: 1 << 20, Frsize: 4096, Blocks: 1000, Bfree: 200, Bavail: 100}}
	free, err := vfs.OS{}.Free(virtiofs.mount(t))
	require.NoError(t, err)
	require.EqualValues(t, 100*4096, free)
}

func TestAVolumeWithoutSizesIsNotTakenForAFullOne(t *testing.T) {
	opts := options()
	opts.Retention = lowtide.Retention{Snapshots: raft.NewInmemSnapshotStore(), MinEntries: 2 * perSegment, MinFreeDisk: 1 << 20}
	s := open(t, filepath.Join(mounts.New(t, mounts.Ramfs, 0).Dir, "raft.db"), opts)
	appendRange(t, s, 1, 3*perSegment)
	compact(t, s, 3*perSegment-1)
	requireRange(t, s, perSegment+1, 3*perSegment)
}

// fillUp leaves no block free on the disk.
func fillUp(t *testing.T, disk *mounts.Mount) {
	crumbs, err := os.Create(filepath.Join(disk.Dir, "crumbs"))
	require.NoError(t, err)
	defer crumbs.Close()
	disk.Leave(0)
	for err == nil {
		_, err = crumbs.Write(make([]byte, 4096))
	}
	require.ErrorIs(t, err, unix.ENOSPC)
}

func TestAFullDiskTakesWhatFitsAfterAReopen(t *testing.T) {
	for _, kind := range []mounts.Kind{mounts.Ext4, mounts.XFS, mounts.Tmpfs} {
		t.Run(string(kind), func(t *testing.T) {
			disk := mounts.New(t, kind, 16<<20)
			path := filepath.Join(disk.Dir, "raft.db")
			asLowtide.fill(t, path, 1, 2)
			require.NoError(t, os.Remove(filepath.Join(path, vfs.LockName))) // as in a copy that left it out
			fillUp(t, disk)

			s := asLowtide.must(t, path)
			appendRange(t, s, 3, 5)
			require.NoError(t, s.SetUint64([]byte("CurrentTerm"), 2))
			require.NoError(t, s.DeleteRange(1, 1))
			require.NoError(t, s.Close())
			asLowtide.requireHolds(t, path, 2, 5)
		})
	}
}

// setImmutable does what chattr +i and -i do.
func setImmutable(name string, immutable bool) error {
	const flag = 0x10 // FS_IMMUTABLE_FL
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	flags, err := unix.IoctlGetUint32(int(file.Fd()), unix.FS_IOC_GETFLAGS)
	if flags &^= flag; immutable {
		flags |= flag
	}
	if err == nil {
		err = unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, int(flags))
	}
	return errors.Join(err, file.Close())
}

func TestAFileThatCannotBeRemovedStopsNothingElse(t *testing.T) {
	for _, suffix := range []string{".seg", ".idx"} {
		t.Run(suffix, func(t *testing.T) {
			path := filepath.Join(mounts.New(t, mounts.Ext4, 0).Dir, "raft.db")
			asLowtide.fill(t, path, 1, 8*perSegment)
			stuck := strings.TrimSuffix(segments(t, path)[1], ".seg") + suffix
			require.NoError(t, setImmutable(stuck, true))

			s := open(t, path, options())
			require.NoError(t, s.DeleteRange(1, 8*perSegment-1))
			if err := s.Purge(t.Context()); suffix == ".seg" {
				require.ErrorContains(t, err, stuck)
				require.Contains(t, s.Stats().PassFailure, stuck)
			} else {
				require.NoError(t, err, "an index holds no entries, and is only logged")
			}
			require.LessOrEqual(t, len(segments(t, path)), 3)
			appendRange(t, s, 8*perSegment+1, 10*perSegment)
			require.NoError(t, s.Close())

			s = open(t, path, options())
			appendRange(t, s, 10*perSegment+1, 12*perSegment)
			requireRange(t, s, 8*perSegment, 12*perSegment)
			require.NoError(t, setImmutable(stuck, false))
			compact(t, s, 12*perSegment-1)
			require.Empty(t, s.Stats().PassFailure)
		})
	}
}
