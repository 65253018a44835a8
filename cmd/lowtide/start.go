package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/snapdir"
)

// A snapshot does not say which node took it. So the only sign that --snapshots names
// another node's is that the store has different ones beside it.

// ownSnapshots lists the snapshots of the node whose store is at path.
func ownSnapshots(path, given string) (*offline.Snapshots, error) {
	snapshots, err := offline.ListSnapshots(given)
	if err != nil {
		return nil, err
	}
	beside := guessSnapshots(path)
	if beside == unknownDir || isSameDir(beside, snapshots.Dir) {
		return snapshots, nil
	}
	sameID := func(a, b snapdir.Snapshot) bool { return a.ID == b.ID }
	own, ownErr := snapdir.List(disk, beside)
	named, err := snapdir.List(disk, snapshots.Dir)
	if err == nil && ownErr == nil && !slices.EqualFunc(own, named, sameID) {
		err = fmt.Errorf("the snapshots in %s seem to be another node's, since %s has others beside it. Give --snapshots %s. "+
			"If the node does not use that directory, move it away", snapshots.Dir, path, shellWord(beside))
	}
	return snapshots, err
}

func isSameDir(a, b string) bool {
	first, err1 := os.Stat(a)
	second, err2 := os.Stat(b)
	return err1 == nil && err2 == nil && os.SameFile(first, second)
}

// warnUnlessBeside is for a command whose result depends on whose the snapshots are.
func (a *app) warnUnlessBeside(path, dir string) {
	if beside := guessSnapshots(path); beside == unknownDir || !isSameDir(beside, dir) {
		a.warn("make sure that this node starts from the snapshots in %s: with any others it may not start afterwards", name(dir))
	}
}

// checkOutside refuses snapshots that would be set aside with the store.
func checkOutside(dir, path, verb string) error {
	if isWithin(dir, path) {
		return fmt.Errorf("%s is inside the store's directory, which is set aside: move it out, %s, and move it back", dir, verb)
	}
	return nil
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

	dir  string
	from offline.Snapshot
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

// checkStart checks the snapshots up to the first that is sound, or with all every one. It
// lists them after the survey, so that beside a running node they reach the surveyed log.
func (a *app) checkStart(ctx context.Context, survey *offline.Survey, path, given string, all bool) (r startReport, err error) {
	var snapshots *offline.Snapshots
	progress := a.bar.stage("checking the snapshots")
	err = untilSteady(func() (err error) {
		if snapshots, err = ownSnapshots(path, given); err == nil {
			r.from, err = snapshots.NewestChecked(ctx, progress)
		}
		return err
	})
	if err != nil {
		return r, err
	}
	if at := slices.IndexFunc(snapshots.Listed, func(s offline.Snapshot) bool { return s.ID == r.from.ID }); all && at >= 0 {
		for _, older := range snapshots.Listed[at+1:] {
			if _, err := snapshots.Check(ctx, older, progress); err != nil && !errors.Is(err, errs.ErrChanged) {
				return r, err
			}
		}
	}
	r.dir, r.Snapshot, r.RejectedSnapshots = snapshots.Dir, checkedOf(r.from), snapshots.Rejected
	refusal := survey.Node(snapshots).CheckStart(r.from.Last())
	if refusal != nil && refusal.Reason == logstate.EntriesMissing {
		r.Missing = entriesOf(&refusal.Missing)
	} else if refusal != nil {
		r.Problem = refusal.Cause()
	}
	// Raft gives up if it has snapshots and none of them opens.
	r.CanStart = refusal == nil && (r.Snapshot != nil || len(r.RejectedSnapshots) == 0)
	return r, nil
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
