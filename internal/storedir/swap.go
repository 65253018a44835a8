package storedir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"github.com/lowtide/lowtide/internal/vfs"
)

// The flushes of a swap, in order.
const (
	// FlushOldPlan keeps an earlier plan from coming back to describe a new copy.
	FlushOldPlan vfs.Flush = "removal of an earlier plan"
	// FlushCopy keeps the copy's bytes, or the names in it.
	FlushCopy vfs.Flush = "copy to swap in"
	// FlushPlan keeps the plan's bytes.
	FlushPlan vfs.Flush = "plan of a swap"
	// FlushPlanName keeps the plan's name and the copy's before anything moves.
	FlushPlanName vfs.Flush = "name of a plan"
	// FlushMoves keeps the moves before the plan goes.
	FlushMoves vfs.Flush = "moves of a swap"
)

// CopySuffix is what a path gains for the name of its copy.
const CopySuffix = ".lowtide-new"

const planSuffix, fenceSuffix = ".lowtide-swap", ".lowtide-lock"

// Swap replaces a file or a directory with a copy built beside it. Two names beside the
// path are in use meanwhile:
//
//	<path>.lowtide-new    the copy
//	<path>.lowtide-swap   the plan: the copy is complete, and where the old one goes
//
// On Windows a directory has to be unlocked before it can move. There a third name,
// <path>.lowtide-lock, keeps others away for as long as the swap runs.
//
// A file and a directory trade places in one step where the platform can, so
// that even a program that knows nothing of plans never finds the path vacant.
// So do raft-wal's directory and a store. Otherwise the old one moves out and the copy moves
// in. Two stores always go that way: after an exchange, nothing would tell which is which.
type Swap struct {
	// Path is what is replaced, with symbolic links followed.
	Path string
	// Copy is where the caller builds its replacement.
	Copy string
	// FS is what the caller builds the copy through. It holds the parent directory
	// open until Commit has worked or Abort has returned, and gives what it
	// creates to the owner of Path.
	FS vfs.Dir
	// Source, if set, is the caller's lock on Path and all that it has open there.
	// Commit closes it early where the platform cannot rename it otherwise, so it
	// must bear a second Close.
	Source io.Closer
	// LastCheck, if set, runs just before the first move, and can call it off. The caller
	// checks there that Path still leads to what it copied.
	LastCheck func() error

	fs        vfs.FS // FS, once the swap has started
	fence     io.Closer
	locks     []io.Closer
	ended     bool
	exchanged bool // the caller's lock is on what has the copy's name
}

func at(fsys vfs.FS, path string) *Swap {
	path = Resolve(fsys, path)
	return &Swap{Path: path, Copy: path + CopySuffix, fs: fsys}
}

// BeginSwap starts to replace path, and clears away what an earlier attempt left.
// The caller has run FinishSwap and then locked path. It holds that lock until
// Commit or Abort has returned.
func BeginSwap(fsys vfs.FS, path string) (*Swap, error) {
	s := at(fsys, path)
	err := s.start(Like(fsys, s.Path))
	if err != nil {
		return nil, err
	}
	err = s.clear()
	if err == nil {
		err = s.flushNames(FlushOldPlan)
	}
	if err != nil {
		return nil, errors.Join(err, s.end())
	}
	return s, nil
}

// start takes what a swap holds until its end.
func (s *Swap) start(fsys vfs.FS) (err error) {
	s.FS, err = vfs.OpenDir(fsys, filepath.Dir(s.Path))
	if err != nil {
		return err
	}
	s.fs = s.FS
	s.fence, err = vfs.Fence(fsys, s.Path+fenceSuffix)
	if err != nil {
		return errors.Join(err, s.FS.Close())
	}
	return nil
}

func (s *Swap) end() error {
	s.unlock()
	s.ended = true
	return errors.Join(s.fence.Close(), s.FS.Close())
}

// Commit puts the copy at the path, durably, and returns where the old one is
// kept. The copy is closed and, if it is a directory, its files are flushed.
// If the path is vacant nothing is kept, and with no suffix it must be.
// After an error, call Abort.
func (s *Swap) Commit(suffix string) (kept string, err error) {
	// With both locked, whichever is at the path stays shut until the end.
	if err := s.lock(s.Copy); err != nil {
		return "", err
	}
	defer s.unlock()
	now, err := s.survey()
	if err == nil {
		err = s.flushCopy(now.copy)
	}
	if err == nil && !now.vacant && suffix != "" {
		kept, err = s.writePlan(suffix, now.copy)
	}
	if err == nil && s.LastCheck != nil {
		err = s.LastCheck()
	}
	if err == nil {
		err = s.move(now, kept)
	}
	if err == nil {
		err = s.dropPlan()
	}
	if err != nil {
		return "", err
	}
	return kept, s.end()
}

// move gives the old one the name kept, if there is one, and the copy the path.
func (s *Swap) move(now state, kept string) error {
	if kept == "" {
		return s.moveIn()
	}
	if s.Source != nil && now.path != file && !vfs.MovesLocked {
		if err := s.Source.Close(); err != nil {
			return err
		}
	}
	if now.path != now.copy {
		err := s.fs.Exchange(s.Path, s.Copy)
		if err == nil {
			s.exchanged = true
			return s.rename(s.Copy, kept)
		} else if !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	if err := s.rename(s.Path, kept); err != nil {
		return err
	}
	return s.moveIn()
}

// moveIn gives the copy a vacant path.
func (s *Swap) moveIn() error {
	vacant, err := Vacant(s.fs, s.Path)
	if err == nil && !vacant {
		return fmt.Errorf("%s was made anew while %s was about to take its place: "+
			"the data is in the latter, so move the former away and try again", s.Path, s.Copy)
	}
	if err == nil {
		err = vfs.Unlink(s.fs, s.Path)
	}
	if err != nil {
		return err
	}
	return s.rename(s.Copy, s.Path)
}

// Abort removes the copy, unless the moves have begun: then it finishes them.
// After a Commit that worked it does nothing.
func (s *Swap) Abort() error {
	if s.ended {
		return nil
	}
	return errors.Join(s.clear(), s.end())
}

func (s *Swap) clear() error {
	defer s.unlock()
	err := s.lock(s.Copy)
	if err == nil {
		err = s.settle()
	}
	if err != nil {
		return err
	}
	if err := vfs.RemoveAll(s.fs, s.Copy); !errors.Is(err, fs.ErrExist) {
		return err
	}
	s.unlock() // NFS keeps the lock's file under another name while it is open
	return vfs.RemoveAll(s.fs, s.Copy)
}

// rename tries again with nothing open if it is refused. Like Windows, an SMB server
// renames no directory with an open file in it, and a lock is such a file. Its
// refusal then keeps the swap away from what another process uses.
func (s *Swap) rename(from, to string) error {
	rename := func() error { return s.fs.Rename(from, to) }
	if err := vfs.Patiently(rename); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	s.unlock()
	if s.Source != nil {
		if err := s.Source.Close(); err != nil {
			return err
		}
	}
	return rename()
}

func (s *Swap) flushCopy(is kind) error {
	if is == directory {
		return s.fs.SyncDir(s.Copy, FlushCopy)
	}
	f, err := s.fs.Open(s.Copy, vfs.Write)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(FlushCopy), f.Close())
}

func (s *Swap) flushNames(why vfs.Flush) error { return s.fs.SyncDir(filepath.Dir(s.Path), why) }

// lock locks name if it exists. On a file this is the lock that bolt takes.
func (s *Swap) lock(name string) error {
	if !vfs.MovesLocked || s.exchanged {
		return nil
	}
	held, err := Like(s.fs, name).Lock(name, false)
	if isMissing(err) || errors.Is(err, vfs.ErrNoSpace) { // with no room for a lock, nobody holds one
		return nil
	}
	if err == nil {
		s.locks = append(s.locks, held)
	}
	return err
}

func (s *Swap) unlock() {
	for _, held := range s.locks {
		_ = held.Close() // nothing was written through it
	}
	s.locks = nil
}
