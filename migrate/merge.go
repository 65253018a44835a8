package migrate

import (
	"context"
	"errors"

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
	if err != nil || merged && logs.Format == offline.StoreFormat {
		return err
	}
	wasPlain := logs.KeyRing == nil
	logs.KeyRing = nil // it is read in plain, and the result gets a ring of its own
	done, err := j.run(logs, j.newStore(), true)
	if err != nil || j.opts.DryRun {
		return err
	}
	j.logger.Info("merged the stable store into the log; going back to it would undo votes",
		"path", j.path, "stable", stablePath, "kept", done.Kept)
	if wasPlain {
		j.removePlain(logs, done)
	}
	if j.opts.KeyWrapper != nil && stable.KeyRing == nil {
		j.logger.Warn("the new store is encrypted, but the stable store is still plain: remove it once the node runs",
			"stable", stablePath)
	}
	return nil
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
