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
//  3. A stable store that lies apart is made. The snapshot's ID is noted in the marker,
//     and then the snapshot is written.
//  4. The copy takes the store's name. That completes the node, and the marker goes.
//
// A failed restore undoes these in reverse, and so does the next one after a crash. If that
// finds the marker beside a whole node, it succeeds if the node is just what it would have made.

// StoreName is the name of the store in the usual layout.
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
	dir, marker              string
	layout                   Layout
	store, stable, snapshots string // by the layout
	lock                     io.Closer
	made                     []string // the directories that were not there before
	swap                     *storedir.Swap
	committing               bool  // step 4 has begun
	occupied                 error // the refusal of a node that a restore may have completed before it was cut off
}

// claim is step 1. After an error the directory is as it was.
func claim(fsys vfs.FS, dir string) (*destination, error) {
	dir = vfs.Resolve(fsys, dir)
	s := &destination{fs: vfs.Like(vfs.Like(fsys, dir), filepath.Dir(dir)), dir: dir, marker: filepath.Join(dir, markerName)}
	s.use(Layout{})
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
		err = s.useNoted()
		if err == nil {
			err = s.checkVacant()
		}
		s.noteOccupied(err)
		if s.occupied != nil {
			return s, nil
		}
		if errors.Is(err, errComplete) {
			err = errors.Join(err, s.release())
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

var (
	errComplete = errors.New("already holds a node")
	// errHasSnapshot leaves the marker, since a restore's own store may lie unfinished beside that snapshot.
	errHasSnapshot = errors.New("already holds a node, since it has snapshot")
)

// noteOccupied keeps err if it refuses a node that lies beside an earlier restore's marker.
func (s *destination) noteOccupied(err error) {
	refused := errors.Is(err, errComplete) || errors.Is(err, errHasSnapshot)
	if refused && !slices.Contains(s.made, s.marker) {
		s.occupied = err
	}
}

func (s *destination) checkVacant() error {
	dir := s.dir
	if vacant, err := storedir.Vacant(s.fs, s.store); err != nil {
		return err
	} else if !vacant || storedir.SwapPlanned(s.fs, s.store) {
		return fmt.Errorf("%s %w, since it has %s: restore into an empty directory", dir, errComplete,
			s.layout.Spelled().Log)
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
			return fmt.Errorf("%s %w %s: restore into an empty directory", dir, errHasSnapshot, snapshot.ID)
		}
	}
	return nil
}

// checkNoOtherLog refuses a log or a stable store that the program would go on with. It needs the
// backup's layout, to tell what an earlier attempt has built.
func (s *destination) checkNoOtherLog() error {
	found, err := storedir.Survey(s.fs, s.dir)
	for _, f := range found {
		if f.Path == s.stable || f.Path != s.dir && CopySuffixes.MatchString(filepath.Base(f.Path)) {
			continue
		}
		what := DescribeLog(s.fs, f)
		if what != "" {
			return fmt.Errorf("%s %w under other names, since %s: restore into an empty directory",
				s.dir, errComplete, what)
		}
	}
	return err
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

// begin undoes any earlier attempt, and starts the swap of step 2.
func (s *destination) begin() (err error) {
	if err := s.makeParents(); err != nil {
		return err
	}
	if err := s.undo(); err != nil {
		return err
	}
	s.swap, err = storedir.BeginSwap(s.fs, s.store)
	return err
}

// clear takes back all that this restore or an earlier one has built.
func (s *destination) clear() error {
	if s.swap == nil {
		if err := s.begin(); err != nil {
			return err
		}
	}
	return s.undo()
}

// makeSnapshots returns the directory for the snapshot, which may be one in the store's copy.
func (s *destination) makeSnapshots() (string, error) {
	if !s.layout.nested() {
		return s.snapshots, s.makeDir(s.snapshots)
	}
	dir := filepath.Join(s.swap.Copy, snapdir.Dir)
	return dir, s.fs.Mkdir(dir)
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
	if err == nil {
		err = s.removeStable()
	}
	if err != nil || s.swap == nil {
		return err
	}
	swap := s.swap
	s.swap = nil
	if err := swap.Abort(); err != nil {
		return err
	}
	return s.fs.SyncDir(filepath.Dir(swap.Path), flushUndone)
}

// abandon ends a restore that failed. What it cannot remove stays marked.
func (s *destination) abandon() error {
	vacant, err := storedir.Vacant(s.fs, s.store)
	if err == nil && s.swap != nil && !vacant {
		_, err = s.fs.Stat(s.swap.Copy)
		if errors.Is(err, fs.ErrNotExist) && !s.committing { // another has made a node here meanwhile
			return errors.Join(s.swap.Abort(), s.release())
		}
		if errors.Is(err, fs.ErrNotExist) { // the commit failed after its rename
			err = s.fs.Rename(s.swap.Path, s.swap.Copy)
			if err == nil {
				err = s.fs.SyncDir(filepath.Dir(s.swap.Path), flushUndone)
			}
		}
	}
	if err == nil {
		err = s.clear()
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
	// The notes of snapshots go first, since only the layout tells that their node is complete.
	noted, err := s.noted()
	for _, id := range noted {
		err = errors.Join(err, s.fs.Remove(filepath.Join(s.marker, id)))
	}
	if err == nil && s.layout != (Layout{}) {
		err = s.fs.SyncDir(s.marker, flushLayout)
	}
	if err == nil {
		err = vfs.Unlink(s.fs, filepath.Join(s.marker, layoutNote))
	}
	if err != nil {
		return err
	}
	return s.fs.Remove(s.marker)
}
