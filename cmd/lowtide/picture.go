package main

import (
	"bytes"
	"fmt"

	"github.com/lowtide/lowtide/internal/private"
)

const pictureWidth = 32

// The parts of a segment's picture.
const (
	cellLive      = '#'
	cellDead      = '-'
	cellUnwritten = '.'
)

// space is where the store's bytes are. Live and dead bytes are estimated from the
// mean size of a segment's records.
type space struct {
	DiskBytes  int64 `json:"disk_bytes"`
	LiveBytes  int64 `json:"live_bytes"`
	DeadBytes  int64 `json:"dead_bytes"`
	SpareBytes int64 `json:"spare_bytes"`
	FreeBytes  int64 `json:"free_disk_bytes"`
}

type segmentReport struct {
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

// describe draws a segment. A cell with any live entry in it is live, so that none
// is hidden.
func describe(s private.Segment) segmentReport {
	r := segmentReport{File: s.File.SegmentName(), Active: s.Active, Bytes: s.Size}
	written := min(s.Length, s.Size)
	cells := bytes.Repeat([]byte{cellUnwritten}, pictureWidth)
	used := cells[:ceilDiv(written*pictureWidth, max(1, s.Size))]
	for i := range used {
		used[i] = cellDead
	}
	for i, e := range s.Extents {
		if i == 0 {
			r.FirstIndex = e.First
		}
		r.LastIndex, r.LiveEntries = e.Last, r.LiveEntries+e.Count
		n, records := int64(len(used)), int64(s.Count)
		for cell := int64(e.Slot) * n / records; cell < ceilDiv(int64(e.Slot+e.Count)*n, records); cell++ {
			used[cell] = cellLive
		}
	}
	r.DeadEntries, r.LiveBytes = s.Count-r.LiveEntries, written*int64(r.LiveEntries)/int64(max(1, s.Count))
	r.DeadBytes, r.Picture = written-r.LiveBytes, string(cells)
	return r
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }

func (a *app) printSegments(segments []segmentReport, damaged bool) {
	if len(segments) == 0 {
		return
	}
	live, dead := "live", "dead"
	if damaged {
		live, dead = "readable", "dead or damaged"
	}
	a.printf("\nSegments, oldest first (%c %s, %c %s, %c unwritten)\n", cellLive, live, cellDead, dead, cellUnwritten)
	var rows [][]string
	for _, s := range segments {
		content := "none " + live
		if s.LiveEntries > 0 {
			content = fmt.Sprintf("%d-%d", s.FirstIndex, s.LastIndex)
		}
		if s.Active {
			content += ", active"
		}
		rows = append(rows, []string{s.File, fmt.Sprintf("%9s", byteSize(s.Bytes)), s.Picture, content})
	}
	a.table("  ", rows)
}
