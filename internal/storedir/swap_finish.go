package storedir

import (
	"fmt"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/vfs"
)

// FinishSwap completes or calls off a swap of path that a crash interrupted, and
// reports whether there was one. It gives vfs.ErrLocked while one is under way.
// The caller holds no lock on path.
func FinishSwap(fsys vfs.FS, path string) (found bool, err error) {
	s := at(fsys, path)
	if is, err := look(fsys, s.planName()); err != nil || is == nothing {
		return false, err
	}
	if swapUnderWay(fsys, path) {
		return true, fmt.Errorf("%s: %w", s.Path, vfs.ErrLocked)
	}
	if err := s.start(fsys); err != nil {
		return true, err
	}
	defer s.end() //nolint:errcheck // nothing was written through what it closes
	now, err := s.survey()
	if err != nil {
		return true, err
	}
	for _, name := range []string{s.Path, s.Copy} {
		if name == s.Path && now.path == directory && now.vacant {
			continue // a lock would put a file in it
		}
		unlock, err := s.lock(name)
		if err != nil {
			return true, err
		}
		defer unlock()
	}
	return true, s.settle()
}

// swapUnderWay reports whether a swap is running that may have had to unlock path.
// Whoever locks a directory asks this next, and gives way if it is true.
func swapUnderWay(fsys vfs.FS, path string) bool {
	return !vfs.MovesLocked && vfs.Fenced(fsys, at(fsys, path).fenceName())
}

// SwapPlanned reports whether a swap of path is under way, or was at a crash.
func SwapPlanned(fsys vfs.FS, path string) bool {
	is, _ := look(fsys, at(fsys, path).planName())
	return is != nothing
}

// Vacant reports whether path holds nothing, or an empty file or directory.
func Vacant(fsys vfs.FS, path string) (bool, error) {
	now, err := at(fsys, path).survey()
	return now.vacant, err
}

// PendingSwap returns an error if path is vacant while a copy for it stands by.
// Such a path must not be taken for a new store, nor for a mistyped one.
func PendingSwap(fsys vfs.FS, path string) error {
	s := at(fsys, path)
	if is, err := look(fsys, s.Copy); err != nil || is == nothing {
		return err
	}
	if now, err := s.survey(); err != nil || !now.vacant {
		return err
	}
	if _, planned, err := s.readPlan(); err != nil {
		return err
	} else if planned {
		return fmt.Errorf(`%s was being replaced by %s: open it for writing, or run "lowtide migrate %s", to finish`,
			s.Path, s.Copy, errs.ShellWord(s.Path))
	}
	return fmt.Errorf("the copy for %s is unfinished: run the migration again (or the restore), "+
		"or remove %s to start empty", s.Path, s.Copy)
}

// settle carries out what is left of the plan, if there is one, and removes it.
func (s *Swap) settle() error {
	if is, err := look(s.fs, s.planName()); err != nil || is == nothing {
		return err
	}
	p, planned, err := s.readPlan()
	if err == nil && planned {
		err = s.resume(p)
	}
	if err != nil {
		return err
	}
	return s.dropPlan()
}

func (s *Swap) resume(p plan) error {
	now, err := s.survey()
	if err != nil || now.copy == nothing {
		return err
	}
	exchanged := now.copy != p.Copy // and so the old one has the copy's name
	if p.WAL {
		if exchanged, err = holdsWAL(s.fs, s.Copy); err != nil {
			return err
		}
	}
	if exchanged {
		kept, err := KeptName(s.fs, s.Path, p.Suffix)
		if err != nil {
			return err
		}
		return s.rename(s.Copy, kept)
	}
	kept, err := look(s.fs, s.Path+p.Suffix)
	if err != nil || kept == nothing && !now.vacant {
		return err // nothing has moved, and the old one may have been written to since
	}
	return s.moveIn()
}

func (s *Swap) errTaken() error {
	return fmt.Errorf("%s was made anew while %s was about to take its place: "+
		"the data is in the latter, so move the former away and try again", s.Path, s.Copy)
}
