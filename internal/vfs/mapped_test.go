package vfs_test

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/testkit/emulator"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

const fileSize = 100

func content(n int) []byte { return fmt.Appendf(nil, "%0*d", fileSize, n) }

// setUp returns count files in a cache that has room for the bytes of room.
func setUp(t *testing.T, count int, room int64) (*simdisk.Disk, *vfs.MapCache, []*vfs.MappedFile) {
	disk := simdisk.New()
	cache := vfs.NewMapCache(disk, room*fileSize)
	files := make([]*vfs.MappedFile, count)
	for n := range files {
		name := fmt.Sprint("/", n)
		require.NoError(t, disk.WriteFile(name, content(n)))
		files[n] = cache.File(name, fileSize)
	}
	t.Cleanup(func() {
		for _, f := range files {
			require.NoError(t, f.Close())
		}
		require.Zero(t, cache.Bytes())
		require.Zero(t, disk.Handles())
	})
	return disk, cache, files
}

func requireContent(t *testing.T, files []*vfs.MappedFile, n int) {
	got, err := files[n].Clone(10, fileSize-10)
	require.NoError(t, err)
	require.Equal(t, content(n)[10:], got)
}

func TestMappingsAreBoundedInBytesAndInNumber(t *testing.T) {
	for _, c := range []struct{ room, want int }{{0, 0}, {3, 3}, {1000, vfs.MaxMappedFiles}} {
		disk, cache, files := setUp(t, vfs.MaxMappedFiles+10, int64(c.room))
		require.Zero(t, disk.Handles(), "nothing is mapped before it is read")
		for i := range 2 * len(files) {
			requireContent(t, files, i%len(files))
			require.Equal(t, min(i+1, c.want), disk.Handles())
			require.EqualValues(t, disk.Handles()*fileSize, cache.Bytes())
		}
	}
}

func TestAFileReadLatelyOutstaysOneThatWasNot(t *testing.T) {
	_, _, files := setUp(t, 5, 3)
	for _, n := range []int{0, 1, 2, 3, 1, 4} {
		requireContent(t, files, n)
	}
	require.True(t, files[1].IsMapped())
	require.False(t, files[2].IsMapped())
}

func TestAFileBeingReadIsNeverUnmapped(t *testing.T) {
	_, _, files := setUp(t, 2, 1)
	require.NoError(t, files[0].View(0, fileSize, func([]byte) {
		requireContent(t, files, 1)
		require.True(t, files[0].IsMapped())
		require.False(t, files[1].IsMapped())
	}))
}

func TestAFileThatWillNotMapIsCopied(t *testing.T) {
	disk, cache, files := setUp(t, 1, 1)
	disk.SetHook(func(op simdisk.Op) (fault simdisk.Fault) {
		if op.Kind == simdisk.Map {
			fault.Err = simdisk.ErrIO
		}
		return fault
	})
	requireContent(t, files, 0)
	require.Zero(t, cache.Bytes())
}

func TestErrorsAreTheSameMappedOrNot(t *testing.T) {
	for room := range int64(2) {
		disk, _, files := setUp(t, 4, room)
		require.NoError(t, disk.Truncate("/1", 10))
		require.NoError(t, disk.Delete("/2"))
		require.NoError(t, files[3].Close())
		require.ErrorIs(t, files[0].Read(make([]byte, fileSize), 1), io.ErrUnexpectedEOF)
		require.ErrorIs(t, files[1].Read(make([]byte, 10), 5), io.ErrUnexpectedEOF)
		require.ErrorIs(t, files[1].Read(make([]byte, 10), 50), io.ErrUnexpectedEOF)
		require.ErrorIs(t, files[2].Read(make([]byte, 1), 0), fs.ErrNotExist)
		require.ErrorIs(t, files[3].Read(make([]byte, 1), 0), vfs.ErrRetired)
	}
}

// Real mappings, where touching one that is gone is a fault.
func TestEvictionAndCloseWaitForReaders(t *testing.T) {
	cache, dir := vfs.NewMapCache(vfs.OS{}, 2*fileSize), t.TempDir()
	files := make([]*vfs.MappedFile, 5)
	for n := range files {
		name := filepath.Join(dir, fmt.Sprint(n))
		require.NoError(t, os.WriteFile(name, content(n), 0o600))
		files[n] = cache.File(name, fileSize)
	}
	var readers sync.WaitGroup
	for reader := range 4 {
		readers.Go(func() {
			for i := range 500 {
				n := (reader + i) % len(files)
				if i == 400+reader {
					assert.NoError(t, files[n].Close())
				}
				err := files[n].View(0, fileSize, func(b []byte) {
					runtime.Gosched()
					assert.Equal(t, string(content(n)), string(b))
				})
				if err != nil && !assert.ErrorIs(t, err, vfs.ErrRetired) {
					return
				}
				assert.LessOrEqual(t, cache.Bytes(), int64(2*fileSize))
			}
		})
	}
	readers.Wait()
	for _, f := range files {
		require.NoError(t, f.Close())
	}
	require.Zero(t, cache.Bytes())
}

func TestAFaultInAMappingIsAnError(t *testing.T) {
	emulator.SkipFaults(t)
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not let a mapped file be cut short")
	}
	name := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(name, content(0), 0o600))
	f := vfs.NewMapCache(vfs.OS{}, fileSize).File(name, fileSize)
	requireContent(t, []*vfs.MappedFile{f}, 0)
	require.NoError(t, os.Truncate(name, 0))
	require.ErrorIs(t, f.Read(make([]byte, fileSize), 0), vfs.ErrFault)
	_, err := f.Clone(0, fileSize)
	require.ErrorIs(t, err, vfs.ErrFault)
	require.NoError(t, f.Close())
}
