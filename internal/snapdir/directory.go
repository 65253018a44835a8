package snapdir

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/vfs"
)

// fs reaches the directory that the store opened, whatever its path has come to mean.
func (s *Store) fs() vfs.Dir { return *s.held.Load() }

// hold makes the directory if need be, and opens it. What root makes there goes to
// the directory's owner.
func (s *Store) hold() error {
	if err := makeDir(vfs.Like(s.outer, filepath.Dir(s.dir)), s.dir); err != nil {
		return err
	}
	dir, err := vfs.OpenDir(vfs.Like(s.outer, s.dir), s.dir)
	if err != nil {
		return err
	}
	if old := s.held.Swap(&dir); old != nil {
		return (*old).Close()
	}
	return nil
}

// remake makes the directory again if it has been removed, as raft's store does. One
// that was only moved stays in use, and one that has taken its path is somebody else's.
func (s *Store) remake() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return errs.ErrClosed
	}
	gone := s.fs().InPlace()
	if !errors.Is(gone, vfs.ErrGone) || !errors.Is(s.probe(), fs.ErrNotExist) {
		return nil
	}
	if _, err := s.outer.Stat(s.dir); !errors.Is(err, fs.ErrNotExist) {
		return gone
	}
	return s.hold()
}

// Close stops encrypting, and lets go of the directory. Readers that are open go on.
func (s *Store) Close() error {
	s.endLife()
	s.background.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Swap(true) {
		return nil
	}
	return s.fs().Close()
}

// probe finds out whether the directory can be written. A full disk passes, since it
// is no reason not to start.
func (s *Store) probe() error {
	path := filepath.Join(s.dir, "probe"+goneSuffix)
	err := s.fs().Mkdir(path)
	if err == nil || errors.Is(err, fs.ErrExist) || errors.Is(err, vfs.ErrNoSpace) {
		return vfs.RemoveAll(s.fs(), path)
	}
	return err
}

// makeDir makes dir and its missing parents, durably. It flushes the name of the
// deepest one that exists too, which a crashed process may have made.
func makeDir(fsys vfs.FS, dir string) error {
	parent := filepath.Dir(dir)
	_, err := fsys.Stat(dir)
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		err = makeDir(fsys, parent)
		if err == nil {
			err = fsys.Mkdir(dir)
		}
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return vfs.SyncParent(fsys, dir, flushParent)
}
