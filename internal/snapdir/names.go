package snapdir

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/vfs"
)

// A snapshot's directory is named ID.tmp while it is written, then ID, and then
// ID.gone.tmp while it is removed.
const goneSuffix = ".gone" + TempSuffix

// cutTemporary returns the ID in a directory's name, and whether the name is one of
// the two temporary ones.
func cutTemporary(name string) (id string, temporary bool) {
	if id, ok := strings.CutSuffix(name, goneSuffix); ok {
		return id, true
	}
	id, temporary = strings.CutSuffix(name, TempSuffix)
	_, ours := ParseName(id)
	return id, temporary && ours
}

// surplus returns the IDs of the snapshots that can go. Only sound ones count towards
// retain. A damaged one stays until there is a newer that is sound, since it may be
// all that an operator has left to salvage.
func surplus(newestFirst []Snapshot, retain int) (ids []string) {
	sound := 0
	for _, s := range newestFirst {
		switch {
		case sound == retain, sound > 0 && errors.Is(s.Problem, errs.ErrCorrupt):
			ids = append(ids, s.ID)
		case s.Problem == nil:
			sound++
		}
	}
	return ids
}

// publish gives a finished snapshot its name, and reaps the ones that it replaces.
func (s *Store) publish(id string) error {
	return s.tidy(func() error {
		path := filepath.Join(s.dir, id)
		if err := s.fs().Rename(path+TempSuffix, path); err != nil {
			return err
		}
		delete(s.writing, id)
		err := s.reapLocked(flushPublished)
		if err != nil {
			s.retireLocked(id, id)
		}
		return err
	})
}

// tidy changes names under the lock, and then removes what has a temporary name and no sink.
func (s *Store) tidy(changeLocked func() error) error {
	s.mu.Lock()
	err := changeLocked()
	gone := s.sweepLocked()
	s.mu.Unlock()
	s.erase(gone)
	return err
}

// A failure to remove something is only logged from here on. It takes nothing from
// the snapshots that stay, and the next snapshot tries again. On Windows that is the
// usual way for one that is being sent to a follower.

// reapLocked makes the names in the directory durable, and then retires the surplus snapshots.
func (s *Store) reapLocked(why vfs.Flush) error {
	if err := s.fs().SyncDir(s.dir, why); err != nil {
		return err
	}
	found, err := s.listLocked()
	s.warnIf(err, "old snapshots could not be looked for")
	for _, id := range surplus(found, s.opts.Retain) {
		s.retireLocked(id, id)
	}
	return nil
}

// retireLocked gives the directory called name the name of one that is to be erased.
func (s *Store) retireLocked(name, id string) {
	err := s.fs().Rename(filepath.Join(s.dir, name), filepath.Join(s.dir, id+goneSuffix))
	if errors.Is(err, vfs.ErrNoSpace) && name != id {
		// Even a name can need room. This was never a snapshot, so it can go piecemeal.
		err = vfs.RemoveAll(s.fs(), filepath.Join(s.dir, name))
	}
	s.warnIf(err, "an old or unfinished snapshot could not be removed yet")
	if err == nil {
		delete(s.damaged, id)
		delete(s.reported, id)
	}
}

// sweepLocked retires the unfinished snapshots that have no sink, and returns the paths
// of all that is retired. Should another Store be writing one of them, the rename makes
// its Close fail, where removing files under it could let it publish half a snapshot.
func (s *Store) sweepLocked() (gone []string) {
	entries, err := s.fs().List(s.dir)
	s.warnIf(err, "unfinished snapshots could not be looked for")
	for _, entry := range entries {
		id, temporary := cutTemporary(entry.Name)
		if !entry.Dir || !temporary || s.writing[id] {
			continue
		}
		if entry.Name != id+goneSuffix {
			s.retireLocked(entry.Name, id)
		}
		gone = append(gone, filepath.Join(s.dir, id+goneSuffix))
	}
	return gone
}

func (s *Store) erase(gone []string) {
	if len(gone) == 0 {
		return
	}
	err := s.fs().SyncDir(s.dir, flushRetired)
	if err == nil {
		for _, path := range gone {
			err = errors.Join(err, vfs.RemoveAll(s.fs(), path))
		}
	}
	s.warnIf(err, "an old or unfinished snapshot could not be removed yet")
}
