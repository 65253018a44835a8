package main

import (
	"fmt"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/offline"
)

// warnUnlessBeside is for a command whose result depends on whose the snapshots are.
func (a *app) warnUnlessBeside(src *offline.Source, snapshots *offline.Snapshots) {
	if !src.IsBeside(snapshots) {
		a.warn("make sure that this node starts from the snapshots in %s: with any others it may not start afterwards",
			name(snapshots.Dir))
	}
}

// startReport says whether raft can start from a node's snapshots and its log.
type startReport struct {
	// Snapshot is the one that raft would start from.
	Snapshot          *checkedSnapshot   `json:"snapshot"`
	RejectedSnapshots []offline.Rejected `json:"rejected_snapshots,omitempty"`
	// Missing are entries that the node had, and that are now in neither.
	Missing *entries `json:"missing,omitempty"`
	// Problem says why the term, the log and the snapshots do not belong together.
	Problem string `json:"problem,omitempty"`
	// CanStart takes no account of damage to the store.
	CanStart bool `json:"can_start"`

	dir string
}

type checkedSnapshot struct {
	ID    string `json:"id"`
	Index uint64 `json:"index"`
	Term  uint64 `json:"term"`
}

func checkedOf(s offline.Snapshot) *checkedSnapshot {
	if s.ID == "" {
		return nil
	}
	return &checkedSnapshot{ID: s.ID, Index: s.Index, Term: s.Term}
}

func startOf(s offline.Start) startReport {
	return startReport{
		Snapshot: checkedOf(s.From), RejectedSnapshots: s.Snapshots.Rejected, Missing: entriesOf(s.Missing),
		Problem: s.Problem, CanStart: s.CanStart, dir: s.Snapshots.Dir,
	}
}

// printCannotStart names the cause, and the way out.
func (a *app) printCannotStart(r startReport) {
	switch {
	case r.Missing != nil:
		a.printf("This node cannot start: neither its log nor a snapshot that checks out has %s.\n", r.Missing)
	case r.Problem != "":
		a.printf("This node cannot start: %s.\n", r.Problem)
	default:
		a.printf("This node cannot start: none of its snapshots checks out, and raft will not pass them over.\n"+
			"Its log starts at 1, so it needs none. Move them out of %s, and start it.\n", name(r.dir))
		return
	}
	a.printf("No repair brings that back.\n%s.\n", errs.Rejoin)
}

// steps is a table of what a command does.
type steps [][]string

func (s *steps) add(verb, format string, args ...any) {
	*s = append(*s, []string{verb, fmt.Sprintf(format, args...)})
}

func snapshotRows(checked *checkedSnapshot, rejected []offline.Rejected) (rows steps) {
	for _, s := range rejected {
		rows.add("ignores", "snapshot %s: %s", name(s.ID), s.Problem)
	}
	if checked == nil {
		rows.add("finds", "no snapshot to start from")
	} else {
		rows.add("checked", "snapshot %s, which covers the log up to %d", name(checked.ID), checked.Index)
	}
	return rows
}

func (s *steps) addLostHolds(holds []name) {
	for _, hold := range holds {
		s.add("marks", "hold %s as lost: its owner starts again from a snapshot", hold)
	}
}
