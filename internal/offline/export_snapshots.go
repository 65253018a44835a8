package offline

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// ExportedSnapshots is what became of a node's snapshots on the way back to raft's own store.
type ExportedSnapshots struct {
	// Converted has the IDs of the containers that are now, or in a dry run can be, in
	// raft's layout. Damaged has the snapshots that stay as they are.
	Converted []string   `json:"converted"`
	Damaged   []Rejected `json:"damaged,omitempty"`
}

func isContainer(s snapdir.Snapshot) bool { return s.Container != nil }

// HasContainers reports whether raft's own store would fail to read one of the snapshots.
func (f Files) HasContainers() bool {
	snapshots, _ := f.FindSnapshots() // it is only for a warning
	return slices.ContainsFunc(snapshots.All, isContainer)
}

// CheckSnapshotExport refuses, before the log is touched, what would stop ExportSnapshots.
func (f Files) CheckSnapshotExport(keys seal.Wrapper) error {
	snapshots, err := f.FindSnapshots()
	if err != nil {
		return err
	}
	if f.contains(snapshots.Dir) {
		return fmt.Errorf("%s is inside the store's directory, which an export sets aside: move it out first",
			snapshots.Dir)
	}
	for _, snapshot := range snapshots.All {
		_, err := snapshot.DataKey(keys)
		if err != nil && !errors.Is(err, errs.ErrCorrupt) {
			return err
		}
	}
	need := roomToExport(f.FS, snapshots.All)
	free, err := f.FS.Free(snapshots.Dir)
	if err == nil && free < need {
		return fmt.Errorf("%w: the snapshots need %s more, and %s is free", vfs.ErrNoSpace, ByteSize(need), ByteSize(free))
	}
	return nil
}

// roomToExport is the most that the directory grows. Each container goes once its
// plain copy is complete.
func roomToExport(fsys vfs.FS, found []snapdir.Snapshot) (most int64) {
	var grown int64
	for _, s := range found {
		if isContainer(s) && s.Problem == nil {
			grown += s.Size - fileSize(fsys, s.Path, snapdir.PlainFile) // an interrupted export left that
			most = max(most, grown)
			grown -= fileSize(fsys, s.Path, snapdir.ContainerFile)
		}
	}
	return most
}

// ExportSnapshots turns containers into raft's layout, once the log is a bolt file. It goes on
// past a damaged snapshot.
func (f Files) ExportSnapshots(ctx context.Context, keys seal.Wrapper, dryRun bool) (*ExportedSnapshots, error) {
	if !dryRun {
		// The log's lock is the only sign of a running node, and keeps one from starting.
		log, err := boltfile.Open(storedir.Resolve(f.FS, f.Path), true)
		if err != nil {
			return nil, err
		}
		defer log.Close()
	}
	snapshots, err := f.FindSnapshots()
	if err != nil {
		return nil, err
	}
	r := &ExportedSnapshots{Converted: []string{}}
	for _, snapshot := range snapshots.All {
		progress := f.stage("snapshot " + snapshot.ID)
		switch {
		case !dryRun:
			err = snapdir.Export(ctx, f.FS, snapshot, keys, progress)
		case isContainer(snapshot):
			err = snapshot.Check(ctx, keys, progress)
		default:
			err = snapshot.Problem
		}
		switch {
		case errors.Is(err, errs.ErrCorrupt):
			r.Damaged = append(r.Damaged, Rejected{ID: snapshot.ID, Problem: err.Error()})
		case err != nil:
			return nil, fmt.Errorf("snapshot %s is not converted yet, so run this again: %w", snapshot.ID, err)
		case isContainer(snapshot):
			r.Converted = append(r.Converted, snapshot.ID)
		}
	}
	return r, nil
}
