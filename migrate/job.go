package migrate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// reportBytes is how much of the log passes between two calls of Progress.
const reportBytes = 1 << 20

// job is one migration.
type job struct {
	ctx      context.Context
	fs       vfs.FS
	path     string
	opts     Options
	logger   hclog.Logger
	progress Progress
	largest  int64 // of the entries
}

func newJob(ctx context.Context, path string, opts Options) *job {
	fsys := vfs.FromContext(ctx)
	j := &job{ctx: ctx, fs: fsys, opts: opts, logger: errs.LoggerOrStderr(opts.Logger)}
	if path != "" {
		j.path = vfs.Resolve(fsys, path)
	}
	return j
}

// run replaces what is at the path with a copy of src in the form of dst.
func (j *job) run(src source, dst target) (err error) {
	if j.opts.DryRun {
		if _, _, err = j.check(src, dst); err == nil {
			j.enter(Finished)
		}
		return err
	}
	s, err := storedir.BeginSwap(j.fs, j.path) // first, since it frees the room of an earlier attempt
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Abort()) }()
	j.fs = s.FS
	keys, suffix, err := j.check(src, dst)
	if err != nil {
		return err
	}
	j.logger.Info("copying the store", "path", j.path, "entries", j.progress.Entries)
	copied, err := j.copy(src, keys, dst, s.Copy)
	if err != nil {
		return err
	}
	if err := j.compare(dst, s.Copy, copied, keys); err != nil {
		return err
	}
	if s.Source = src.held; src.lastCheck != nil {
		s.LastCheck = src.lastCheck
	}
	if j.progress.Kept, err = s.Commit(suffix); err != nil {
		return err
	}
	j.enter(Finished)
	return nil
}

// check describes src in the progress, and sees that its copy has room. suffix
// is what the name of src will gain.
func (j *job) check(src source, dst target) (keys map[string][]byte, suffix string, err error) {
	p := &j.progress
	p.Entries = src.entries
	j.enter(Checking)
	if known := src.summary; known != nil && !j.opts.DryRun {
		p.FirstIndex, p.LastIndex, p.Done = known.First, known.Last, known.Entries
		p.NeededBytes = known.LogBytes + int64(known.Entries)*dst.room(0)
		j.largest = known.Largest
	} else if err := j.walk(src, func(entry *raft.Log) error { j.count(entry, dst); return nil }); err != nil {
		return nil, "", err
	}
	if keys, err = src.keys(); err != nil {
		return nil, "", err
	}
	for key, value := range keys {
		p.Keys++
		p.NeededBytes += keyCopies * dst.room(len(key)+len(value))
	}
	p.NeededBytes += dst.slack(p.NeededBytes, j.largest)

	if src.held != nil {
		suffix = fmt.Sprintf(".stale-%d", p.LastIndex)
		if p.Kept, err = storedir.KeptName(j.fs, j.path, suffix); err != nil {
			return nil, "", err
		}
	}
	if p.FreeBytes, err = j.fs.Free(filepath.Dir(j.path)); errors.Is(err, errors.ErrUnsupported) {
		p.FreeBytes = -1 // the copy fails cleanly if there is no room
	} else if err != nil {
		return nil, "", err
	}
	p.Entries = p.Done
	j.report()
	if p.FreeBytes >= 0 && p.NeededBytes > p.FreeBytes {
		return nil, "", fmt.Errorf("%w: a copy of %s needs %d MiB beside it, and %d MiB are free",
			vfs.ErrNoSpace, j.path, p.NeededBytes>>20+1, p.FreeBytes>>20)
	}
	return keys, suffix, nil
}

func (j *job) count(entry *raft.Log, dst target) {
	p := &j.progress
	if p.LastIndex = entry.Index; p.Done == 1 {
		p.FirstIndex = entry.Index
	}
	j.largest = max(j.largest, int64(dataSize(entry)))
	p.NeededBytes += dst.room(dataSize(entry))
}

// copy builds the copy at path, and returns the digest of what it was given.
func (j *job) copy(src source, keys map[string][]byte, dst target, path string) (*digest, error) {
	j.enter(Copying)
	w, err := dst.create(path, keys)
	if err != nil {
		return nil, err
	}
	sum := newDigest()
	batches := startBatcher(src, func(b batch) error {
		for _, entry := range b.entries {
			sum.add(entry)
		}
		return w.append(b)
	})
	defer func() { _ = batches.stop() }() // in case Progress or a foreign store panics
	if err = j.walk(src, batches.add); err == nil {
		err = batches.flush()
	}
	if stopErr := batches.stop(); err == nil {
		err = stopErr
	}
	if err == nil && j.progress.Done != j.progress.Entries {
		err = fmt.Errorf("the source had %d entries and gave %d", j.progress.Entries, j.progress.Done)
	}
	return sum, errors.Join(err, w.close())
}

// compare opens the copy afresh and reads all of it.
func (j *job) compare(dst target, path string, want *digest, wantKeys map[string][]byte) error {
	j.enter(Comparing)
	copied, err := dst.open(path)
	if err != nil {
		return err
	}
	defer copied.held.Close()
	got := want.twin()
	if err := j.walk(copied, func(entry *raft.Log) error { got.add(entry); return nil }); err != nil {
		return err
	}
	keys, err := copied.keys()
	if err == nil && (!got.equal(want) || !maps.EqualFunc(keys, wantKeys, bytes.Equal)) {
		err = fmt.Errorf("the copy in %s differs from its source", path)
	}
	return err
}

// walk visits all entries of src, and keeps up the progress of the stage.
func (j *job) walk(src source, visit func(*raft.Log) error) error {
	unreported := 0
	err := src.walk(0, func(entry *raft.Log) error {
		if unreported += weight(entry); unreported >= reportBytes {
			unreported = 0
			if j.report(); j.ctx.Err() != nil {
				return j.ctx.Err()
			}
		}
		j.progress.Done++
		return visit(entry)
	})
	if err != nil {
		return err
	}
	j.report()
	return j.ctx.Err()
}

func (j *job) enter(stage Stage) {
	if j.progress.Stage = stage; stage != Finished {
		j.progress.Done = 0
	}
	j.report()
}

func (j *job) report() {
	if j.opts.Progress != nil {
		j.opts.Progress(j.progress)
	}
}

func dataSize(entry *raft.Log) int { return len(entry.Data) + len(entry.Extensions) }

// weight is about what an entry takes in memory.
func weight(entry *raft.Log) int { return dataSize(entry) + 128 }
