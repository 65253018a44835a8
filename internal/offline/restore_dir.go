package offline

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/lowtide/lowtide/internal/snapdir"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// A node has two names, its store and its snapshots, and no rename makes both. So:
//
//  1. The marker is made. It is the lock, and says that what follows is a restore's.
//  2. The store is built as a swap's copy. From then on Open refuses the vacant path.
//  3. The snapshot's ID is noted in the marker, and then the snapshot is written.
//  4. The copy takes the store's name. That completes the node, and the marker goes.
//
// A failed restore undoes these in reverse, and so does the next one after a crash.

// StoreName is the name of the store that Restore makes.
const StoreName = "raft.db"

const markerName = "lowtide-restore"

const (
	// flushDirectory keeps a directory before anything is built in it, or relies on it.
	flushDirectory vfs.Flush = "directory of a restore"
	// flushNoted keeps the snapshot's ID in the marker before the snapshot exists.
	flushNoted vfs.Flush = "snapshot of a restore"
	// flushUndone keeps the copy's removal before the marker goes.
	flushUndone vfs.Flush = "removal of a restore"
)

// destination is the directory that a restore fills.
type destination struct {
	fs                       vfs.FS
	store, snapshots, marker string
	lock                     io.Closer
	made                     []string // the directories that were not there before
	swap                     *storedir.Swap
}

// claim is step 1. After an error the directory is as it was.
func claim(fsys vfs.FS, dir string) (*destination, error) {
	dir = vfs.Resolve(fsys, dir)
	s := &destination{
		fs:    vfs.Like(vfs.Like(fsys, dir), filepath.Dir(dir)),
		store: filepath.Join(dir, StoreName), snapshots: filepath.Join(dir, snapdir.Dir),
		marker: filepath.Join(dir, markerName),
	}
	if err := checkDir(fsys, dir); err != nil {
		return nil, err
	}
	err := s.makeDir(dir)
	if err == nil {
		err = s.makeDir(s.marker)
	}
	if err == nil {
		s.lock, err = s.fs.Lock(s.marker, false)
	}
	if errors.Is(err, vfs.ErrLocked) {
		return nil, fmt.Errorf("another restore is at work in %s", dir)
	}
	if err == nil {
		err = s.checkVacant(dir)
		if errors.Is(err, errComplete) {
			err = errors.Join(err, s.release()) // a crash may have come just before that
		} else if err != nil {
			err = errors.Join(err, s.lock.Close())
		}
	}
	if err != nil {
		return nil, errors.Join(err, s.unmake())
	}
	return s, nil
}

// checkDir refuses what cannot be a node's directory. The other commands take the store's
// path, and given that, a restore would make a node where nothing looks for one.
func checkDir(fsys vfs.FS, dir string) error {
	if filepath.Base(dir) == StoreName || storedir.Check(fsys, dir) == nil {
		return fmt.Errorf("%s is the path of a store: give the directory that is to hold %s and %s",
			dir, StoreName, snapdir.Dir)
	}
	if info, err := fsys.Stat(dir); err == nil && !info.Dir {
		return fmt.Errorf("%s is a file: give the directory that is to hold %s and %s", dir, StoreName, snapdir.Dir)
	}
	if _, err := fsys.Stat(filepath.Dir(dir)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s cannot be made, because its parent is missing: %w", dir, err)
	}
	return nil
}

func (s *destination) makeDir(dir string) error {
	err := s.fs.Mkdir(dir)
	switch {
	case err == nil:
		s.made = append(s.made, dir)
	case !errors.Is(err, fs.ErrExist):
		return err
	}
	// Nobody made dir in a parent that they may not read.
	err = s.fs.SyncDir(filepath.Dir(dir), flushDirectory)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	return nil
}

// unmake removes the directories that were made, as far as they are empty.
func (s *destination) unmake() error {
	for _, dir := range slices.Backward(s.made) {
		err := s.fs.Remove(dir)
		if err != nil && !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

var errComplete = errors.New("already holds a node")

func (s *destination) checkVacant(dir string) error {
	if vacant, err := storedir.Vacant(s.fs, s.store); err != nil {
		return err
	} else if !vacant || storedir.SwapPlanned(s.fs, s.store) {
		return fmt.Errorf("%s %w, since it has %s: restore into an empty directory", dir, errComplete, StoreName)
	}
	if err := storedir.PendingSwap(s.fs, s.store); err != nil && slices.Contains(s.made, s.marker) {
		return err // the copy is not a restore's
	}
	noted, err := s.noted()
	if err != nil {
		return err
	}
	found, err := snapdir.List(s.fs, s.snapshots)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, snapshot := range found {
		if !slices.Contains(noted, snapshot.ID) {
			return fmt.Errorf("%s already holds a node, since it has snapshot %s: restore into an empty directory",
				dir, snapshot.ID)
		}
	}
	return nil
}

// noted returns the IDs of the snapshots that a restore has begun to write.
func (s *destination) noted() (ids []string, err error) {
	entries, err := s.fs.List(s.marker)
	for _, entry := range entries {
		if _, ok := snapdir.ParseName(entry.Name); ok {
			ids = append(ids, entry.Name)
		}
	}
	return ids, err
}

// begin undoes any earlier attempt, and returns the swap of step 2.
func (s *destination) begin() (_ *storedir.Swap, err error) {
	if err := s.undo(); err != nil {
		return nil, err
	}
	if s.swap, err = storedir.BeginSwap(s.fs, s.store); err != nil {
		return nil, err
	}
	return s.swap, s.makeDir(s.snapshots)
}

// note is the first half of step 3.
func (s *destination) note(id string) error {
	if err := vfs.CreateEmpty(s.fs, filepath.Join(s.marker, id)); err != nil {
		return err
	}
	return s.fs.SyncDir(s.marker, flushNoted)
}

// undo takes back steps 3 and 2.
func (s *destination) undo() error {
	noted, err := s.noted()
	for _, id := range noted {
		if err == nil {
			err = snapdir.Remove(s.fs, s.snapshots, id)
		}
		if err == nil {
			err = s.fs.Remove(filepath.Join(s.marker, id))
		}
	}
	if err != nil || s.swap == nil {
		return err
	}
	if err := s.swap.Abort(); err != nil {
		return err
	}
	return s.fs.SyncDir(filepath.Dir(s.swap.Path), flushUndone)
}

// abandon ends a restore that failed. What it cannot remove stays marked.
func (s *destination) abandon() error {
	// A commit can fail after its rename, and the node is then whole.
	vacant, err := storedir.Vacant(s.fs, s.store)
	if err == nil && s.swap != nil && !vacant {
		_, err = s.fs.Stat(s.swap.Copy)
		if errors.Is(err, fs.ErrNotExist) {
			return errors.Join(s.swap.Abort(), s.release())
		}
	}
	if err == nil && s.swap == nil {
		_, err = s.begin() // so that an earlier restore's copy goes too
	}
	if err == nil {
		err = s.undo()
	}
	if err != nil {
		return errors.Join(err, s.lock.Close())
	}
	return errors.Join(s.release(), s.unmake())
}

// release removes the marker.
func (s *destination) release() error {
	if err := s.lock.Close(); err != nil {
		return err
	}
	entries, err := s.fs.List(s.marker)
	for _, entry := range entries {
		err = errors.Join(err, s.fs.Remove(filepath.Join(s.marker, entry.Name)))
	}
	if err != nil {
		return err
	}
	return s.fs.Remove(s.marker)
}
