package index

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

const (
	indexPath = "/000003.idx"
	entries   = 6
)

// finished returns a saved table of entries 1 to 6, each in a frame of its own.
func finished(t *testing.T, closing Closing) *fixture {
	f := newFixture(t)
	for index := range uint64(entries) {
		f.store(int64(index+1), index+1)
	}
	require.NoError(t, f.writer.Close())
	require.NoError(t, f.table.Save(closing))
	return f
}

// reopen replaces the table with the one that the next Open would make.
func (f *fixture) reopen() {
	old := f.table
	require.NoError(f.t, old.Close())
	info, _ := f.disk.Stat(indexPath) // a missing file has size zero
	f.table = OpenTable(dirOn(f.disk).Segment(old.Segment.SegmentHeader), old.Ref(), info.Size, old.rebuilt)
	f.log.newest.Table = f.table
}

func (f *fixture) requireReadable(last uint64) {
	for index := uint64(1); index <= last; index++ {
		data, err := read(&f.log, index)
		require.NoError(f.t, err)
		require.Equal(f.t, fmt.Sprint(index), data)
	}
}

func (f *fixture) indexFile() []byte {
	b, err := f.disk.ReadFile(indexPath)
	require.NoError(f.t, err)
	return b
}

func (f *fixture) check() error {
	return f.table.Check(f.table.Ref().Length, func(*segment.Frame) error { return nil })
}

func TestASavedTableIsReadFromItsFile(t *testing.T) {
	f := finished(t, Closing{})
	require.Nil(t, f.table.source.Load().heap)
	require.Equal(t, f.table.Segment.Size+format.HintOffset(entries, entries), f.table.DiskBytes())
	f.reopen()
	f.requireReadable(entries)
	require.NoError(t, f.check())
	require.Zero(t, f.rebuilt)
}

func TestATableMendsItself(t *testing.T) {
	harms := map[string]func(f *fixture) error{
		"missing":   func(f *fixture) error { return f.disk.Delete(indexPath) },
		"empty":     func(f *fixture) error { return f.disk.Truncate(indexPath, 0) },
		"cut short": func(f *fixture) error { return f.disk.Truncate(indexPath, format.SlotOffset(entries)-1) },
		"zeroed":    func(f *fixture) error { return f.disk.WriteFile(indexPath, make([]byte, format.SlotOffset(entries))) },
		"flipped":   func(f *fixture) error { return f.disk.Flip(indexPath, format.SlotOffset(3)+16) },
		"slots out of place": func(f *fixture) error {
			return f.disk.Damage(indexPath, format.SlotOffset(1), f.indexFile()[format.SlotOffset(2):])
		},
		"another segment's": func(f *fixture) error {
			other := newFixture(f.t)
			other.roll()
			other.store(9, 1, 2, 3, 4, 5, 6)
			require.NoError(f.t, other.table.Save(Closing{}))
			b, err := other.disk.ReadFile(other.table.path)
			require.NoError(f.t, err)
			return f.disk.WriteFile(indexPath, b)
		},
	}
	uses := map[string]func(f *fixture) error{
		"read":  func(*fixture) error { return nil },
		"load":  func(f *fixture) error { return f.table.Load() },
		"check": (*fixture).check,
	}
	for harmName, harm := range harms {
		for useName, use := range uses {
			t.Run(harmName+"/"+useName, func(t *testing.T) {
				f := finished(t, Closing{})
				good := f.indexFile()
				require.NoError(t, harm(f))
				f.reopen()

				require.NoError(t, use(f))
				require.Equal(t, useName != "read", f.rebuilt == 1)
				f.requireReadable(entries)
				require.Equal(t, 1, f.rebuilt)
				require.NoError(t, f.table.Save(Closing{}))
				require.Equal(t, good, f.indexFile())
			})
		}
	}
}

func TestAFileSavedBeforeLaterFramesIsStale(t *testing.T) {
	f := newFixture(t)
	f.store(1, 1)
	require.NoError(t, f.table.Save(Closing{Checkpoint: make([]byte, 100)}))
	require.NoError(t, f.table.Load())
	require.Zero(t, f.rebuilt)
	f.store(2, 2)
	f.reopen()
	f.requireReadable(2)
	require.Equal(t, 1, f.rebuilt)
}

func TestARebuildThatStopsShortIsDamage(t *testing.T) {
	f := finished(t, Closing{})
	slot, err := Extent{Table: f.table}.At(3)
	require.NoError(t, err)
	require.NoError(t, f.disk.Flip(f.table.Segment.Path, int64(slot.Offset)))
	require.NoError(t, f.disk.Delete(indexPath))
	f.reopen()

	f.requireReadable(3)
	_, err = read(&f.log, 5)
	var damage *errs.CorruptError
	require.ErrorAs(t, err, &damage)
	require.Equal(t, f.table.Segment.Path, damage.File)
	require.Equal(t, [2]uint64{5, 5}, [2]uint64{damage.FirstIndex, damage.LastIndex})
	require.ErrorIs(t, f.table.Load(), errs.ErrCorrupt)
	require.NoError(t, f.table.Save(Closing{}))
	require.NotContains(t, f.disk.Files("/"), indexPath, "half a table is not saved")

	// Deleting the damaged entries needs no slot.
	log, err := f.log.Delete(4, entries)
	require.NoError(t, err)
	require.EqualValues(t, 3, log.Last())
}

func TestARebuildIsTriedAgainAfterAnIOError(t *testing.T) {
	f := finished(t, Closing{})
	f.reopen()
	f.disk.SetHook(func(simdisk.Op) simdisk.Fault { return simdisk.Fault{Err: simdisk.ErrIO} })
	_, err := read(&f.log, 1)
	require.ErrorIs(t, err, simdisk.ErrIO)
	f.disk.SetHook(nil)
	f.requireReadable(entries)
}

func TestSlotsStayOnTheHeapWhenTheDiskIsFull(t *testing.T) {
	f := newFixture(t)
	f.store(1, 1)
	f.disk.SetCapacity(f.disk.Used())
	require.ErrorIs(t, f.table.Save(Closing{}), vfs.ErrNoSpace)
	require.NotContains(t, f.disk.Files("/"), indexPath)
	f.requireReadable(1)
}

func TestClosingIsReadBackOnlyWhenWholeAndCurrent(t *testing.T) {
	f := finished(t, Closing{Checkpoint: []byte("state"), Chain: 9})
	seg, length := f.table.Segment, f.table.Ref().Length
	closing, ok := ReadClosing(seg, length)
	require.True(t, ok)
	require.Equal(t, Closing{Checkpoint: []byte("state"), Chain: 9, Count: entries}, closing)

	_, ok = ReadClosing(seg, length+8)
	require.False(t, ok, "the segment has grown")
	recycled := seg.SegmentHeader
	recycled.Salt++
	_, ok = ReadClosing(seg.Dir.Segment(recycled), length)
	require.False(t, ok, "the file holds another segment")
	for offset := range int64(len(f.indexFile())) {
		require.NoError(t, f.disk.Flip(indexPath, offset))
		_, ok = ReadClosing(seg, length)
		isSlot := format.SlotOffset(0) <= offset && offset < format.HintOffset(entries, entries)
		require.Equal(t, isSlot, ok, "byte %d is flipped; slots are checked when they are used", offset)
		require.NoError(t, f.disk.Flip(indexPath, offset))
	}
}

func TestReadsGoOnWhileTheSlotsMove(t *testing.T) {
	f := finished(t, Closing{})
	log := f.log
	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			for i := range uint64(3000) {
				data, err := read(&log, i%entries+1)
				if !assert.NoError(t, err) || !assert.Equal(t, fmt.Sprint(i%entries+1), data) {
					return
				}
			}
		})
	}
	for range 100 {
		assert.NoError(t, f.table.Load())
		assert.NoError(t, f.table.Save(Closing{}))
	}
	readers.Wait()
}

func TestARemovedTableLeavesOnlyItsSegment(t *testing.T) {
	f := finished(t, Closing{})
	f.disk.SetStrict(true)
	f.requireReadable(entries)
	require.NoError(t, f.table.Remove())
	require.Zero(t, f.disk.Handles())
	require.Equal(t, []string{f.table.Segment.Path}, f.disk.Files("/"))
	_, err := read(&f.log, 1)
	require.ErrorIs(t, err, vfs.ErrRetired)
	require.ErrorIs(t, f.check(), vfs.ErrRetired)
}
