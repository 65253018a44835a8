package simdisk_test

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

const sector = simdisk.SectorSize

// sectors returns one sector for each letter, filled with it.
func sectors(letters string) (data []byte) {
	for _, letter := range []byte(letters) {
		data = append(data, bytes.Repeat([]byte{letter}, sector)...)
	}
	return data
}

// show prints each file with one letter for each sector.
func show(t *testing.T, d *simdisk.Disk) string {
	t.Helper()
	var files []string
	for _, name := range d.Files(".") {
		data, err := d.ReadFile(name)
		require.NoError(t, err)
		line := filepath.ToSlash(name) + "="
		for s := range slices.Chunk(data, sector) {
			line += strings.ReplaceAll(string(s[:1]), "\x00", "0")
		}
		files = append(files, line)
	}
	return strings.Join(files, " ")
}

// outcomes returns every state that a power cut can leave, and checks that the
// seeded cut reaches the same ones.
func outcomes(t *testing.T, d *simdisk.Disk) []string {
	t.Helper()
	all, seeded := map[string]bool{}, map[string]bool{}
	for subset := range 1 << d.Unflushed() {
		all[show(t, d.PowerCutKeeping(func(i int) bool { return subset>>i&1 == 1 }))] = true
	}
	for seed := range uint64(300) {
		state := show(t, d.PowerCut(seed))
		require.Equal(t, state, show(t, d.PowerCut(seed)))
		seeded[state] = true
	}
	require.Equal(t, all, seeded)
	return slices.Sorted(maps.Keys(all))
}

func open(t *testing.T, letters string, mode vfs.Mode) (*simdisk.Disk, vfs.File) {
	t.Helper()
	d := simdisk.New()
	require.NoError(t, d.WriteFile("f", sectors(letters)))
	f, err := d.Open("f", mode)
	require.NoError(t, err)
	return d, f
}

func write(t *testing.T, f vfs.File, letters string, at int64) {
	t.Helper()
	_, err := f.WriteAt(sectors(letters), at*sector)
	require.NoError(t, err)
}

func failOnce(d *simdisk.Disk, fault simdisk.Fault) {
	d.SetHook(func(simdisk.Op) simdisk.Fault {
		d.SetHook(nil)
		return fault
	})
}

func TestPowerCutKeepsAnyVersionOfAnySector(t *testing.T) {
	for _, mode := range []vfs.Mode{vfs.Write, vfs.Write | vfs.Mapped} {
		d, f := open(t, "aa", mode)
		write(t, f, "bb", 0)
		write(t, f, "\x00", 1)
		require.Equal(t, []string{"f=a0", "f=aa", "f=ab", "f=b0", "f=ba", "f=bb"}, outcomes(t, d))
		require.NoError(t, f.Sync("commit"))
		require.Equal(t, []string{"f=b0"}, outcomes(t, d))
	}
}

func TestPowerCutSeparatesSizeFromBytes(t *testing.T) {
	d, f := open(t, "a", vfs.Write)
	write(t, f, "b", 1)
	require.NoError(t, f.Allocate(3*sector))
	require.Equal(t, []string{"f=a", "f=a0", "f=a00", "f=ab", "f=ab0"}, outcomes(t, d))

	short := d.PowerCutKeeping(func(i int) bool { return i == 0 })
	require.NoError(t, short.Truncate("f", 2*sector))
	require.Equal(t, "f=a0", show(t, short), "bytes past a lost length stay lost")
}

func TestPowerCutKeepsAnyChangeToNames(t *testing.T) {
	for name, test := range map[string]struct {
		change func(d *simdisk.Disk) error
		want   []string
	}{
		"rename":   {func(d *simdisk.Disk) error { return d.Rename("a", "b") }, []string{"a=a b=b", "b=a"}},
		"exchange": {func(d *simdisk.Disk) error { return d.Exchange("a", "b") }, []string{"a=a b=b", "a=b b=a"}},
		"independent removals": {func(d *simdisk.Disk) error {
			require.NoError(t, d.Remove("a"))
			return d.Remove("b")
		}, []string{"", "a=a", "a=a b=b", "b=b"}},
		"dependent renames": {func(d *simdisk.Disk) error {
			require.NoError(t, d.Rename("a", "c"))
			return d.Rename("b", "a")
		}, []string{"a=a b=b", "a=b c=a", "b=b c=a"}},
		"a flushed file in an unflushed directory": {func(d *simdisk.Disk) error {
			require.NoError(t, d.Mkdir("d"))
			_, err := d.Open(filepath.Join("d", "c"), vfs.Create)
			require.NoError(t, err)
			return d.SyncDir("d", "open")
		}, []string{"a=a b=b", "a=a b=b d/c="}},
	} {
		t.Run(name, func(t *testing.T) {
			d := simdisk.New()
			require.NoError(t, d.WriteFile("a", sectors("a")))
			require.NoError(t, d.WriteFile("b", sectors("b")))
			require.NoError(t, test.change(d))
			require.Equal(t, test.want, outcomes(t, d))
			require.Equal(t, test.want, outcomes(t, d.Crash()), "a crash flushes nothing")
			require.NoError(t, d.SyncDir(".", "open"))
			require.Equal(t, []string{show(t, d)}, outcomes(t, d))
		})
	}
}

func TestFailedFlushStrandsBytesInTheCache(t *testing.T) {
	d, f := open(t, "aaa", vfs.Write)
	m, err := d.Map("f")
	require.NoError(t, err)
	write(t, f, "bbb", 0)
	failOnce(d, simdisk.Fault{Err: simdisk.ErrIO, Partial: 1})
	require.ErrorIs(t, f.Sync("commit"), simdisk.ErrIO)
	require.NoError(t, f.Sync("commit"))
	require.Equal(t, "f=bbb", show(t, d.Crash()))
	require.Equal(t, []string{"f=baa"}, outcomes(t, d))

	write(t, f, "b", 2)
	require.Equal(t, sectors("bbb"), m.Bytes())
	d.Evict()
	require.Equal(t, sectors("bab"), m.Bytes())
	require.NoError(t, f.Sync("commit"))
	require.Equal(t, []string{"f=bab"}, outcomes(t, d))
}

func TestShortWrite(t *testing.T) {
	for mode, want := range map[vfs.Mode]error{vfs.Write: vfs.ErrNoSpace, vfs.Write | vfs.Mapped: vfs.ErrFault} {
		d, f := open(t, "aa", mode)
		failOnce(d, simdisk.Fault{Err: simdisk.ErrFull, Partial: sector})
		_, err := f.WriteAt(sectors("bb"), 0)
		require.ErrorIs(t, err, want)
		require.Equal(t, "f=ba", show(t, d))
	}
}

func TestCrashEndsOneProcess(t *testing.T) {
	d, f := open(t, "a", vfs.Write)
	_, err := d.Lock(".", false)
	require.NoError(t, err)
	write(t, f, "b", 0)
	failOnce(d, simdisk.Fault{Crash: true})
	require.ErrorIs(t, f.Sync("commit"), simdisk.ErrCrashed)
	require.ErrorIs(t, d.Remove("f"), simdisk.ErrCrashed)
	require.True(t, d.Crashed())

	next := d.Crash()
	require.Zero(t, next.Handles())
	_, err = next.Lock(".", false)
	require.NoError(t, err)
	require.Equal(t, []string{"f=a", "f=b"}, outcomes(t, next))
}

func TestCopiesAreIndependent(t *testing.T) {
	d, f := open(t, "aa", vfs.Write)
	write(t, f, "b", 0)
	twin := d.Crash()
	g, err := twin.Open("f", vfs.Write)
	require.NoError(t, err)
	write(t, f, "c", 1)
	write(t, g, "d", 1)
	require.NoError(t, f.Sync("commit"))
	require.Equal(t, []string{"f=bc"}, outcomes(t, d))
	require.Equal(t, []string{"f=aa", "f=ad", "f=ba", "f=bd"}, outcomes(t, twin))
}

func TestSkipFlushSeesOnlyItsPurpose(t *testing.T) {
	d, f := open(t, "a", vfs.Write)
	var seen []simdisk.Op
	d.SetHook(func(op simdisk.Op) simdisk.Fault {
		seen = append(seen, op)
		return simdisk.Fault{}
	})
	d.SkipFlush("commit")
	write(t, f, "b", 0)
	require.NoError(t, f.Sync("commit"))
	require.Equal(t, 1, d.Unflushed())
	require.NoError(t, f.Sync("fill"))
	require.Zero(t, d.Unflushed())
	require.Equal(t, []simdisk.Op{
		{Kind: simdisk.Write, Name: "f", Length: sector},
		{Kind: simdisk.Sync, Name: "f", Why: "commit"},
		{Kind: simdisk.Sync, Name: "f", Why: "fill"},
	}, seen)
}

func TestFullDisk(t *testing.T) {
	const block = simdisk.BlockSize
	d, f := open(t, "a", vfs.Write)
	d.SetCapacity(2 * block)
	n, err := f.WriteAt(make([]byte, 3*block), 0)
	require.ErrorIs(t, err, vfs.ErrNoSpace)
	require.Equal(t, 2*block, n)
	require.ErrorIs(t, f.Allocate(3*block), vfs.ErrNoSpace)
	write(t, f, "overwrite", 0)

	require.NoError(t, d.Remove("f"))
	require.EqualValues(t, 2*block, d.Used(), "the file is still open")
	require.NoError(t, f.Close())
	free, err := d.Free(".")
	require.NoError(t, err)
	require.EqualValues(t, 2*block, free)
}

func TestStrictDiskKeepsFilesInUse(t *testing.T) {
	d, f := open(t, "a", vfs.Read)
	d.SetStrict(true)
	require.NoError(t, d.WriteFile("g", nil))
	m, err := d.Map("f")
	require.NoError(t, err)
	for _, user := range []io.Closer{f, m} {
		require.ErrorIs(t, d.Remove("f"), simdisk.ErrInUse)
		require.ErrorIs(t, d.Rename("f", "h"), simdisk.ErrInUse)
		require.ErrorIs(t, d.Rename("g", "f"), simdisk.ErrInUse)
		require.NoError(t, user.Close())
	}
	require.NoError(t, d.Remove("f"))
}

func TestDamageIsDurable(t *testing.T) {
	d, f := open(t, "aaaa", vfs.Write)
	write(t, f, "b", 0)
	require.NoError(t, d.Damage("f", 0, sectors("c")))
	require.NoError(t, d.Damage("f", sector, []byte{^byte('d')}))
	require.NoError(t, d.Flip("f", sector))
	require.NoError(t, d.Truncate("f", 3*sector))
	require.ErrorIs(t, d.Flip("f", 3*sector), fs.ErrInvalid)
	require.Equal(t, []string{"f=cda"}, outcomes(t, d))
	require.NoError(t, d.Delete("f"))
	require.Equal(t, []string{""}, outcomes(t, d))
}

// Only a timer separates the damage from the read, which the race detector must accept.
func TestDamageReachesAReaderThatTakesNoLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, _ := open(t, "a", vfs.Write)
		m, err := d.Map("f")
		require.NoError(t, err)
		seen := make(chan byte)
		time.AfterFunc(time.Second, func() { seen <- m.Bytes()[7] })
		require.NoError(t, d.Flip("f", 7))
		require.Equal(t, ^byte('a'), <-seen)
	})
}

// The same calls get the same answers from the real file system.
func TestAgreesWithTheOS(t *testing.T) {
	d := simdisk.New()
	dir := t.TempDir()
	require.NoError(t, d.MkdirAll(dir))
	for _, fsys := range []vfs.FS{vfs.OS{}, d} {
		sub := filepath.Join(dir, "sub")
		a, b := filepath.Join(sub, "a"), filepath.Join(sub, "b")
		_, err := fsys.Open(a, vfs.Create)
		require.ErrorIs(t, err, fs.ErrNotExist)
		require.NoError(t, fsys.Mkdir(sub))
		require.ErrorIs(t, fsys.Mkdir(sub), fs.ErrExist)
		f, err := fsys.Open(a, vfs.Create)
		require.NoError(t, err)
		_, err = fsys.Open(a, vfs.Create)
		require.ErrorIs(t, err, fs.ErrExist)
		write(t, f, "a", 1)
		got := make([]byte, 3*sector)
		n, err := f.ReadAt(got, 0)
		require.Equal(t, io.EOF, err)
		require.Equal(t, sectors("\x00a"), got[:n])
		require.NoError(t, f.Close())
		require.ErrorIs(t, f.Close(), fs.ErrClosed)
		require.NoError(t, fsys.Rename(a, b))
		require.Error(t, fsys.Remove(sub))
		infos, err := fsys.List(sub)
		require.NoError(t, err)
		require.Equal(t, []vfs.Info{{Name: "b", Size: 2 * sector}}, infos)

		shared, err := fsys.Lock(sub, true)
		require.NoError(t, err)
		_, err = fsys.Lock(sub, false)
		require.ErrorIs(t, err, vfs.ErrLocked)
		require.NoError(t, shared.Close())
		sole, err := fsys.Lock(sub, false)
		require.NoError(t, err)
		_, err = fsys.Lock(sub, true)
		require.ErrorIs(t, err, vfs.ErrLocked)
		require.NoError(t, sole.Close())
	}
}

func TestConcurrentUse(t *testing.T) {
	d := simdisk.New()
	var group sync.WaitGroup
	for i := range 4 {
		f, err := d.Open(fmt.Sprint(i), vfs.Create)
		require.NoError(t, err)
		group.Go(func() {
			for at := range int64(3) {
				_, err := f.WriteAt(sectors("x"), at*sector)
				assert.NoError(t, err)
				assert.NoError(t, f.Sync("commit"))
				assert.NoError(t, d.SyncDir(".", "open"))
				assert.Contains(t, d.PowerCut(0).Files("."), fmt.Sprint(i))
			}
		})
	}
	group.Wait()
	require.Equal(t, []string{"0=xxx 1=xxx 2=xxx 3=xxx"}, outcomes(t, d))
}
