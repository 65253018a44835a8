package main

import (
	"fmt"

	"github.com/lowtide/lowtide/internal/offline"
)

func (a *app) printSegments(segments []offline.SegmentSpace, damaged bool) {
	if len(segments) == 0 {
		return
	}
	live, dead := "live", "dead"
	if damaged {
		live, dead = "readable", "dead or damaged"
	}
	a.printf("\nSegments, oldest first (%c %s, %c %s, %c unwritten)\n",
		offline.CellLive, live, offline.CellDead, dead, offline.CellUnwritten)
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
