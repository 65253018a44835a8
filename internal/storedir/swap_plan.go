package storedir

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/vfs"
)

// plan is what a later process needs to finish a swap.
type plan struct {
	// Suffix is what the old one's name gains.
	Suffix string `json:"suffix"`
	// Copy is what the copy is, which tells it from the old one after an exchange.
	Copy kind `json:"copy"`
}

// writePlan makes the plan durable, and returns where that keeps the old one.
func (s *Swap) writePlan(suffix string, copyIs kind) (kept string, err error) {
	kept, err = KeptName(s.fs, s.Path, suffix)
	if err != nil {
		return "", err
	}
	text, _ := json.Marshal(plan{Suffix: kept[len(s.Path):], Copy: copyIs}) // it has only strings
	if err := vfs.WriteFile(s.fs, s.Path+planSuffix, text, FlushPlan); err != nil {
		return "", err
	}
	return kept, s.flushNames(FlushPlanName)
}

// readPlan returns nil for none, and for a torn one: nothing moves before it is flushed.
func (s *Swap) readPlan() (*plan, error) {
	const maxSize = 4096
	text, err := vfs.ReadStart(s.fs, s.Path+planSuffix, maxSize)
	if isMissing(err) {
		return nil, nil
	}
	var p plan
	if err != nil || json.Unmarshal(text, &p) != nil || p.Suffix == "" || strings.ContainsAny(p.Suffix, `/\`) {
		return nil, err
	}
	return &p, nil
}

// dropPlan makes the moves durable, and then removes the plan, if there is one.
func (s *Swap) dropPlan() error {
	if err := s.flushNames(FlushMoves); err != nil {
		return err
	}
	if err := s.fs.Remove(s.Path + planSuffix); !isMissing(err) {
		return err
	}
	return nil
}

// FinishSwap completes or calls off a swap of path that a crash interrupted, and
// reports whether there was one. It gives vfs.ErrLocked while one is under way.
// The caller holds no lock on path.
func FinishSwap(fsys vfs.FS, path string) (found bool, err error) {
	s := at(fsys, path)
	if is, err := look(fsys, s.Path+planSuffix); is == nothing {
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
	if err == nil && (now.path != directory || !now.vacant) { // a lock would put a file in an empty directory
		err = s.lock(s.Path)
	}
	if err == nil {
		err = s.lock(s.Copy)
	}
	if err != nil {
		return true, err
	}
	return true, s.settle()
}

// swapUnderWay reports whether a swap is running that may have had to unlock path.
// Whoever locks a directory asks this next, and gives way if it is true.
func swapUnderWay(fsys vfs.FS, path string) bool {
	return !vfs.MovesLocked && vfs.Fenced(fsys, Resolve(fsys, path)+fenceSuffix)
}

// SwapPlanned reports whether a swap of path is under way, or was at a crash.
func SwapPlanned(fsys vfs.FS, path string) bool {
	is, _ := look(fsys, Resolve(fsys, path)+planSuffix)
	return is != nothing
}

// PendingSwap returns an error if path is vacant while a copy for it stands by.
// Such a path must not be taken for a new store, nor for a mistyped one.
func PendingSwap(fsys vfs.FS, path string) error {
	s := at(fsys, path)
	if is, err := look(fsys, s.Copy); is == nothing {
		return err
	}
	if vacant, err := Vacant(fsys, s.Path); !vacant {
		return err
	}
	p, err := s.readPlan()
	if p != nil {
		return fmt.Errorf(`%s was being replaced by %s: open it for writing, or run "lowtide migrate %s", to finish`,
			s.Path, s.Copy, errs.ShellWord(s.Path))
	}
	return cmp.Or(err, fmt.Errorf("the copy for %s is unfinished: run the migration again (or the restore), "+
		"or remove %s to start empty", s.Path, s.Copy))
}

// settle carries out what is left of the plan, if there is one, and removes it.
func (s *Swap) settle() error {
	if is, err := look(s.fs, s.Path+planSuffix); is == nothing {
		return err
	}
	p, err := s.readPlan()
	if p != nil {
		err = s.resume(p)
	}
	if err != nil {
		return err
	}
	return s.dropPlan()
}

func (s *Swap) resume(p *plan) error {
	now, err := s.survey()
	if err != nil || now.copy == nothing {
		return err
	}
	if now.copy != p.Copy { // they were exchanged, so the old one has the copy's name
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
