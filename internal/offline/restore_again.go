package offline

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// confirm is fill for a destination that is occupied. It accepts a node that has just the entries,
// keys and snapshot that fill would give it, and makes its name durable. A node that has run since
// has a later term, and gets the refusal like any other.
func (d *destination) confirm(ctx context.Context, r *archiveReader, to Target, refusal error) (_ *raft.Log, err error) {
	m := r.manifest
	files := m.Layout.Under(d.dir)
	files.FS = d.fs
	from, foundedAt, ok := files.startingPoint(ctx)
	if !ok {
		return nil, cmp.Or(ctx.Err(), refusal)
	}
	to.foundedAt = foundedAt
	log := logBuild(r, to)
	log.To = nowhere{log.To}
	if err := copyLog(ctx, r, log, d.fs, files.Path); err != nil {
		return nil, err
	}
	stable := stableBuild(r, log.Ending.Added.Term)
	stable.To = nowhere{stable.To}
	if files.Stable != "" {
		defer stable.abort(&err)
		err := stable.copyTo(ctx, d.fs, files.Stable)
		if err == nil {
			err = stable.finish()
		}
		if err != nil {
			return nil, err
		}
	}
	if err := r.Finish(checkSums); err != nil { // only now is it known to be the backup's last attempt
		return nil, err
	}
	same := m.Snapshot == nil && from == "" || m.Snapshot != nil && from == m.Snapshot.ID
	same = same && log.compare(ctx, d.fs, files.Path) == nil
	same = same && (files.Stable == "" || stable.compare(ctx, d.fs, files.Stable) == nil)
	if !same {
		return nil, cmp.Or(ctx.Err(), refusal)
	}
	return log.Ending.Added, d.fs.SyncDir(filepath.Dir(files.Path), storedir.FlushMoves)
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

// nowhere is an Output that writes nothing, so that a Build compares with what is there already.
type nowhere struct{ Output }

func (n nowhere) create(vfs.FS, string, *Build) (writer, error) { return n, nil }

func (nowhere) append(*batch) error { return nil }
func (nowhere) finish() error       { return nil }
func (nowhere) Close() error        { return nil }
