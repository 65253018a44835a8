package raftnode

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/migrate"
	"github.com/lowtide/lowtide/snapstore"
)

// open opens the node's stores, and refuses those that raft must not run on.
func (n *Node) open(files offline.Files, opts Options) (err error) {
	n.Snapshots, err = openSnapshots(files, opts)
	if errors.Is(err, lowtide.ErrWrongKey) {
		return withNeededKey(err, files.Path, opts)
	}
	if err != nil {
		return err
	}
	snapshots := ondisk.Behind(n.Snapshots).(*snapdir.Store)
	resumeEncryption := snapshots.Pause() // until the log has accepted the key
	opts.Store.Retention.Snapshots = n.Snapshots
	n.Store, err = openStore(files, opts)
	if err == nil {
		err = n.checkStores(files)
	}
	if err == nil {
		resumeEncryption()
	}
	return err
}

// withNeededKey replaces the snapshots' refusal of a key with the log's, if that refuses it too.
// Only the log records the fingerprint of the key that it needs.
func withNeededKey(refusal error, path string, opts Options) error {
	store, err := lowtide.Open(path, lowtide.Options{ReadOnly: true, Keys: opts.Store.Keys, Logger: opts.Store.Logger})
	if errors.Is(err, lowtide.ErrWrongKey) {
		return err
	}
	if err != nil {
		return refusal
	}
	return errors.Join(refusal, store.Close())
}

// openSnapshots opens the snapshots under the log's lock. They have none of their own, and
// opening them would remove the one that a running node is writing.
func openSnapshots(files offline.Files, opts Options) (*snapstore.Store, error) {
	lock, err := files.KeepNodeOut(opts.Store.LockTimeout)
	if errors.Is(err, lowtide.ErrLocked) {
		return nil, err
	}
	if err == nil { // otherwise there is no log yet, or openStore will say what is wrong with it
		defer lock.Close()
	}
	return snapstore.Open(filepath.Dir(files.Path), opts.Snapshots)
}

// openStore opens the log, which it first migrates if it is raft-boltdb's or raft-wal's.
func openStore(files offline.Files, opts Options) (*lowtide.Store, error) {
	store, err := lowtide.Open(files.Path, opts.Store)
	if !errors.Is(err, lowtide.ErrNotStore) {
		return store, err
	}
	migration := migrate.Options{
		LockTimeout: opts.Store.LockTimeout, SegmentSize: opts.Store.SegmentSize, KeyWrapper: opts.Keys,
		Logger: opts.Store.Logger, LeaveBuckets: opts.LeaveBuckets,
	}
	if files.IsWAL() {
		err = migrate.FromWAL(context.Background(), files.Path, migration)
	} else if files.IsBolt() {
		err = migrate.FromBolt(context.Background(), files.Path, migration)
	}
	if err != nil {
		return nil, err
	}
	return lowtide.Open(files.Path, opts.Store)
}
