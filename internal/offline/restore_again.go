package offline

import (
	"cmp"
	"context"
	"io"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/storedir"
)

// confirmRestored is fill for a destination that is occupied. It accepts a node that has just the
// entries, keys and snapshot that fill would give it, and makes its name durable. A node that has
// run since has a later term, and is refused like any other.
func confirmRestored(ctx context.Context, s *destination, r *archiveReader, m Manifest, to Target) (*raft.Log, error) {
	files := m.Layout.Under(s.dir)
	files.FS = s.fs
	from, foundedAt, ok := files.startingPoint(ctx)
	if !ok {
		return nil, s.refuse(ctx)
	}
	log, plan := logBuild(r, m, to)
	plan.addedAt = foundedAt
	err := log.copyTo(ctx, nowhere{})
	if err != nil {
		return nil, err
	}
	stable := stableBuild(r, plan.added.Term)
	if files.Stable != "" {
		err = stable.copyTo(ctx, nowhere{})
		if err != nil {
			return nil, err
		}
	}
	if _, err := r.State(io.Discard); err != nil {
		return nil, err
	}
	if err := r.Finish(); err != nil { // only now is it known to be the backup's last attempt
		return nil, err
	}
	same := m.Snapshot == nil && from == "" || m.Snapshot != nil && from == m.Snapshot.ID
	same = same && log.compare(ctx, s.fs, files.Path) == nil
	same = same && (files.Stable == "" || stable.compare(ctx, s.fs, files.Stable) == nil)
	if !same {
		return nil, s.refuse(ctx)
	}
	return plan.added, s.fs.SyncDir(filepath.Dir(files.Path), storedir.FlushMoves)
}

// refuse returns the refusal of an occupied destination, unless the look at it was interrupted.
func (s *destination) refuse(ctx context.Context) error {
	return cmp.Or(ctx.Err(), s.occupied)
}

// startingPoint returns the ID of the snapshot that a node would start from, and when its last entry
// was appended. ok says that it is stopped, and can start.
func (f Files) startingPoint(ctx context.Context) (from string, appended time.Time, ok bool) {
	src, err := f.OpenToReplace(ctx)
	if err != nil {
		return "", appended, false
	}
	defer src.Close()
	start, err := src.CheckStart(ctx, true)
	if err != nil || !start.CanStart || src.Entries == 0 {
		return "", appended, false
	}
	err = src.walk(Range{First: src.Bounds.Last, Last: src.Bounds.Last}, func(entry Entry) error {
		appended = entry.AppendedAt
		return nil
	})
	return start.From.ID, appended, err == nil
}

// nowhere is a writer that keeps nothing.
type nowhere struct{}

func (nowhere) append(*batch) error             { return nil }
func (nowhere) setKeys(map[string][]byte) error { return nil }
func (nowhere) finish() error                   { return nil }
func (nowhere) Close() error                    { return nil }
