package vfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const testSize = 64 << 10

// inBothModes runs test with a new file of testSize bytes in each write mode.
func inBothModes(t *testing.T, test func(t *testing.T, f *osFile, name string)) {
	for modeName, mode := range map[string]Mode{"syscall": Create, "mmap": Create | Mapped} {
		t.Run(modeName, func(t *testing.T) {
			name := filepath.Join(t.TempDir(), "file")
			f, err := OS{}.Open(name, mode)
			require.NoError(t, err)
			defer func() { require.NoError(t, f.Close()) }()
			require.NoError(t, f.Allocate(testSize))
			test(t, f.(*osFile), name)
		})
	}
}

func write(t *testing.T, f File, text string, offset int64) {
	n, err := f.WriteAt([]byte(text), offset)
	require.NoError(t, err)
	require.Equal(t, len(text), n)
}

func contents(t *testing.T, name string) string {
	b, err := os.ReadFile(name)
	require.NoError(t, err)
	return string(b)
}

func TestAWriteShowsInReadsAndInEarlierMappings(t *testing.T) {
	inBothModes(t, func(t *testing.T, f *osFile, name string) {
		m, err := OS{}.Map(name)
		require.NoError(t, err)
		defer m.Close()
		write(t, f, "across a page", 4090)
		require.Equal(t, f.mapWrites, f.view.Load() != nil, "the mode decides how it is written")
		require.NoError(t, f.Sync("commit"))

		want, got := make([]byte, testSize), make([]byte, testSize+1)
		copy(want[4090:], "across a page")
		n, err := f.ReadAt(got, 0)
		require.ErrorIs(t, err, io.EOF)
		require.Equal(t, want, got[:n])
		require.Equal(t, want, m.Bytes())
	})
}

func TestAFileGrowsAndNeverShrinks(t *testing.T) {
	inBothModes(t, func(t *testing.T, f *osFile, name string) {
		write(t, f, "first", 0)
		write(t, f, "past the end", testSize-4)
		require.NoError(t, f.Allocate(2*testSize))
		write(t, f, "last", 2*testSize-4)
		require.NoError(t, f.Allocate(testSize))

		want := make([]byte, 2*testSize)
		copy(want, "first")
		copy(want[testSize-4:], "past the end")
		copy(want[2*testSize-4:], "last")
		require.Equal(t, string(want), contents(t, name))
		size, err := f.Size()
		require.NoError(t, err)
		require.EqualValues(t, len(want), size)
	})
}

func TestWarmingKeepsAMappingOnlyWhereItIsOfUse(t *testing.T) {
	inBothModes(t, func(t *testing.T, f *osFile, name string) {
		require.NoError(t, f.Warm(false))
		require.Equal(t, f.mapWrites, f.view.Load() != nil)
		if err := f.Warm(true); err != nil {
			require.ErrorContains(t, err, "mlock") // the limit may be zero
		}
		require.NotNil(t, f.view.Load())
		write(t, f, "usable", 0)
		require.Equal(t, "usable", contents(t, name)[:6])
	})
}

func TestSyncRunsBesideWrites(t *testing.T) {
	inBothModes(t, func(t *testing.T, f *osFile, name string) {
		var flusher sync.WaitGroup
		flusher.Go(func() { assert.NoError(t, errors.Join(f.Sync("commit"), f.Sync("commit"))) })
		for offset := range int64(1000) {
			write(t, f, "x", offset)
		}
		flusher.Wait()
		require.Equal(t, 1000, bytes.Count([]byte(contents(t, name)), []byte("x")))
	})
}

func TestZeroCoversExactlyItsRange(t *testing.T) {
	inBothModes(t, func(t *testing.T, f *osFile, name string) {
		const length = len(zeros) + 10
		write(t, f, string(bytes.Repeat([]byte("x"), length+2)), 0)
		require.NoError(t, Zero(f, 1, int64(length+1)))
		require.True(t, "x"+string(make([]byte, length))+"x" == contents(t, name))
	})
}

func TestOpenKeepsToItsMode(t *testing.T) {
	name := filepath.Join(t.TempDir(), "file")
	for _, mode := range []Mode{Read, Write, Write | Mapped} {
		_, err := OS{}.Open(name, mode)
		require.ErrorIs(t, err, fs.ErrNotExist)
		require.ErrorContains(t, err, name)
	}
	require.NoError(t, os.WriteFile(name, []byte("old"), 0o600))
	_, err := OS{}.Open(name, Create)
	require.ErrorIs(t, err, fs.ErrExist)

	f, err := OS{}.Open(name, Read)
	require.NoError(t, err)
	defer f.Close()
	_, err = f.WriteAt([]byte("new"), 0)
	require.Error(t, err)
	require.Equal(t, "old", contents(t, name))
}

func TestAnEmptyFileMapsToNothing(t *testing.T) {
	name := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(name, nil, 0o600))
	m, err := OS{}.Map(name)
	require.NoError(t, err)
	require.Empty(t, m.Bytes())
	require.NoError(t, m.Close())
}

func TestNames(t *testing.T) {
	fsys, dir := OS{}, t.TempDir()
	a, b, c := filepath.Join(dir, "a"), filepath.Join(dir, "b"), filepath.Join(dir, "c")
	require.NoError(t, os.WriteFile(a, []byte("new"), 0o600))
	require.NoError(t, os.WriteFile(b, []byte("older"), 0o600))
	require.NoError(t, fsys.Rename(a, b))
	require.NoError(t, fsys.Mkdir(c))
	require.ErrorIs(t, fsys.Mkdir(c), fs.ErrExist)
	require.ErrorIs(t, fsys.Remove(a), fs.ErrNotExist)
	require.NoError(t, Discard(fsys, a))
	require.NoError(t, fsys.SyncDir(dir, "open"))

	infos, err := fsys.List(dir)
	require.NoError(t, err)
	require.Equal(t, []Info{{Name: "b", Size: 3}, {Name: "c", Size: infos[1].Size, Dir: true}}, infos)
	free, err := fsys.Free(dir)
	require.NoError(t, err)
	require.Positive(t, free)

	err = fsys.Exchange(b, c)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip("this file system cannot exchange names")
	}
	require.NoError(t, err)
	require.Equal(t, "new", contents(t, c))
	require.DirExists(t, b)
}

func TestOnlySharedLocksGoTogether(t *testing.T) {
	dir := t.TempDir()
	for _, firstShared := range []bool{false, true} {
		first, err := OS{}.Lock(dir, firstShared)
		require.NoError(t, err)
		// Each refusal also shows that the one before left the lock in place.
		for _, secondShared := range []bool{false, true, false} {
			second, err := OS{}.Lock(dir, secondShared)
			if firstShared && secondShared {
				require.NoError(t, err)
				require.NoError(t, second.Close())
			} else {
				require.ErrorIs(t, err, ErrLocked)
			}
		}
		require.NoError(t, first.Close())
	}
}

func TestGuardLetsABugThrough(t *testing.T) {
	require.PanicsWithValue(t, "bug", func() { _ = Guard(func() { panic("bug") }) })
	require.Panics(t, func() { _ = Guard(func() { runtime.KeepAlive(zeros[:0][len(t.Name())]) }) })
}

func TestAnEagerWriteIsWholeAtAnyOffset(t *testing.T) {
	name := filepath.Join(t.TempDir(), "file")
	f, err := OS{}.Open(name, Create|Eager)
	require.NoError(t, err)
	defer f.Close()
	data := make([]byte, 1<<20+7)
	for i := range data {
		data[i] = byte(i % 251)
	}
	for _, offset := range []int{0, 1, 256<<10 - 1} {
		n, err := f.WriteAt(data, int64(offset))
		require.NoError(t, err)
		require.Len(t, data, n)
		got, err := os.ReadFile(name)
		require.NoError(t, err)
		require.True(t, bytes.Equal(data, got[offset:]), "at %d", offset)
	}
}
