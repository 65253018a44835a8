package snapdir

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// A plain snapshot is encrypted by convert. That and removeStrays run under the lock of the
// directory of snapshots, since a second Store that removed the copy just before it came
// to count would destroy the snapshot.

const (
	// encryptAfter lets the program open its log first. If that refuses the key, the program
	// ends before a snapshot has come to need it.
	encryptAfter = time.Second
	longestRetry = 5 * time.Minute
	// pacedBytes is how much is read in a second. A snapshot is copied, and read back.
	pacedBytes = 40 << 20
	// spareRoom is what the copy leaves free for the log.
	spareRoom = 64 << 20
)

// Start encrypts the plain snapshots in the background, if the store has keys, until none is
// left or the store is closed.
func (s *Store) Start() {
	if s.opts.Keys == nil {
		return
	}
	s.background.Go(func() {
		for wait := encryptAfter; ; wait = min(2*wait, longestRetry) {
			select {
			case <-s.life.Done():
				return
			case <-time.After(wait):
			}
			err := s.encryptAll(rate.NewLimiter(pacedBytes, 2*maxBlock))
			if err == nil || s.life.Err() != nil {
				return
			}
			s.opts.Logger.Warn("a snapshot is still plain: it will be tried again", "error", err)
		}
	})
}

// Pause keeps snapshots from being encrypted until resume is called. Close does not need that.
func (s *Store) Pause() (resume func()) {
	s.turn <- struct{}{}
	return func() { <-s.turn }
}

// Dir returns the directory of snapshots.
func (s *Store) Dir() string { return s.dir }

// Keys returns what the store encrypts with, or nil.
func (s *Store) Keys() seal.Wrapper { return s.opts.Keys }

// encryptAll leaves out the damaged snapshots, which go when a newer one is durable.
func (s *Store) encryptAll(pace *rate.Limiter) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-s.life.Done():
		return errs.ErrClosed
	}
	s.mu.Lock()
	found, err := s.listLocked()
	s.mu.Unlock()
	for _, snapshot := range found {
		if errors.Is(snapshot.Problem, errs.ErrCorrupt) || !snapshot.HoldsPlain() {
			continue
		}
		failure := s.locked(snapshot.ID, func(now Snapshot) error { return s.encrypt(now, pace) })
		if failure != nil && !snapshot.gone() {
			err = errors.Join(err, fmt.Errorf("%s: %w", snapshot.Path, failure))
		}
	}
	return err
}

// locked calls work with a snapshot as it is once no other Store can be changing it.
func (s *Store) locked(id string, work func(Snapshot) error) error {
	lock, err := s.fs().Lock(s.dir, false)
	if err != nil {
		return err
	}
	defer lock.Close()
	snapshot, err := Read(s.fs(), s.dir, id)
	if err != nil {
		return err
	}
	return work(snapshot)
}

func (s *Store) encrypt(old Snapshot, pace *rate.Limiter) error {
	err := errors.Join(old.Problem, removeStrays(s.fs(), old))
	if err != nil || old.Sealed() {
		return err
	}
	ctx, cancel := context.WithCancel(s.life)
	defer cancel()
	if err := s.checkRoom(old); err != nil {
		return err
	}
	opts := s.opts
	opts.Compress = opts.Compress || old.Container != nil // one that is not sealed is compressed
	var paid int64
	err = convert(ctx, s.fs(), old, opts, opts.Keys, func(done, _ int64) {
		_ = pace.WaitN(ctx, int(max(0, done-paid))) // the reader looks at ctx
		paid = done
		if old.gone() { // reaped, and its space is wanted
			cancel()
		}
	})
	// Damage that the copy has is no fault of the snapshot's.
	if damage, ok := errors.AsType[*errs.CorruptError](err); ok && damage.File == old.statePath() {
		return s.noteDamage(old.ID, err)
	}
	return err
}

// checkRoom passes what it cannot tell. The copy then fails cleanly.
func (s *Store) checkRoom(old Snapshot) error {
	state, missing := s.fs().Stat(old.statePath())
	free, unknown := s.fs().Free(s.dir)
	need := state.Size + min(state.Size, spareRoom)
	if missing == nil && unknown == nil && free < need {
		return fmt.Errorf("%w: encrypting it needs %d bytes, and %d are free", vfs.ErrNoSpace, need, free)
	}
	return nil
}

// HoldsPlain reports whether a file of the snapshot may have state that is not encrypted.
func (s Snapshot) HoldsPlain() bool {
	if s.fs == nil { // it is in a backup
		return !s.Sealed()
	}
	return storedir.PlainSnapshot(s.fs, s.Path)
}
