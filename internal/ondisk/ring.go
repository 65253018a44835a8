package ondisk

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/seal"
)

// The life of a store's key ring, whose invariants are in package seal:
//
//  1. Before a writable Open changes anything, it unwraps the ring's data key, and makes and
//     wraps a new one. The wrapper is not called again.
//  2. StartSealing stores the ring. A new ring allows what the store holds already
//     to be plain. An old one takes the new data key, unless its own is known to serve.
//  3. The rest is the cleaner's work: see retention/reseal.go.

// ring is a store's data keys. With neither sealer nor lazyOpener, reads give the stored form.
type ring struct {
	sealer     atomic.Pointer[seal.Sealer]
	next       *seal.Sealer // the new data key, from step 1 to step 2
	halfStored atomic.Bool

	// These are a read-only store's.
	lazyOpener seal.Opener
	ringAtOpen []byte
}

// Sealer returns nil unless the store writes, is encrypted and has its key.
func (r *ring) Sealer() *seal.Sealer { return r.sealer.Load() }

// HalfStored reports whether the keys file has had no room for the ring, and still needs StoreRing.
func (r *ring) HalfStored() bool { return r.halfStored.Load() }

// NoteProgress puts progress in the ring that is in use, and does not store it.
func (r *ring) NoteProgress(progress seal.Progress) { r.sealer.Store(r.Sealer().With(progress)) }

func (r *ring) opener() seal.Opener {
	if r.lazyOpener != nil {
		return r.lazyOpener
	}
	return r.Sealer()
}

// KeyRing returns the ring in use, whose progress may not be stored yet. A plain store's is zero.
func (s *Store) KeyRing() seal.KeyRing {
	if sealer := s.Sealer(); sealer != nil {
		return sealer.KeyRing
	}
	stored, _ := seal.DecodeKeyRing(s.Log.Meta().KeyRing())
	return stored
}

// unlock returns the Sealer of a stored ring, or nil if there is none.
func (s *Store) unlock(encoded []byte) (*seal.Sealer, error) {
	if encoded == nil {
		return nil, nil
	}
	sealer, err := seal.Unlock(encoded, s.Config.Keys)
	switch {
	case errors.Is(err, seal.ErrTampered):
		return nil, errs.Corrupt(filepath.Join(s.Config.Dir, format.MetaName), 0, "the key ring: "+err.Error())
	case err != nil:
		return nil, fmt.Errorf("%s: %w", s.Config.Dir, err)
	}
	return sealer, nil
}

func (s *Store) unlockForReading() error {
	s.ringAtOpen = s.Log.Meta().KeyRing()
	if s.Config.Keyless {
		return nil
	}
	first, err := s.unlock(s.ringAtOpen)
	s.lazyOpener = &seal.LazyOpener{Keys: s.Config.Keys, KeyRing: s.Log.Meta().CurrentKeyRing, First: first}
	return err
}

// unlockForWriting is step 1.
func (s *Store) unlockForWriting(encoded []byte) error {
	if s.Config.Keyless {
		return nil
	}
	sealer, err := s.unlock(encoded)
	if err != nil || s.Config.Keys == nil {
		return err
	}
	s.sealer.Store(sealer)
	s.next, err = seal.NewSealer(s.Config.Keys)
	return err
}

// StartSealing is step 2. It does nothing in a store without a key.
func (s *Store) StartSealing() error {
	if s.next == nil {
		return nil
	}
	head, files := s.Journal.Head(), s.Log.Meta()
	sealer, next := s.Sealer(), s.next.For(files.ID())
	s.next = nil
	switch {
	case sealer == nil && (head.Active != nil || s.Journal.Space().Spare > 0 || !files.OnlyRaftKeys()):
		sealer = next.With(seal.Progress{Mixed: true, PlainThrough: head.Log.Last()})
	case sealer == nil:
		sealer = next
	case !sealer.Serves(next):
		sealer = sealer.Succeeded(next, head.Log.Last())
	}
	if err := s.storeFirstRing(sealer); err != nil {
		return err
	}
	if sealer.Mixed || sealer.Rekeying {
		plain, older := sealer.Left(head)
		s.Config.Logger.Info("encrypting what the store holds, in the background",
			"path", s.Config.Dir, "plain", plain, "under_older_keys", older)
	}
	return nil
}

// storeFirstRing is StoreRing for Open, which must work on a full disk. The keys file may have to
// grow for the ring. The meta file's copy then does, until the cleaner can add the other.
func (s *Store) storeFirstRing(sealer *seal.Sealer) error {
	err := s.StoreRing(sealer)
	if !errs.OnlyFull(err) {
		return err
	}
	stored, invalid := seal.DecodeKeyRing(s.Log.Meta().KeyRing())
	if invalid != nil || !stored.SealsAs(&sealer.KeyRing) {
		return err
	}
	s.sealer.Store(sealer)
	s.halfStored.Store(true)
	return nil
}

// StoreRing makes sealer's ring durable, and then the one in use.
func (s *Store) StoreRing(sealer *seal.Sealer) error {
	if err := s.Journal.Writable(); err != nil {
		return err
	}
	err := s.Journal.StopIfFailed(s.Log.Meta().SetKeyRing(sealer.Encoded()))
	if err == nil {
		s.sealer.Store(sealer)
		s.halfStored.Store(false)
	}
	return err
}

// SealValues brings some of the stable values of keys under the newest data key, and returns the rest.
func (s *Store) SealValues(keys []string) (rest []string, err error) {
	return s.Log.Meta().Convert(keys, func(key string, stored []byte) ([]byte, error) {
		value, err := s.Sealer().SealStoredValue(key, stored)
		return value, s.valueError(key, err)
	})
}
