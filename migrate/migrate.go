// Package migrate moves a node's log and stable keys between raft-boltdb and
// lowtide, and into lowtide from any other store.
//
// Every migration locks its source, checks for room, builds a copy beside the
// path, reads the copy back to compare every entry and key, and only then swaps
// it in. An error before the swap leaves the source as it was. After a crash at
// any step the path holds all of the data in one form or the other, or the next
// writable open puts it there.
//
// The source is kept as <path>.stale-<last index>. Never put it back once the
// node has run: that would undo its votes. The way back is ToBolt.
package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// FromBolt replaces the file that raft-boltdb v1 or v2 wrote at path with a
// lowtide store. It returns nil if path is a store already. A damaged file gives
// lowtide.ErrCorrupt, and too little room lowtide.ErrNoSpace.
func FromBolt(ctx context.Context, path string, opts Options) error {
	return wrap(newJob(ctx, path, opts).fromBolt())
}

// ToBolt replaces the lowtide store at path with a raft-boltdb file, in the time
// format that came in (see Options.TimeFormat). It returns nil if path is a bolt
// file already. Holds and the history of the membership have no place in that file.
func ToBolt(ctx context.Context, path string, opts Options) error {
	return wrap(newJob(ctx, path, opts).toBolt())
}

// FromStores makes a lowtide store at path from any other store, which raft must
// not be using. It copies the log, the term and the vote, and the keys named in
// opts. If path holds anything, it gives fs.ErrExist.
func FromStores(ctx context.Context, path string, logs raft.LogStore, stable raft.StableStore, opts Options) error {
	return wrap(newJob(ctx, path, opts).fromStores(logs, stable))
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("migrate: %w", err)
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
	if len(file.Foreign) > 0 {
		j.logger.Warn("buckets that raft-boltdb did not make stay behind in the old file", "buckets", file.Foreign)
	}
	src := boltSource(file)
	src.held, src.lastCheck = file, file.Alone
	if err := j.run(src, storeTarget{j, j.opts.TimeFormat.isNew(src)}); err != nil || j.opts.DryRun {
		return err
	}
	j.logger.Info(`migrated to lowtide; putting the old file back would undo votes, so roll back with "lowtide export"`,
		"path", j.path, "entries", j.progress.Entries, "kept", j.progress.Kept)
	if j.opts.KeyWrapper != nil {
		j.logger.Warn("the new store is encrypted, but the old file is still plain: remove it once the node runs", "kept", j.progress.Kept)
	}
	return nil
}

func (j *job) toBolt() error {
	var held *lockedStore
	err := j.await(func() (err error) {
		if storedir.IsBolt(j.fs, j.path) {
			return nil
		}
		held, err = j.lockStore()
		return err
	})
	if err != nil || held == nil {
		return err
	}
	defer held.Close()
	for _, hold := range held.Log.Meta().Holds() {
		j.logger.Warn("raft-boltdb has no holds, so the export leaves this one out", "hold", hclog.Quote(hold.Name))
	}
	if held.Log.Meta().Ring() != nil {
		j.logger.Warn("raft-boltdb does not encrypt, so the export is plain")
	}
	src := storeSource(held.Store)
	src.held, src.lastCheck = held, held.dir.FS.InPlace
	if err := j.run(src, boltTarget{j, j.opts.TimeFormat.isNew(src)}); err != nil || j.opts.DryRun {
		return err
	}
	j.logger.Info("exported to raft-boltdb; putting the old store back would undo votes",
		"path", j.path, "entries", j.progress.Entries, "kept", j.progress.Kept)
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
	src, err := foreignSource(j.ctx, logs, stable, j.opts)
	if err != nil {
		return err
	}
	unchanged := src.lastCheck
	src.lastCheck = func() error { return errors.Join(vacant(), unchanged()) }
	if err := j.run(src, storeTarget{j, j.opts.TimeFormat.isNew(src)}); err != nil || j.opts.DryRun {
		return err
	}
	j.logger.Info("copied to lowtide; going back to the old store would undo votes", "path", j.path, "entries", j.progress.Entries)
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
func (j *job) fileOrDir() (is struct{ file, dir bool }) {
	info, err := j.fs.Stat(j.path)
	is.file, is.dir = err == nil && !info.Dir, info.Dir
	return is
}

func (j *job) lockStore() (*lockedStore, error) {
	dir, err := storedir.Lock(j.fs, j.path, false)
	if err != nil {
		return nil, err
	}
	store, err := j.openForReading(dir.FS, j.path)
	if err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return &lockedStore{Store: store, dir: dir}, nil
}

func (j *job) openForReading(fsys vfs.FS, path string) (*private.Store, error) {
	return private.Open(path, lowtide.Options{ReadOnly: true, Keys: j.opts.KeyWrapper}, private.Env{FS: fsys})
}
