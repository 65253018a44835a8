package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
)

type snapshotReport struct {
	ID      name   `json:"id"`
	Index   uint64 `json:"index"`
	Term    uint64 `json:"term"`
	TakenAt string `json:"taken_at,omitempty"`
	// Bytes is the size of the state, and DiskBytes that of the snapshot's files.
	Bytes      int64  `json:"bytes"`
	DiskBytes  int64  `json:"disk_bytes"`
	Compressed bool   `json:"compressed"`
	Encrypted  bool   `json:"encrypted"`
	Problem    string `json:"problem,omitempty"`

	problem error
}

// describeSnapshots reads no state, and needs no key.
func describeSnapshots(src *offline.Source) ([]snapshotReport, error) {
	found, err := src.FindSnapshots()
	if err != nil {
		return nil, err
	}
	list := []snapshotReport{}
	for _, s := range found.All {
		r := snapshotReport{
			ID: name(s.ID), Index: s.Index, Term: s.Term, Bytes: s.Size, DiskBytes: src.SnapshotBytes(s),
			Compressed: s.Container != nil && s.Container.Compressed, Encrypted: s.Sealed() && !s.HoldsPlain(), problem: s.Problem,
		}
		if taken, ok := offline.TakenAt(s.ID); ok {
			r.TakenAt = taken.UTC().Format(time.RFC3339)
		}
		if s.Problem != nil {
			r.Problem = message(s.Problem)
		}
		list = append(list, r)
	}
	return list, nil
}

func (r snapshotReport) layout() string {
	switch {
	case r.problem != nil:
		return "unusable"
	case r.Compressed && r.Encrypted:
		return "compressed, encrypted"
	case r.Compressed:
		return "compressed"
	case r.Encrypted:
		return "encrypted"
	}
	return "plain"
}

func (a *app) printSnapshotList(list []snapshotReport) {
	if list == nil {
		return
	}
	if len(list) == 0 {
		a.printf("\nThere is no snapshot.\n")
		return
	}
	rows := [][]string{{"ID", "INDEX", "TERM", "TAKEN", "STATE", "ON DISK"}}
	for _, s := range list {
		rows = append(rows, []string{
			s.ID.String(), fmt.Sprint(s.Index), fmt.Sprint(s.Term), cmp.Or(s.TakenAt, "-"), byteSize(s.Bytes),
			byteSize(s.DiskBytes) + ", " + s.layout(),
		})
	}
	a.printf("\nSnapshots, newest first\n")
	a.table("  ", rows)
}

// warnOfSnapshots ends a command that has listed them.
func (a *app) warnOfSnapshots(path, dir string, list []snapshotReport) error {
	unusable := slices.DeleteFunc(slices.Clone(list), func(s snapshotReport) bool { return s.problem == nil })
	for _, s := range unusable {
		a.warn("snapshot %s: %s", s.ID, s.Problem)
	}
	switch {
	case slices.ContainsFunc(unusable, func(s snapshotReport) bool { return errors.Is(s.problem, lowtide.ErrCorrupt) }):
		a.warn("to see whether the node can still start, run \"lowtide verify %s --snapshots %s\"",
			shellWord(path), shellWord(dir))
		return errDamageShown
	case len(unusable) > 0:
		return fmt.Errorf("%s could not be read", count(len(unusable), "snapshot", "snapshots"))
	}
	return nil
}
