// Package migrate moves a node's log and stable keys between raft-boltdb and
// lowtide, and into lowtide from raft-wal or any other store.
//
// Every migration locks its source, checks for room, builds a copy beside the
// path, reads the copy back to compare every entry and key, and only then swaps
// it in. An error before the swap leaves the source as it was. After a crash at
// any step the path holds all of the data in one form or the other, or the next
// writable open puts it there.
//
// The source is kept as <path>.stale-<last index>. Never put it back once the
// node has run: that would undo its votes. The way back is ToBolt.
// With Options.KeyWrapper that source, which is plain, is removed after the swap.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// FromBolt replaces the file that raft-boltdb v1 or v2 wrote at path with a
// lowtide store. It returns nil if path is a store already. A damaged file gives
// lowtide.ErrCorrupt, and too little room lowtide.ErrNoSpace. A file that also has
// the program's own buckets is refused without Options.LeaveBuckets.
func FromBolt(ctx context.Context, path string, opts Options) error {
	return wrap(newJob(ctx, path, opts).fromBolt())
}

// FromWAL replaces the directory that raft-wal wrote at path with a lowtide store, whose Get
// and GetUint64 give what raft-wal's gave for every key that is set. A program that still opens
// path with raft-wal then fails. It returns nil if path is a store already. Damage gives
// lowtide.ErrCorrupt, and a custom codec errors.ErrUnsupported.
func FromWAL(ctx context.Context, path string, opts Options) error {
	return wrap(newJob(ctx, path, opts).fromWAL())
}

// ToBolt replaces the lowtide store at path with a raft-boltdb file, in the time
// format that came in (see Options.TimeFormat). It returns nil if path is a bolt
// file already. Holds and the history of the membership have no place in that file.
func ToBolt(ctx context.Context, path string, opts Options) error {
	return wrap(newJob(ctx, path, opts).toBolt())
}

// FromStores makes a lowtide store at path from any other store, which raft must
// not be using. It copies the log, the term and the vote, and the keys named in opts. From a
// lowtide.Store or a raftboltdb.BoltStore it copies every key. If path holds anything, it gives fs.ErrExist.
func FromStores(ctx context.Context, path string, logs raft.LogStore, stable raft.StableStore, opts Options) error {
	return wrap(newJob(ctx, path, opts).fromStores(logs, stable))
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("migrate: %w", err)
}

// job is one migration.
type job struct {
	ctx    context.Context
	fs     vfs.FS
	path   string
	opts   Options
	logger hclog.Logger
}

func newJob(ctx context.Context, path string, opts Options) *job {
	fsys := ondisk.EnvOf(opts.Logger).FS
	j := &job{ctx: ctx, fs: fsys, opts: opts, logger: errs.LoggerOrStderr(opts.Logger)}
	if path != "" {
		j.path = vfs.Resolve(fsys, path)
	}
	return j
}

// run puts a copy of all of src at the path. With inPlace, src is there now, and is kept.
func (j *job) run(src *offline.Source, to offline.Output, inPlace bool) (offline.Status, error) {
	switch j.opts.TimeFormat {
	case NewTimeFormat:
		src.Flags |= format.FlagNewTimeFormat
	case OldTimeFormat:
		src.Flags &^= format.FlagNewTimeFormat
	}
	b := offline.Build{From: src, To: to, Keep: offline.WholeLog, Grain: time.Minute, Report: j.report}
	b.Holds, b.History = src.Holds, src.EarlierHistory()
	if err := b.Measure(j.ctx, j.opts.DryRun); err != nil {
		return b.Status, err
	}
	if err := b.JudgeNode(j.ctx, j.opts.DryRun); err != nil {
		return b.Status, err
	}
	if inPlace {
		b.Suffix = fmt.Sprint(storedir.StaleSuffix, b.LastIndex)
	}
	var err error
	if j.opts.DryRun {
		err = b.Rehearse(j.fs, j.path)
	} else {
		j.logger.Info("copying the store", "path", j.path, "entries", b.Entries)
		err = b.Run(j.ctx, j.fs, j.path)
	}
	return b.Status, err
}

func (j *job) newStore() offline.Output {
	return offline.StoreOutput{SegmentSize: j.opts.SegmentSize, Keys: j.opts.KeyWrapper}
}

func (j *job) report(s offline.Status) {
	if j.opts.Progress == nil {
		return
	}
	j.opts.Progress(Progress{
		Stage: Stage(s.Stage), Done: s.Done, FirstIndex: s.FirstIndex, LastIndex: s.LastIndex, Entries: s.Entries,
		Keys: s.Keys, NeededBytes: s.NeededBytes, FreeBytes: s.FreeBytes, Kept: s.Kept,
	})
}

func (j *job) fromBolt() error {
	var file *boltfile.File
	err := j.await(func() (err error) {
		if storedir.IsBolt(j.fs, j.path) {
			file, err = boltfile.Open(j.path, true)
			return err
		}
		return storedir.Check(j.fs, j.path)
	})
	if err != nil || file == nil {
		return err
	}
	defer file.Close()
	if err := file.Alone(); err != nil {
		return err
	}
	if err := j.checkBuckets(j.path, file); err != nil {
		return err
	}
	src := offline.BoltSource(file)
	src.LastCheck = file.Alone
	done, err := j.run(src, j.newStore(), true)
	if err != nil || j.opts.DryRun {
		return err
	}
	j.logger.Info(`migrated to lowtide; putting the old file back would undo votes, so roll back with "lowtide export"`,
		"path", j.path, "entries", done.Entries, "kept", done.Kept)
	j.removePlain(file, done)
	return nil
}

// checkBuckets refuses a file with buckets of the program's own, unless they may stay behind.
func (j *job) checkBuckets(path string, file *boltfile.File) error {
	if len(file.Foreign) > 0 && !j.opts.LeaveBuckets {
		return fmt.Errorf("%s also has buckets that raft-boltdb did not make, and a store has no place for them: %q. "+
			"Move their data elsewhere, or leave them behind in the old file with the option LeaveBuckets "+
			"or \"lowtide migrate %s --leave-buckets\"", path, file.Foreign, errs.ShellWord(path))
	}
	if len(file.Foreign) > 0 {
		j.logger.Warn("buckets that raft-boltdb did not make stay behind in the old file", "buckets", file.Foreign)
	}
	return nil
}

func (j *job) fromWAL() error {
	var src *offline.Source
	err := j.await(func() (err error) {
		if storedir.IsWAL(j.fs, j.path) {
			src, err = offline.OpenWAL(j.fs, j.path, true)
			return err
		}
		return storedir.Check(j.fs, j.path)
	})
	if err != nil || src == nil {
		return err
	}
	defer src.Close()
	if err := src.LastCheck(); err != nil {
		return err
	}
	done, err := j.run(src, j.newStore(), true)
	if err != nil || j.opts.DryRun {
		return err
	}
	j.logger.Info("migrated to lowtide; putting the old directory back would undo votes",
		"path", j.path, "entries", done.Entries, "kept", done.Kept)
	j.removePlain(src, done)
	return nil
}

// removePlain closes the source of an encrypted store, which has been compared with it, and removes
// it. If that fails or is interrupted, the store's next writer does it.
func (j *job) removePlain(src io.Closer, done offline.Status) {
	if j.opts.KeyWrapper == nil {
		return
	}
	_ = src.Close() // it was only read
	copies, err := storedir.Node{FS: j.fs, Path: j.path, Reached: done.LastIndex}.PlainCopies()
	for _, c := range copies {
		switch {
		case c.Path != done.Kept:
		case c.KeptBecause != "":
			err = errors.New(c.KeptBecause)
		default:
			err = c.Remove(j.fs)
		}
	}
	if err != nil {
		j.logger.Warn("the new store is encrypted, but the old one is still plain", "kept", done.Kept, "because", err)
	} else {
		j.logger.Info("removed the old store, which was plain", "path", done.Kept)
	}
}

func (j *job) toBolt() error {
	var src *offline.Source
	err := j.await(func() (err error) {
		if storedir.IsBolt(j.fs, j.path) {
			return nil
		}
		src, err = offline.OpenDecrypted(j.fs, j.path, j.opts.KeyWrapper)
		return err
	})
	if err != nil || src == nil {
		return err
	}
	defer src.Close()
	if err := src.MakeBigEndian(j.opts.Keys, j.opts.Uint64Keys); err != nil {
		return err
	}
	for _, hold := range src.Holds {
		j.logger.Warn("raft-boltdb has no holds, so the export leaves this one out", "hold", hclog.Quote(hold.Name))
	}
	if src.KeyRing != nil {
		j.logger.Warn("raft-boltdb does not encrypt, so the export is plain")
	}
	done, err := j.run(src, offline.BoltOutput{}, true)
	if err != nil || j.opts.DryRun {
		return err
	}
	j.logger.Info("exported to raft-boltdb; putting the old store back would undo votes",
		"path", j.path, "entries", done.Entries, "kept", done.Kept)
	return nil
}

func (j *job) fromStores(logs raft.LogStore, stable raft.StableStore) error {
	if logs == nil || stable == nil {
		return errors.New("FromStores needs a LogStore and a StableStore")
	}
	vacant := func() error {
		if is, err := storedir.Vacant(j.fs, j.path); err != nil || is {
			return err
		}
		return fmt.Errorf("%s: %w: the new store needs a path of its own", j.path, fs.ErrExist)
	}
	if err := j.await(vacant); err != nil {
		return err
	}
	src, err := j.openStores(logs, stable)
	if err != nil {
		return err
	}
	unchanged := src.LastCheck
	src.LastCheck = func() error { return errors.Join(vacant(), unchanged()) }
	done, err := j.run(src, j.newStore(), false)
	if err != nil || j.opts.DryRun {
		return err
	}
	j.logger.Info("copied to lowtide; going back to the old store would undo votes", "path", j.path, "entries",
		done.Entries)
	if j.opts.KeyWrapper != nil {
		j.logger.Warn("the new store is encrypted, but the old one is as it was: remove it once the node runs")
	}
	return nil
}

// await finishes an interrupted swap and runs try, until neither meets a lock.
func (j *job) await(try func() error) error {
	if j.path == "" {
		return errors.New("the path is empty")
	}
	if err := j.opts.TimeFormat.check(); err != nil {
		return err
	}
	return storedir.Await(j.ctx, j.opts.LockTimeout, func() error {
		if j.opts.DryRun {
			return try()
		}
		if _, err := storedir.FinishSwap(j.fs, j.path); err != nil {
			return err
		}
		before := j.fileOrDir()
		err := try()
		if err != nil && (storedir.SwapPlanned(j.fs, j.path) || j.fileOrDir() != before) {
			return fmt.Errorf("%s: %w", j.path, vfs.ErrLocked) // another's swap came between
		}
		return err
	})
}

// fileOrDir is what every swap of a migration changes.
func (j *job) fileOrDir() (is struct{ file, dir, wal bool }) {
	info, err := j.fs.Stat(j.path)
	is.file, is.dir, is.wal = err == nil && !info.Dir, info.Dir, storedir.IsWAL(j.fs, j.path)
	return is
}
