package offline

import (
	"bytes"
	"cmp"
	"path/filepath"

	"github.com/dustin/go-humanize"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/storedir"
)

const pictureWidth = 32

// The parts of a segment's picture.
const (
	CellLive      = '#'
	CellDead      = '-'
	CellUnwritten = '.'
)

// Space is where the store's bytes are. Live and dead bytes are estimated from the
// mean size of a segment's records.
type Space struct {
	DiskBytes  int64 `json:"disk_bytes"`
	LiveBytes  int64 `json:"live_bytes"`
	DeadBytes  int64 `json:"dead_bytes"`
	SpareBytes int64 `json:"spare_bytes"`
	FreeBytes  int64 `json:"free_disk_bytes"`
}

// SegmentSpace is where one segment's bytes are.
type SegmentSpace struct {
	File        string `json:"file"`
	Active      bool   `json:"active"`
	Bytes       int64  `json:"bytes"`
	LiveBytes   int64  `json:"live_bytes"`
	DeadBytes   int64  `json:"dead_bytes"`
	LiveEntries uint32 `json:"live_entries"`
	DeadEntries uint32 `json:"dead_entries"`
	FirstIndex  uint64 `json:"first_index"`
	LastIndex   uint64 `json:"last_index"`
	Picture     string `json:"picture"`
}

// draw draws a segment. A cell with any live entry in it is live, so that none
// is hidden.
func draw(s ondisk.Segment) SegmentSpace {
	r := SegmentSpace{File: s.File.SegmentName(), Active: s.Active, Bytes: s.Size}
	written := min(s.Length, s.Size)
	cells := bytes.Repeat([]byte{CellUnwritten}, pictureWidth)
	used := cells[:ceilDiv(written*pictureWidth, max(1, s.Size))]
	for i := range used {
		used[i] = CellDead
	}
	for i, e := range s.Extents {
		if i == 0 {
			r.FirstIndex = e.First
		}
		r.LastIndex, r.LiveEntries = e.Last, r.LiveEntries+e.Count
		n, records := int64(len(used)), int64(s.Count)
		for cell := int64(e.Slot) * n / records; cell < ceilDiv(int64(e.Slot+e.Count)*n, records); cell++ {
			used[cell] = CellLive
		}
	}
	s.Length = written // less in a file that was cut short
	r.DeadEntries, r.LiveBytes = s.Count-r.LiveEntries, s.BytesOf(r.LiveEntries)
	r.DeadBytes, r.Picture = written-r.LiveBytes, string(cells)
	return r
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }

// space accounts for the source's files.
func (s *Source) space() (space Space, segments []SegmentSpace, err error) {
	segments = []SegmentSpace{}
	if s.Format != StoreFormat {
		space.DiskBytes, space.LiveBytes = cmp.Or(s.diskBytes, fileSize(s.FS, "", s.Path)), s.size
		space.FreeBytes, err = freeBytes(s.FS, filepath.Dir(storedir.Resolve(s.FS, s.Path)))
		return space, segments, err
	}
	files, err := storedir.List(s.FS, s.Path)
	if err != nil {
		return space, nil, err
	}
	small := []string{format.MetaName, format.KeysName, format.HistoryName, format.OddValuesName, format.EvenValuesName}
	for _, name := range small {
		space.DiskBytes += fileSize(s.FS, s.Path, name)
	}
	for _, size := range files.Indexes {
		space.DiskBytes += size
	}
	for _, size := range files.Segments {
		space.DiskBytes += size
	}
	for _, use := range s.segments() {
		drawn := draw(use)
		segments = append(segments, drawn)
		space.LiveBytes += drawn.LiveBytes
		space.DeadBytes += drawn.DeadBytes
		delete(files.Segments, use.File)
	}
	for number, size := range files.Segments {
		if !number.IsReserve() {
			space.SpareBytes += size
		}
	}
	space.FreeBytes, err = freeBytes(s.FS, s.Path)
	return space, segments, err
}

// ByteSize writes a size as the tools print it.
func ByteSize(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }
