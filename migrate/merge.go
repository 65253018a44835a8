package migrate

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Merge replaces the log at path with one lowtide store that also has all keys of the node's
// stable store. Each of the two is a raft-boltdb file or a lowtide store. It returns nil if path
// has those keys already, and refuses a stable store whose term is behind.
//
// The stable store stays as it is, and is stale once the node has run on the result alone.
// Options.KeyWrapper opens both stores, and encrypts the result.
func Merge(ctx context.Context, path, stable string, opts Options) error {
	return wrap(newJob(ctx, path, opts).merge(stable))
}

func (j *job) merge(stablePath string) error {
	if stablePath == "" || vfs.Resolve(j.fs, stablePath) == j.path {
		return errors.New("a merge needs the paths of two stores")
	}
	var logs, stable *offline.Source
	err := j.await(func() (err error) {
		if logs, err = j.openEither(j.path); err != nil {
			return err
		}
		if stable, err = j.openEither(stablePath); err != nil {
			return errors.Join(err, logs.Close())
		}
		return nil
	})
	if err != nil {
		return err
	}
	defer logs.Close()
	defer stable.Close()
	merged, err := logs.Merge(stable)
	if err != nil {
		return err
	}
	if merged && logs.Format == offline.StoreFormat {
		return j.removePlainLogs(logs)
	}
	logs.KeyRing = nil // it is read in plain, and the result gets a ring of its own
	done, err := j.run(logs, j.newStore(), true)
	if err != nil || j.opts.DryRun {
		return err
	}
	j.logger.Info("merged the stable store into the log; going back to it would undo votes",
		"path", j.path, "stable", stablePath, "kept", done.Kept)
	if j.opts.KeyWrapper != nil {
		_ = logs.Close() // it was only read
		j.removeStale(done.LastIndex)
	}
	if j.opts.KeyWrapper != nil && stable.KeyRing == nil {
		j.logger.Warn("the new store is encrypted, but the stable store is still plain: remove it once the node runs",
			"stable", stablePath)
	}
	return nil
}

// removePlainLogs finishes a merge that was cut off after its swap, once all of the result has been read.
func (j *job) removePlainLogs(merged *offline.Source) error {
	if merged.KeyRing == nil || j.opts.DryRun {
		return nil
	}
	err := merged.Walk(j.ctx, offline.WholeLog, func(offline.Entry) error { return nil })
	if err == nil && len(merged.Damage()) == 0 {
		j.removeStale(merged.Bounds.Last)
	}
	return err
}

// removeStale removes the plain logs that this merge and earlier migrations have kept. The store's next
// writer cannot be left to do that, since the log may have another name by then.
func (j *job) removeStale(last uint64) {
	copies, err := storedir.Node{FS: j.fs, Path: j.path, Reached: last}.PlainCopies()
	for _, c := range copies {
		switch {
		case !strings.HasPrefix(c.Path, j.path+storedir.StaleSuffix):
		case c.KeptBecause != "":
			err = errors.Join(err, fmt.Errorf("%s: %s", c.Path, c.KeptBecause))
		default:
			err = errors.Join(err, c.Remove(j.fs))
		}
	}
	if err != nil {
		j.logger.Warn("the new store is encrypted, but an old log is still plain", "because", err)
	}
}

// openEither locks a lowtide store or a bolt file against its node, and opens it in plain.
func (j *job) openEither(path string) (src *offline.Source, err error) {
	if storedir.IsBolt(j.fs, path) {
		src, err = j.openBolt(path)
	} else {
		src, err = offline.OpenDecrypted(j.fs, path, j.opts.KeyWrapper)
	}
	if err != nil {
		return nil, err
	}
	src.Path = path
	return src, nil
}

func (j *job) openBolt(path string) (*offline.Source, error) {
	file, err := boltfile.Open(path, true)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(file.Alone(), j.checkBuckets(path, file)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	src := offline.BoltSource(file)
	src.LastCheck = file.Alone
	return src, nil
}
