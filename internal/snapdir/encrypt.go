package snapdir

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"golang.org/x/time/rate"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// A plain snapshot is encrypted where it lies, and keeps its ID:
//
//  1. The key file and the new container, under the name nextFile, are written beside the
//     plain state, flushed and read back.
//  2. One rename of meta.json makes them count.
//  3. The container takes its usual name, and the plain state is removed.
//
// So a sealed snapshot's state is nextFile if that exists. removeStrays takes step 3, or
// undoes step 1. Both run under the lock of the directory of snapshots, since a second Store
// that undid step 1 just before step 2 would destroy the snapshot.

const (
	// encryptAfter lets the program open its log first. If that refuses the key, the program
	// ends before a snapshot has come to need it.
	encryptAfter = time.Second
	longestRetry = 5 * time.Minute
	// pacedBytes is how much is read or written in a second. A snapshot is read for its
	// checksum, copied, and read back.
	pacedBytes = 64 << 20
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
			err := s.encryptAll(rate.NewLimiter(pacedBytes, maxBlock))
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
	paced := func() Progress {
		var paid int64
		return func(done, _ int64) {
			_ = pace.WaitN(ctx, int(done-paid)) // the caller looks at ctx
			paid = done
			if old.gone() { // reaped, and its space is wanted
				cancel()
			}
		}
	}
	if err := s.checkRoom(old); err != nil {
		return err
	}
	if err := old.Check(ctx, nil, paced()); err != nil {
		return s.noteDamage(old.ID, err)
	}
	next := old
	next.planned = true
	next.Meta, err = s.writeSealed(ctx, old, paced())
	if err == nil {
		next.Key, err = next.readKey()
	}
	if err == nil {
		err = switchTo(ctx, s.fs(), next, s.opts.Keys, paced())
	}
	return errors.Join(err, settle(s.fs(), old))
}

func (s *Store) checkRoom(old Snapshot) error {
	state, err := s.fs().Stat(filepath.Join(old.Path, old.stateName()))
	if err != nil {
		return nil //nolint:nilerr // the check that follows says what is wrong
	}
	free, err := s.fs().Free(s.dir)
	if need := state.Size + min(state.Size, spareRoom); err == nil && free < need {
		return fmt.Errorf("%w: encrypting it needs %d bytes, and %d are free", vfs.ErrNoSpace, need, free)
	}
	return nil
}

// writeSealed is step 1, but for the reading back.
func (s *Store) writeSealed(ctx context.Context, old Snapshot, progress Progress) (Meta, error) {
	key := seal.NewDataKey()
	envelope, err := key.Wrap(s.opts.Keys)
	if err != nil {
		return Meta{}, err
	}
	state, err := old.openAgain(nil)
	if err != nil {
		return Meta{}, err
	}
	defer state.Close()
	layout := Layout{Key: &key, BlockSize: s.opts.BlockSize}
	layout.Compress = s.opts.Compress || old.Container != nil && old.Container.Compressed
	about := layout.Describe(old.SnapshotMeta)
	if err := createKey(s.fs(), old.Path, about, envelope); err != nil {
		return Meta{}, err
	}
	file, err := s.fs().Open(filepath.Join(old.Path, nextFile), vfs.Create|vfs.Eager)
	if err != nil {
		return Meta{}, err
	}
	about, err = rewrite(ctx, file, layout, about, state, progress)
	return about, errors.Join(err, file.Close())
}

// HoldsPlain reports whether a file of the snapshot may have state that is not encrypted.
func (s Snapshot) HoldsPlain() bool {
	if s.fs == nil { // it is in a backup
		return !s.Sealed()
	}
	return storedir.PlainSnapshot(s.fs, s.Path)
}

// Encrypted is a plain state on its way into a container that is never stored.
type Encrypted struct {
	// ReadCloser yields the state file, which has Size bytes.
	io.ReadCloser
	Size     int64
	Meta     Meta
	Envelope []byte
}

// Encrypt seals the m.Size bytes of state under a new data key as they are read. It does not
// compress, so that the size is known at the start. Closing the result closes state.
func Encrypt(m Meta, state io.ReadCloser, keys seal.Wrapper) (Encrypted, error) {
	key := seal.NewDataKey()
	envelope, err := key.Wrap(keys)
	if err != nil {
		return Encrypted{}, errors.Join(err, state.Close())
	}
	layout := Layout{Key: &key}
	about := layout.Describe(m.SnapshotMeta)
	r, w := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer state.Close()
		writer, err := layout.NewWriter(w, about)
		if err == nil {
			_, err = io.Copy(writer, state)
		}
		if err == nil {
			_, err = writer.Finish()
		}
		w.CloseWithError(err)
	}()
	blocks := (m.Size+maxBlock-1)/maxBlock + 1 // with the end
	return Encrypted{awaited{r, done}, m.Size + blocks*(headerSize+seal.Overhead), about, envelope}, nil
}

// awaited is a pipe whose Close waits for the writer.
type awaited struct {
	*io.PipeReader
	done <-chan struct{}
}

func (a awaited) Close() error {
	defer func() { <-a.done }()
	return a.PipeReader.Close()
}
