package retention

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// The chore is the long work of reseal.go, in steps that are each short. The pool runs them as a
// job of its own, which has nothing to reclaim, so the passes of all stores come first.

type chore struct {
	stages
	member  *member
	hurried atomic.Bool   // Purge wants the ring to be Rekeying
	appends atomic.Uint64 // since Open
	failure text

	// Only pooledStep uses these.
	lastStep    time.Time
	appendsThen uint64 // as that step began
}

const (
	// restAppends is how many appends lie between two steps. A step delays one or two, and that
	// must be well under one in a hundred.
	restAppends = 500
	// A store that has had no append for restIdle rests no longer, and none does for over restLimit.
	restIdle  = time.Second
	restLimit = 10 * time.Second

	restPoll = 10 * time.Millisecond
	// pinPoll is how often a chore looks whether a backup has let go of its files.
	pinPoll = time.Second
)

// rested reports whether the next step may begin, given the appends and the time since the
// last one, and the time since the last append.
func rested(appends uint64, sinceStep, idle time.Duration) bool {
	return appends == 0 || appends >= restAppends || idle >= restIdle || sinceStep >= restLimit
}

// wakeChore starts a chore that has become due. One that has failed waits for its timer.
func (k *Keeper) wakeChore() {
	if k.chore.failure.Load() == "" && k.choreDue() {
		k.chore.member.Wake()
	}
}

// runChore takes the chore's steps now, with no rest, until it is done or enough returns true.
func (k *Keeper) runChore(ctx context.Context, enough func() bool) (err error) {
	for err == nil && k.choreDue() && !enough() {
		err = ctx.Err()
		if err == nil {
			_, err = k.step(unlimited, false)
		}
	}
	if k.choreDue() {
		k.chore.member.Wake() // the background goes on with it
	}
	return err
}

// pooledStep is the step that the pool runs.
func (k *Keeper) pooledStep(permit Permit) result {
	appends := k.chore.appends.Load()
	switch {
	case !k.choreDue():
		k.chore.failure.Store("")
		return result{Quiet: true}
	case !permit.InWindow || k.noSpace.Load():
		return result{}
	case !rested(appends-k.chore.appendsThen, time.Since(k.chore.lastStep), k.journal.Idle()):
		return result{After: restPoll}
	}
	outcome, err := k.step(permit, true)
	switch {
	case k.journal.Writable() != nil:
		outcome.Quiet = true
	case errors.Is(err, errStillInUse):
		outcome.After = pinPoll
	case err != nil:
		outcome.Failed = true
		k.config.Logger.Warn("encrypting in the background failed, and will be tried again", "error", err)
	case !outcome.Quiet:
		outcome.After = time.Nanosecond
	}
	if !outcome.Quiet {
		k.chore.lastStep, k.chore.appendsThen = time.Now(), appends
	}
	return outcome
}

// step removes the files that the chore has emptied, so that the log never needs room twice, and
// takes its next step. It is Quiet if there was none to take, or the pace refused. If it is patient,
// it takes none while a pin keeps such a file.
func (k *Keeper) step(permit Permit, patient bool) (outcome result, err error) {
	k.passMu.Lock()
	defer k.passMu.Unlock()
	if err := k.journal.Writable(); err != nil || !k.choreDue() {
		return result{Quiet: true}, err
	}
	files := k.journal.Allocator
	files.StopRecycling(erases(k.store.Sealer()))
	err = k.journal.Recycle()
	if err == nil {
		outcome.Freed, outcome.Quiet, err = k.trim(k.config.Life, permit, false)
	}
	switch {
	case err != nil || outcome.Quiet:
	case patient && k.journal.Head().HasDead():
		err = errStillInUse
	default:
		err = k.journal.StopIfFailed(k.resealLocked())
	}
	files.StopRecycling(erases(k.store.Sealer()))
	k.member.Changed()

	var failure string
	if err != nil && !errors.Is(err, errStillInUse) && k.config.Life.Err() == nil {
		failure = "encrypting: " + err.Error()
	}
	k.chore.failure.Store(failure)
	return outcome, err
}
