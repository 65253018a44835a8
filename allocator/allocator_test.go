package allocator

import (
	"bytes"
	"io/fs"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

const limit = 8 * MinSize

var defaultLimits = Limits{Size: limit, Spares: 2}

// fixture is an allocator whose clock and background work the test drives.
type fixture struct {
	*Allocator
	t    *testing.T
	disk *simdisk.Disk
	now  time.Time
	log  bytes.Buffer
}

// newFixture adopts the given files, which it fills with ones.
func newFixture(t *testing.T, limits Limits, unused ...File) *fixture {
	f := &fixture{t: t, disk: simdisk.New(), now: time.Unix(1, 0)}
	f.disk.SetStrict(true)
	var last format.FileNumber
	for _, file := range unused {
		require.NoError(t, f.disk.WriteFile("/"+file.Number.SegmentName(), bytes.Repeat([]byte{1}, int(file.Size))))
		last = max(last, file.Number)
	}
	f.Allocator = New(Config{
		FS: f.disk, Dir: "/", Mode: vfs.Write,
		Logger: hclog.New(&hclog.LoggerOptions{Output: &f.log}), Now: func() time.Time { return f.now },
	}, limits, unused, last)
	t.Cleanup(func() {
		require.NoError(t, f.Close())
		require.Zero(t, f.disk.Handles())
	})
	return f
}

// take returns a file that it has checked and closed.
func (f *fixture) take(need int64) File {
	file, err := f.Take(need, Log{Bytes: 1 << 40})
	require.NoError(f.t, err)
	require.GreaterOrEqual(f.t, file.Size, need)
	size, err := file.Handle.Size()
	require.NoError(f.t, err)
	require.Equal(f.t, file.Size, size)
	require.Contains(f.t, f.afterPowerCut().Files("/"), f.path(file.Number), "its name is durable")
	require.NoError(f.t, file.close())
	return file
}

func (f *fixture) afterPowerCut() *simdisk.Disk {
	return f.disk.PowerCutKeeping(func(int) bool { return false })
}

func (f *fixture) trim(all bool) int64 {
	freed, err := f.Trim(all, func(int64) bool { return true })
	require.NoError(f.t, err)
	return freed
}

// fail makes every operation of the given kinds fail, and no other.
func (f *fixture) fail(kinds ...simdisk.Kind) {
	f.disk.SetHook(func(op simdisk.Op) (fault simdisk.Fault) {
		if slices.Contains(kinds, op.Kind) {
			fault.Err = simdisk.ErrIO
		}
		return fault
	})
}

// watch records the operations from now on.
func (f *fixture) watch() *[]simdisk.Op {
	var ops []simdisk.Op
	f.disk.SetHook(func(op simdisk.Op) simdisk.Fault { ops = append(ops, op); return simdisk.Fault{} })
	return &ops
}

func spares(count int, size int64) (files []File) {
	for i := range count {
		files = append(files, File{Number: format.FileNumber(3 + i), Size: size})
	}
	return files
}

func TestSizesFollowThePaceOfWriting(t *testing.T) {
	f := newFixture(t, defaultLimits)
	for i, step := range []struct {
		after time.Duration
		want  int64 // times MinSize
	}{
		{0, 1}, {time.Second, 2}, {time.Second, 4}, {slow / 2, 4}, {time.Second, 8}, {time.Second, 8},
		{time.Hour, 4}, {time.Hour, 2}, {time.Hour, 1}, {time.Hour, 1},
	} {
		f.now = f.now.Add(step.after)
		require.Equal(t, step.want*MinSize, f.take(1).Size, "step %d", i)
	}
}

func TestOnlyALargeWriteGetsAFileAboveTheLimit(t *testing.T) {
	f := newFixture(t, Limits{Size: limit + 1, Spares: 2})
	f.take(1)
	large := f.take(3*limit + 1)
	require.EqualValues(t, 3*limit+format.BlockSize, large.Size)
	f.Release(large.Number, large.Size)
	require.EqualValues(t, limit, f.take(1).Size)
	require.Equal(t, large.Size, f.trim(false))
}

func TestNothingIsMadeUntilItIsWanted(t *testing.T) {
	f := newFixture(t, defaultLimits)
	f.Work()
	f.SetLimits(Limits{Size: limit})
	f.Want()
	f.Work()
	require.Empty(t, f.disk.Files("/"))
}

func TestASpareIsWrittenAndWarmSoThatTakingItIsFree(t *testing.T) {
	const size = 2*fillStep + MinSize
	f := newFixture(t, Limits{Size: size, Spares: 1})
	f.Resize(size)
	ops := f.watch()
	for range 2 {
		f.Want()
		f.Work()
	}
	var written int64
	for _, op := range *ops {
		if op.Kind == simdisk.Write {
			require.Equal(t, written, op.Offset)
			require.LessOrEqual(t, op.Length, int64(fillStep))
			written += op.Length
		}
	}
	require.EqualValues(t, size, written)
	require.Equal(t, simdisk.Warm, (*ops)[len(*ops)-1].Kind)
	require.Zero(t, f.disk.Unflushed())
	require.Equal(t, Stats{SpareBytes: size}, f.Stats())

	ops = f.watch()
	file, err := f.Take(1, Log{})
	require.NoError(t, err)
	require.Empty(t, *ops)
	require.False(t, file.Residue)
	require.Zero(t, f.Stats())
	require.NoError(t, file.close())
}

func TestTakeNeverWaitsForASpare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, filling := simdisk.New(), make(chan struct{})
		disk.SetHook(func(op simdisk.Op) simdisk.Fault {
			if op.Kind == simdisk.Write {
				<-filling
			}
			return simdisk.Fault{}
		})
		a := New(Config{FS: disk, Dir: "/", Mode: vfs.Write, Logger: hclog.NewNullLogger(), Now: time.Now}, defaultLimits, nil, 0)
		a.Start()
		a.Want()
		synctest.Wait()
		file, err := a.Take(1, Log{})
		require.NoError(t, err)
		require.NoError(t, file.close())

		close(filling)
		synctest.Wait()
		require.Equal(t, Stats{SpareBytes: MinSize, Missed: 1}, a.Stats())
		require.NoError(t, a.Close())
		require.Zero(t, disk.Handles())
		require.Len(t, disk.Files("/"), 2)
	})
}

func TestFilesAreRecycledOldestFirst(t *testing.T) {
	f := newFixture(t, defaultLimits, spares(1, MinSize)...)
	first := f.take(1)
	second := f.take(1)
	require.Equal(t, File{Number: 3, Size: MinSize, Residue: true}, first)
	require.Equal(t, File{Number: 4, Size: 2 * MinSize, Fresh: true}, second)

	f.Resize(MinSize)
	f.Release(second.Number, second.Size)
	f.Release(first.Number, first.Size)
	f.Work()
	require.Equal(t, File{Number: 4, Size: 2 * MinSize, Residue: true}, f.take(1))
	require.Equal(t, first, f.take(1))
	require.Equal(t, Stats{Missed: 1}, f.Stats())
}

func TestTrimRemovesWhatIsNotWorthKeeping(t *testing.T) {
	for name, c := range map[string]struct {
		unused []File
		before func(*fixture)
		all    bool
		kept   int
	}{
		"beyond the count":       {unused: spares(5, MinSize), kept: 2},
		"all, on request":        {unused: spares(5, MinSize), all: true},
		"cut short by a crash":   {unused: spares(1, 0)},
		"far too large":          {unused: spares(1, limit)},
		"far too small":          {unused: spares(1, MinSize), before: func(f *fixture) { f.Resize(limit) }},
		"residue, under erasure": {unused: spares(1, MinSize), before: func(f *fixture) { f.SetLimits(Limits{Size: limit, Spares: 2, Erase: true}) }},
		"beyond a busy store's burst": {unused: spares(7, limit), kept: 4, before: func(f *fixture) {
			f.Resize(limit)
			f.Release(f.take(1).Number, limit)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, defaultLimits, c.unused...)
			if c.before != nil {
				c.before(f)
			}
			f.Work()
			used := f.disk.Used()
			freed := f.trim(c.all)
			require.Len(t, f.disk.Files("/"), c.kept)
			require.Equal(t, used-f.disk.Used(), freed)
			require.Equal(t, f.disk.Used(), f.Stats().SpareBytes)
		})
	}
}

func TestTrimStopsWhenRefusedAndForgetsNothing(t *testing.T) {
	f := newFixture(t, defaultLimits, spares(3, MinSize)...)
	budget := int64(MinSize)
	freed, err := f.Trim(true, func(bytes int64) bool { budget -= bytes; return budget >= 0 })
	require.NoError(t, err)
	require.EqualValues(t, MinSize, freed)

	f.fail(simdisk.Remove)
	_, err = f.Trim(true, func(int64) bool { return true })
	require.ErrorIs(t, err, simdisk.ErrIO)
	f.fail()
	require.EqualValues(t, 2*MinSize, f.trim(true))
}

func TestAFileThatCannotBeRemovedStopsNothingElse(t *testing.T) {
	for _, all := range []bool{true, false} {
		f := newFixture(t, Limits{Size: limit, Spares: 1}, spares(4, MinSize)...)
		stuck := f.path(6)
		f.disk.SetHook(func(op simdisk.Op) (fault simdisk.Fault) {
			if op.Name == stuck {
				fault.Err = fs.ErrPermission
			}
			return fault
		})
		want := map[bool]int{true: 1, false: 2}[all]
		for range 2 {
			_, err := f.Trim(all, func(int64) bool { return true })
			require.ErrorContains(t, err, stuck)
			require.Len(t, f.disk.Files("/"), want)
			require.Equal(t, f.disk.Used(), f.Stats().SpareBytes)
		}
		require.NotEqualValues(t, 6, f.take(1).Number)
		require.NotEqualValues(t, 6, f.take(1).Number)
		f.fail()
		require.EqualValues(t, MinSize, f.trim(false))
	}
}

func TestASpareThatCannotBeOpenedFailsNoAppend(t *testing.T) {
	f := newFixture(t, defaultLimits, spares(1, MinSize)...)
	f.fail(simdisk.Open, simdisk.Remove)
	require.Equal(t, File{Number: 4, Size: MinSize, Fresh: true}, f.take(1))
}

func TestErasureRecyclesNothing(t *testing.T) {
	f := newFixture(t, Limits{Size: limit, Spares: 2, Erase: true}, spares(1, MinSize)...)
	require.Equal(t, File{Number: 4, Size: MinSize, Fresh: true}, f.take(1))
}

func TestAFullDiskIsScrapedForRoom(t *testing.T) {
	for name, c := range map[string]struct {
		unused []File
		room   int64
		want   File
	}{
		"a smaller file than usual": {room: 2 * MinSize, want: File{Size: 2 * MinSize, Fresh: true}},
		"a spare of any size":       {unused: spares(1, 2*limit), want: File{Size: 2 * limit, Residue: true}},
		"the room of small spares":  {unused: spares(2, MinSize), want: File{Size: 2 * MinSize, Fresh: true}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, defaultLimits, c.unused...)
			f.Resize(limit)
			f.disk.SetCapacity(f.disk.Used() + c.room)
			got := f.take(2 * MinSize)
			c.want.Number = got.Number
			require.Equal(t, c.want, got)

			_, err := f.Take(1, Log{})
			require.ErrorIs(t, err, vfs.ErrNoSpace)
			f.Want()
			f.Work()
			require.Len(t, f.disk.Files("/"), 1)
			f.disk.SetCapacity(math.MaxInt64)
			f.take(1)
		})
	}
}

func TestAFileThatFailedIsNeverHandedOut(t *testing.T) {
	for _, kinds := range [][]simdisk.Kind{
		{simdisk.Create}, {simdisk.Allocate}, {simdisk.SyncDir}, {simdisk.Write}, {simdisk.Sync}, {simdisk.Sync, simdisk.Remove},
	} {
		f := newFixture(t, defaultLimits)
		f.fail(kinds...)
		f.Want()
		f.Work()
		f.fail()
		file := f.take(1)
		require.EqualValues(t, 4, file.Number, kinds)
		f.trim(false)
		require.Equal(t, []string{f.path(file.Number)}, f.disk.Files("/"), kinds)
	}
}

func TestARefusalToWarmIsOnlyLogged(t *testing.T) {
	f := newFixture(t, defaultLimits, spares(1, MinSize)...)
	f.fail(simdisk.Warm)
	f.Work()
	require.Contains(t, f.log.String(), "could not be warmed")
	require.EqualValues(t, 3, f.take(1).Number)
}

func TestFileNumbersNeverWrap(t *testing.T) {
	f := newFixture(t, defaultLimits, File{Number: math.MaxUint32})
	for range 5 {
		_, err := f.Take(1, Log{})
		require.ErrorContains(t, err, "no file number is left")
	}
}

func TestSizesStopGrowingOnceRollsAreRareAndSegmentsFew(t *testing.T) {
	for _, c := range []struct{ need, logBytes, want int64 }{
		{100, 0, MinSize},
		{4 * MinSize / enoughCommits, 0, 4 * MinSize},
		{100, 2 * MinSize * enoughSegments, 2 * MinSize},
	} {
		s, now := sizer{target: MinSize}, time.Now()
		for range 10 {
			s.taken(now, c.need, Log{Bytes: c.logBytes}, limit)
		}
		require.Equal(t, c.want, s.size(limit), "%+v", c)
	}
}

func TestFillingStopsWhenADeadSegmentComesBack(t *testing.T) {
	const size = 4 * fillStep
	f := newFixture(t, Limits{Size: size, Spares: 2})
	f.Resize(size)
	dead, flushes := f.take(1), 0
	f.disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Kind == simdisk.Sync {
			flushes++
			f.Release(dead.Number, dead.Size)
		}
		return simdisk.Fault{}
	})
	f.now = f.now.Add(quick)
	f.Want()
	f.Work()
	require.Equal(t, 1, flushes)
	require.EqualValues(t, size, f.Stats().SpareBytes)
	require.EqualValues(t, size, f.disk.Used())
}

func TestNoZerosCompeteWithAWriterInAHurry(t *testing.T) {
	f := newFixture(t, defaultLimits)
	f.take(1)
	for _, want := range []int64{0, MinSize} {
		f.Want()
		f.Work()
		require.Equal(t, want, f.Stats().SpareBytes)
		f.now = f.now.Add(quick)
	}
}
