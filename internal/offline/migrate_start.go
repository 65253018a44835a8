package offline

import (
	"context"
)

type nodeKey struct{}

// WithNode returns a context under which a migration refuses a result that the node could not
// start on. Without f.Snapshots, those beside the store count.
func WithNode(ctx context.Context, f Files) context.Context {
	return context.WithValue(ctx, nodeKey{}, f)
}

// JudgeNode gives a migration its Footing, if ctx comes from WithNode. A dry run has no copy, so
// its source is judged at once. What may be only a part of a node is judged by what it has.
func (b *Build) JudgeNode(ctx context.Context, dryRun bool) error {
	files, ok := ctx.Value(nodeKey{}).(Files)
	if !ok {
		return nil
	}
	term, _, err := b.From.term()
	if err != nil || term == 0 { // the log is not raft's, or its term is elsewhere
		return err
	}
	footing, err := files.migrationFooting(ctx)
	if err != nil {
		return err
	}
	footing.termOnly = footing.termOnly || b.From.Entries == 0 // it may be a stable store
	b.Footing = &footing
	if !dryRun {
		return nil
	}
	var log termRuns
	err = b.From.walk(WholeLog, func(entry Entry) error {
		log.add(entry)
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	return footing.check(b.From, log, term)
}

// migrationFooting reads the snapshots. If none are named and none can be read beside the store,
// the node may have them elsewhere.
func (f Files) migrationFooting(ctx context.Context) (Footing, error) {
	named := f.Snapshots != ""
	if !named {
		f.Snapshots = f.SnapshotsBeside()
	}
	if f.Snapshots == "" {
		return Footing{termOnly: true}, nil
	}
	var from Snapshot
	snapshots, err := (&Source{Files: f}).ListSnapshots()
	if err == nil {
		from, err = snapshots.newestSound(ctx, f.stage("checking the snapshots"))
	}
	if !named && (err != nil || len(snapshots.Listed) == 0) {
		return Footing{termOnly: true}, ctx.Err()
	}
	if err != nil {
		return Footing{}, err
	}
	return Footing{From: from.Last(), Snapshots: snapshots.traces()}, nil
}
