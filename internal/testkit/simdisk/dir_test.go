package simdisk

import (
	"errors"
	"io/fs"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/vfs"
)

// withOpenDir runs test on the simulated disk and on the real one, which must
// agree. The directory at path is open and has a file named "file".
func withOpenDir(t *testing.T, test func(t *testing.T, fsys vfs.FS, dir vfs.Dir, path string)) {
	run := func(t *testing.T, fsys vfs.FS, parent string) {
		path := filepath.Join(parent, "store")
		require.NoError(t, fsys.Mkdir(path))
		dir, err := vfs.OpenDir(fsys, path)
		require.NoError(t, err)
		defer dir.Close()
		require.NoError(t, vfs.CreateEmpty(dir, filepath.Join(path, "file")))
		require.NoError(t, dir.InPlace())
		test(t, fsys, dir, path)
	}
	t.Run("simulated", func(t *testing.T) { run(t, New(), "/") })
	t.Run("real", func(t *testing.T) {
		if runtime.GOOS == "windows" {
			t.Skip("Windows neither renames nor removes what is open")
		}
		run(t, vfs.OS{}, t.TempDir())
	})
}

func TestAnOpenDirectoryIsFollowedThroughARename(t *testing.T) {
	withOpenDir(t, func(t *testing.T, fsys vfs.FS, dir vfs.Dir, path string) {
		in := func(name string) string { return filepath.Join(path, name) }
		require.NoError(t, fsys.Rename(path, path+"-old"))
		require.NoError(t, fsys.Mkdir(path))
		require.NoError(t, vfs.CreateEmpty(fsys, in("file")))
		require.ErrorIs(t, dir.InPlace(), vfs.ErrGone)

		file, err := dir.Open(in("new"), vfs.Create)
		require.NoError(t, err)
		require.NoError(t, errors.Join(file.Allocate(1), file.Sync("commit"), file.Close()))
		require.NoError(t, dir.Rename(in("new"), in("renamed")))
		require.NoError(t, dir.Remove(in("file")))
		require.NoError(t, dir.SyncDir(path, "open"))
		mapping, err := dir.Map(in("renamed"))
		require.NoError(t, err)
		require.NoError(t, mapping.Close())

		for _, c := range []struct {
			through vfs.FS
			name    string
			want    vfs.Info
		}{
			{fsys, path, vfs.Info{Name: "file"}},
			{dir, path, vfs.Info{Name: "renamed", Size: 1}},
			{dir, path + "-old", vfs.Info{Name: "renamed", Size: 1}},
		} {
			infos, err := c.through.List(c.name)
			require.NoError(t, err)
			require.Equal(t, []vfs.Info{c.want}, infos)
		}
		require.NoError(t, dir.Close())
		require.ErrorIs(t, dir.Remove(in("file")), fs.ErrClosed)
	})
}

func TestAFileThatLostItsNameIsNotFlushed(t *testing.T) {
	withOpenDir(t, func(t *testing.T, fsys vfs.FS, dir vfs.Dir, path string) {
		name := filepath.Join(path, "file")
		file, err := dir.Open(name, vfs.Write)
		require.NoError(t, err)
		defer file.Close()
		require.NoError(t, file.Sync("commit"))

		require.NoError(t, fsys.Remove(name))
		require.ErrorIs(t, file.Sync("commit"), vfs.ErrGone)
		require.NoError(t, vfs.CreateEmpty(fsys, name))
		require.ErrorIs(t, file.Sync("commit"), vfs.ErrGone, "another has its name")

		require.NoError(t, errors.Join(fsys.Remove(name), fsys.Remove(path), fsys.Mkdir(path)))
		require.ErrorIs(t, vfs.CreateEmpty(dir, name), fs.ErrNotExist)
	})
}

func TestOpeningADirectoryBypassesNoWrapper(t *testing.T) {
	for _, wrapper := range []vfs.FS{noMkdirOnDisk{New()}, noMkdirOnOS{}} {
		dir, err := vfs.OpenDir(wrapper, ".")
		require.NoError(t, err)
		require.ErrorIs(t, dir.Mkdir("."), ErrIO)
	}
}

type noMkdirOnDisk struct{ *Disk }

func (noMkdirOnDisk) Mkdir(string) error { return ErrIO }

type noMkdirOnOS struct{ vfs.OS }

func (noMkdirOnOS) Mkdir(string) error { return ErrIO }

func TestADiskMayLackCalls(t *testing.T) {
	disk := New()
	disk.SetLacking(SyncDir, Free, Exchange)
	dir, err := vfs.OpenDir(disk, "/")
	require.NoError(t, err)
	require.NoError(t, errors.Join(dir.Mkdir("/a"), dir.Mkdir("/b")))
	require.Zero(t, disk.Unflushed())

	require.True(t, dir.FlushesNames())
	require.NoError(t, dir.SyncDir("/", "open"))
	require.False(t, dir.FlushesNames())
	_, err = dir.Free("/")
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorIs(t, dir.Exchange("/a", "/b"), errors.ErrUnsupported)
}
