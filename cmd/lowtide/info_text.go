package main

import (
	"fmt"
	"strconv"

	"github.com/lowtide/lowtide/internal/offline"
)

func (a *app) printInfo(r infoReport) {
	term, voted := strconv.FormatUint(r.Term, 10), "none"
	if r.Vote != nil {
		voted = fmt.Sprintf("for %s in term %d", r.Vote.Candidate, r.Vote.Term)
	}
	if r.VoteLost {
		term, voted = "lost", "lost"
	}
	rows := [][]string{{"Store", name(r.Path).String()}, {"Term", term}, {"Vote", voted}}
	if r.Entries == 0 {
		rows = append(rows, []string{"Log", "no entries"})
	} else {
		rows = append(rows,
			[]string{"First", fmt.Sprintf("index %d, term %d", r.FirstIndex, r.FirstTerm)},
			[]string{"Last", fmt.Sprintf("index %d, term %d", r.LastIndex, r.LastTerm)},
			[]string{"Log", count(r.Entries, "entry", "entries") + r.gaps()})
	}
	if r.CommitIndex > 0 {
		rows = append(rows, []string{"Commit", fmt.Sprintf("index %d", r.CommitIndex)})
	}
	space := fmt.Sprintf("%s in files: %s live, %s dead, %s spare",
		byteSize(r.DiskBytes), byteSize(r.LiveBytes), byteSize(r.DeadBytes), byteSize(r.SpareBytes))
	switch r.Format {
	case offline.BoltFormat:
		rows[0][1] += " (a raft-boltdb file)"
		space = fmt.Sprintf("%s in the file: %s live", byteSize(r.DiskBytes), byteSize(r.LiveBytes))
	case offline.WALFormat:
		rows[0][1] += " (a raft-wal directory)"
		space = fmt.Sprintf("%s in files: %s live", byteSize(r.DiskBytes), byteSize(r.LiveBytes))
	case offline.BackupFormat:
		rows[0][1] += " (a backup)"
		space = byteSize(r.DiskBytes) + " in the file"
	default:
		rows = append(rows, r.retentionRows()...)
	}
	rows = append(rows, encryptionRows(r.Encryption)...)
	const maxKeys = 50
	for i, k := range r.Keys {
		if i == maxKeys {
			rows = append(rows, []string{"Keys", fmt.Sprintf("%d more, which --json lists", len(r.Keys)-maxKeys)})
			break
		}
		rows = append(rows, []string{"Key", fmt.Sprintf("%s (%s)", k.Name, byteSize(int64(k.Bytes)))})
	}
	a.table("", append(rows, []string{"Space", space}, []string{"Disk", freeSize(r.FreeBytes) + " free"}))
	a.printSegments(r.Segments, r.Damaged)
	a.printSnapshotList(r.Snapshots)
	if r.Format == offline.BoltFormat || r.Format == offline.WALFormat {
		a.printf("\nTo see whether it can be migrated, without changing anything:\n  lowtide migrate %s --dry-run\n",
			shellWord(r.Path))
	}
}

func (r infoReport) retentionRows() [][]string {
	rows := [][]string{{"Marks", fmt.Sprintf("requested %d, effective %d, barrier %d",
		r.RequestedMark, r.EffectiveMark, r.Barrier)}}
	if len(r.Holds) == 0 {
		rows = append(rows, []string{"Holds", "none"})
	}
	for _, h := range r.Holds {
		rows = append(rows, []string{"Hold", fmt.Sprintf("%s at %d%s", h.Name, h.Index, r.effectOf(h))})
	}
	return rows
}

func (r infoReport) gaps() string {
	if absent := r.LastIndex - r.FirstIndex - (r.Entries - 1); absent > 0 {
		return fmt.Sprintf(", and gaps of %d in all", absent)
	}
	return ""
}

func (r infoReport) effectOf(h hold) string {
	switch {
	case h.Lost:
		return ", lost"
	case h.Index < r.RequestedMark:
		return ", keeps " + count(r.RequestedMark-h.Index, "entry", "entries") + " that raft has given up"
	}
	return ""
}
