package offline

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// loadStore opens the store as it is stored, without a key or a lock.
func loadStore(_ context.Context, s *Source) error {
	if err := s.checkIsStore(); err != nil {
		return err
	}
	s.Format = StoreFormat
	// It reads in large pieces, and what is mapped would only count as its memory.
	config := ondisk.At(s.FS, s.Path)
	config.Keyless, config.MaxMappedBytes = true, 1
	store, err := ondisk.OpenReadOnly(config)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, store)
	return s.pin(store)
}

// pin makes s the present state of a store. It passes a log of any size through little memory, and a
// node in this process frees none of it until Close.
func (s *Source) pin(store *ondisk.Store) error {
	corrections, err := store.Log.Meta().Corrections()
	if err != nil {
		return cmp.Or(store.Log.Closed(), err)
	}
	stored, err := store.Stored()
	if err != nil {
		return err
	}
	s.closers = append(s.closers, releaser(stored.Release))
	log := stored.Log
	s.Format, s.store, s.state, s.Summary = StoreFormat, store, stored.State, stored.Summary
	s.Bounds, s.Entries, s.size = Range{First: log.First(), Last: log.Last()}, log.Entries(), log.Weight()
	s.Holds, s.Flags, s.KeyRing = store.Log.Meta().Holds(), stored.Flags, stored.KeyRing
	s.eachKey = stored.EachKey
	s.eachEntry = func(from uint64, visit func(Entry) error) error {
		return stored.Stream(from, func(entry *raft.Log, at time.Time) error {
			return visit(Entry{Log: entry, Stored: corrections.Real(at)})
		})
	}
	return nil
}

type releaser func()

func (release releaser) Close() error {
	release()
	return nil
}

// lockStore keeps a node from starting on the store, or fails if one runs.
func lockStore(ctx context.Context, s *Source) error {
	if _, err := storedir.FinishSwap(s.FS, s.Path); err != nil {
		return err
	}
	if err := s.checkIsStore(); err != nil {
		return err
	}
	return lockAsItIs(ctx, s)
}

// lockAsItIs is lockStore that changes nothing, for a dry run.
func lockAsItIs(_ context.Context, s *Source) error {
	held, err := storedir.Lock(s.FS, s.Path, false)
	if err == nil {
		s.closers, s.LastCheck, s.locked = append(s.closers, held), held.FS.InPlace, true
	}
	return err
}

// BackupOf returns a backup of a node that runs in this process.
func BackupOf(store *ondisk.Store, snapshots raft.SnapshotStore) *Backup {
	path := store.Log.Path()
	dir := cmp.Or(dirOf(snapshots), filepath.Join(filepath.Dir(path), snapdir.Dir))
	var keys seal.Wrapper
	if store.Log.Meta().KeyRing() != nil {
		keys = store.Config.Keys
	}
	open := func() (*Source, error) {
		src := new(Source)
		return src, src.pin(store)
	}
	return &Backup{
		Keys: keys, open: open, snapshots: snapshotsOf(snapshots), files: Files{FS: vfs.OS{}, Path: path, Snapshots: dir},
	}
}
