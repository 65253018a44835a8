package main

import (
	"context"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// No command opens a store for writing where it lies, since that would make one at
// a mistyped path.

var disk vfs.OS

// openToRead opens a store without writing or locking anything.
func openToRead(path string) (*private.Store, error) {
	if err := checkPath(path); err != nil {
		return nil, err
	}
	return private.Open(path, lowtide.Options{ReadOnly: true}, private.Env{Keyless: true})
}

// lockToWrite keeps a node from starting on the store, or fails if one runs. The
// lock bears a second Close.
func lockToWrite(path string) (*storedir.Held, error) {
	if _, err := storedir.FinishSwap(disk, path); err != nil {
		return nil, err
	}
	if err := checkPath(path); err != nil {
		return nil, err
	}
	return storedir.Lock(disk, path, false)
}

// survey reads all of the store, whatever the damage.
func (a *app) survey(ctx context.Context, path string) (*offline.Survey, error) {
	if err := checkPath(path); err != nil {
		return nil, err
	}
	return offline.ReadSurvey(ctx, disk, path, a.bar.stage("reading the log"))
}

// examined is a store that a command has read in order to replace it with a new one.
type examined struct {
	path   string
	survey *offline.Survey
	held   *storedir.Held // nil in a dry run
}

// examine surveys the store. To apply a change it takes the lock first, so that the survey
// stays true.
func (a *app) examine(ctx context.Context, path string, apply bool) (e examined, err error) {
	if e.path = path; apply {
		if e.held, err = lockToWrite(path); err != nil {
			return e, err
		}
	}
	if e.survey, err = a.survey(ctx, path); err != nil {
		e.close()
	}
	return e, err
}

func (e examined) beginSwap() (*storedir.Swap, error) {
	s, err := storedir.BeginSwap(disk, e.path)
	if err == nil {
		s.Source, s.LastCheck = e.held, e.held.FS.InPlace
	}
	return s, err
}

// close can lose nothing, since the store was only read.
func (e examined) close() {
	if e.survey != nil {
		_ = e.survey.Close()
	}
	if e.held != nil {
		_ = e.held.Close()
	}
}

// warnOfDamage ends a command that read around damage. survey may be nil.
func (a *app) warnOfDamage(path string, survey *offline.Survey) error {
	if survey == nil || len(survey.Damage) == 0 {
		return nil
	}
	for _, d := range damageOf(survey) {
		a.warn("%s", d.oneLine())
	}
	a.warn("the store is damaged, and this is what could be read: run \"lowtide verify %s\"", shellWord(path))
	return errDamageShown
}
