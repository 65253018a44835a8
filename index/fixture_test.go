package index

import (
	"bytes"
	"fmt"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

func dirOn(disk *simdisk.Disk) segment.Dir {
	return segment.Dir{FS: disk, Path: "/", Mappings: vfs.NewMapCache(disk, 1<<30)}
}

// fixture is a log of real segments on a simulated disk.
type fixture struct {
	t       require.TestingT
	disk    *simdisk.Disk
	log     Map
	table   *Table // the active one
	writer  *segment.Writer
	files   format.FileNumber
	rebuilt int
}

func newFixture(t require.TestingT) *fixture {
	f := &fixture{t: t, disk: simdisk.New(), files: format.SecondReserve}
	f.roll()
	return f
}

func (f *fixture) roll() {
	f.files++
	seg := dirOn(f.disk).Segment(format.SegmentHeader{Salt: uint64(f.files) << 40, Seq: uint64(f.files), File: f.files, Size: 64 << 10})
	file, err := f.disk.Open(seg.Path, vfs.Create)
	require.NoError(f.t, err)
	require.NoError(f.t, file.Allocate(seg.Size))
	writer, frame, err := seg.Begin(file, false, 1, segment.Op{Kind: format.KindCheckpoint}, nil)
	require.NoError(f.t, err)
	f.table, f.writer = NewTable(seg, false, func() { f.rebuilt++ }), writer
	f.table.Add(frame)
}

// store appends one batch. Each entry's data tells its clock.
func (f *fixture) store(clock int64, indexes ...uint64) {
	op := segment.Op{Kind: format.KindBatch, Clock: clock}
	for _, index := range indexes {
		op.Entries = append(op.Entries, &raft.Log{Index: index, Data: fmt.Append(nil, clock)})
	}
	frame, err := f.writer.Write(op)
	require.NoError(f.t, err)
	f.log, err = f.log.Insert(f.table, f.table.Add(frame), frame.Slots)
	require.NoError(f.t, err)
}

// read returns the data of the entry at index.
func read(log *Map, index uint64) (string, error) {
	e := log.Seek(index)
	if e == nil || index < e.First {
		return "", raft.ErrLogNotFound
	}
	var quick, entry raft.Log
	_, err := e.Read(index, &entry)
	if log.QuickRead(index, &quick) && err == nil && !bytes.Equal(quick.Data, entry.Data) {
		return "", fmt.Errorf("a quick read of %d gives %q, not %q", index, quick.Data, entry.Data)
	}
	return string(entry.Data), err
}
