package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// snapshotExport is the part of export that turns containers into raft's layout. A nil
// one does nothing.
type snapshotExport struct {
	dir  string
	keys lowtide.KeyWrapper // set by prepare
}

type snapshotsReport struct {
	// Converted has the IDs of the containers that are now, or in a dry run can be, in
	// raft's layout. Damaged has the snapshots that stay as they are.
	Converted []string           `json:"converted"`
	Damaged   []offline.Rejected `json:"damaged,omitempty"`
}

func (e *snapshotExport) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&e.dir, "snapshots", "", "also turn the compressed or encrypted snapshots in `DIR` into raft's own")
	cmd.Long += `

With --snapshots, the snapshots that package snapstore compressed or encrypted are
rewritten in place, in plain, so that raft's own store reads them.`
}

func isContainer(s snapdir.Snapshot) bool { return s.Container != nil }

// prepare refuses, before the log at path is touched, what would stop run.
func (e *snapshotExport) prepare(a *app, path string, keys lowtide.KeyWrapper) error {
	if e == nil {
		return nil
	}
	if e.keys = keys; e.dir == "" {
		beside := filepath.Join(path, "..", snapdir.Dir)
		if found, _ := snapdir.List(disk, beside); slices.ContainsFunc(found, isContainer) {
			a.warn("raft's own store cannot read the compressed or encrypted snapshots in %s. To convert them, run this again with --snapshots %s",
				name(beside), shellWord(beside))
		}
		return nil
	}
	dir, found, err := offline.FindSnapshots(disk, e.dir)
	if err != nil {
		return err
	}
	if isWithin(dir, path) {
		return fmt.Errorf("%s is inside the store's directory, which an export sets aside: move it out first", dir)
	}
	for _, snapshot := range found {
		if _, err := snapshot.DataKey(e.keys); err != nil && !errors.Is(err, lowtide.ErrCorrupt) {
			return err
		}
	}
	if free, err := disk.Free(dir); err == nil && free < roomToExport(found) {
		return fmt.Errorf("%w: the snapshots need %s more, and %s is free", vfs.ErrNoSpace, byteSize(roomToExport(found)), byteSize(free))
	}
	return nil
}

// roomToExport is the most that the directory grows. Each container goes once its
// plain copy is complete.
func roomToExport(found []snapdir.Snapshot) (most int64) {
	size := func(s snapdir.Snapshot, file string) int64 {
		info, _ := disk.Stat(filepath.Join(s.Path, file)) // a file that is missing frees nothing
		return info.Size
	}
	var grown int64
	for _, s := range found {
		if isContainer(s) && s.Problem == nil {
			grown += s.Size - size(s, snapdir.PlainFile) // an interrupted export left that
			most = max(most, grown)
			grown -= size(s, snapdir.ContainerFile)
		}
	}
	return most
}

// run converts the snapshots once the log at path is a bolt file. It goes on past a
// damaged one, and then returns errDamageShown. The report is nil without --snapshots.
func (e *snapshotExport) run(ctx context.Context, a *app, path string, dryRun bool) (*snapshotsReport, error) {
	if e == nil || e.dir == "" {
		return nil, nil
	}
	if !dryRun {
		// The log's lock is the only sign of a running node, and keeps one from starting.
		log, err := boltfile.Open(vfs.Resolve(disk, path), true)
		if err != nil {
			return nil, err
		}
		defer log.Close()
	}
	_, found, err := offline.FindSnapshots(disk, e.dir)
	if err != nil {
		return nil, err
	}
	r := &snapshotsReport{Converted: []string{}}
	for _, snapshot := range found {
		progress := snapdir.Progress(a.bar.stage("snapshot " + name(snapshot.ID).String()))
		switch {
		case !dryRun:
			err = snapdir.Export(ctx, disk, snapshot, e.keys, progress)
		case isContainer(snapshot):
			err = snapshot.Check(ctx, e.keys, progress)
		default:
			err = snapshot.Problem
		}
		switch {
		case errors.Is(err, lowtide.ErrCorrupt):
			r.Damaged = append(r.Damaged, offline.Rejected{ID: snapshot.ID, Problem: err.Error()})
		case err != nil:
			return nil, fmt.Errorf("snapshot %s is not converted yet, so run this again: %w", snapshot.ID, err)
		case isContainer(snapshot):
			r.Converted = append(r.Converted, snapshot.ID)
		}
	}
	if len(r.Damaged) > 0 {
		return r, errDamageShown
	}
	return r, nil
}

func (a *app) printSnapshots(r *snapshotsReport, dryRun bool) {
	if r == nil {
		return
	}
	for _, id := range r.Converted {
		if dryRun {
			a.printf("Snapshot %s can be converted for raft's own store.\n", name(id))
		} else {
			a.printf("Snapshot %s is now plain, and raft's own store reads it.\n", name(id))
		}
	}
	for _, s := range r.Damaged {
		a.printf("Snapshot %s stays as it is: %s\n", name(s.ID), s.Problem)
	}
	if len(r.Converted)+len(r.Damaged) == 0 {
		a.printf("No snapshot needs converting.\n")
	}
}
