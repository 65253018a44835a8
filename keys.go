package lowtide

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/seal"
)

// ErrWrongKey is returned for encrypted data when no key was given, or when the
// KeyWrapper does not unwrap its data key. The wrapper's own error is matched too,
// which tells a service that is down from a key that is wrong. Nothing has been
// changed, and it is never ErrCorrupt. For a store under [StaticKeys], the text has the
// fingerprint of the key that is needed.
var ErrWrongKey = seal.ErrWrongKey

// KeyWrapper guards the random data keys with which data is encrypted. Only the
// wrapped form of a data key is stored. Use [StaticKeys], or implement it with a
// key management service.
//
// It is called when a store is opened and for each snapshot, never for an entry. A store
// cannot tell when a wrapper of your own changes its key, so it takes a new data key each
// time that it is opened with one.
// What Wrap returns may have up to 2 KiB.
// It must be safe for concurrent use, and its errors must not contain a key.
type KeyWrapper interface {
	// Wrap encrypts a data key of 32 bytes with the current key.
	Wrap(dataKey []byte) ([]byte, error)
	// Unwrap returns the data key that Wrap was given, now or in an earlier run.
	Unwrap(wrapped []byte) ([]byte, error)
}

// StaticKeys returns a KeyWrapper that wraps with current, and unwraps with current
// or any of previous. Each key is 32 random bytes; a password will not do.
//
// To change the key, pass the old one among previous. Once a store has been opened
// for writing it does not need the old key. It has a new data key from then on, and encrypts
// what it holds again in the background.
func StaticKeys(current []byte, previous ...[]byte) (KeyWrapper, error) {
	keys, err := seal.Static(current, previous...)
	if err != nil {
		return nil, fmt.Errorf("lowtide: %w", err)
	}
	return keys, nil
}

// The life of a store's key ring, whose invariants are in package seal:
//
//  1. Before a writable Open changes anything, it unwraps the ring's data key, and makes and
//     wraps a new one. The wrapper is not called again.
//  2. As its last step it stores the ring. A new ring allows what the store holds already
//     to be plain. An old one takes the new data key, unless its own is known to serve.
//  3. The rest is done in the background: see reseal.go.

// unlock returns the Sealer of a stored ring.
func (s *Store) unlock(ring []byte, keys KeyWrapper) (*seal.Sealer, error) {
	sealer, err := seal.Unlock(ring, keys)
	switch {
	case errors.Is(err, seal.ErrTampered):
		return nil, errs.Corrupt(filepath.Join(s.path, format.MetaName), 0, "the key ring: "+err.Error())
	case err != nil:
		return nil, fmt.Errorf("%s: %w", s.path, err)
	}
	return sealer, nil
}

func (s *Store) unlockForReading(keys KeyWrapper) (err error) {
	opener := &seal.LazyOpener{Keys: keys, KeyRing: s.log.Meta().CurrentKeyRing}
	if s.ringAtOpen != nil {
		opener.First, err = s.unlock(s.ringAtOpen, keys)
	}
	s.lazyOpener = opener
	return err
}

// unlockForWriting is step 1.
func (s *Store) unlockForWriting(ring []byte, keys KeyWrapper) error {
	if ring != nil {
		sealer, err := s.unlock(ring, keys)
		if err != nil {
			return err
		}
		s.sealer.Store(sealer)
	}
	if keys == nil {
		return nil
	}
	next, err := seal.NewSealer(keys)
	s.resealing = &resealing{store: s, next: next}
	return err
}

// startSealing is step 2.
func (s *Store) startSealing() error {
	if s.resealing == nil {
		return nil
	}
	s.makeRoomInRing()
	head, files := s.journal.Head(), s.log.Meta()
	sealer, next := s.sealer.Load(), s.resealing.next.For(files.ID())
	switch {
	case sealer == nil && (head.Active != nil || s.journal.Space().Spare > 0 || !files.OnlyRaftKeys()):
		sealer = next.With(seal.Progress{Mixed: true, PlainThrough: head.Log.Last()})
	case sealer == nil:
		sealer = next
	case !sealer.Serves(next):
		sealer = sealer.Succeeded(next, head.Log.Last())
	}
	*s.resealing = resealing{store: s}
	if err := s.storeFirstRing(sealer); err != nil {
		return err
	}
	if stats := s.Stats(); stats.PlainFiles || stats.Rekeying {
		s.logger.Info("encrypting what the store holds, in the background",
			"path", s.path, "plain", stats.PlainEntries, "under_older_keys", stats.OlderKeyEntries)
	}
	return nil
}

// storeFirstRing is storeRing for Open, which must work on a full disk. The keys file may have to
// grow for the ring. The meta file's copy then does, until the background work can add the other.
func (s *Store) storeFirstRing(sealer *seal.Sealer) error {
	err := s.storeRing(sealer)
	if !errors.Is(err, ErrNoSpace) || errors.Is(err, ErrFailed) {
		return err
	}
	stored, invalid := seal.DecodeKeyRing(s.log.Meta().KeyRing())
	if invalid != nil || !stored.SealsAs(&sealer.KeyRing) {
		return err
	}
	s.sealer.Store(sealer)
	s.resealing.halfStored.Store(true)
	return nil
}

// makeRoomInRing bounds the number of data keys of a store that is opened again and again, and
// closed before the background work can drop any. If the work cannot be done, the ring grows:
// a node must start on a full disk, and must not go on with a data key that others may have.
func (s *Store) makeRoomInRing() {
	sealer := s.sealer.Load()
	if sealer == nil || sealer.DataKeys() <= seal.OlderKeys {
		return
	}
	s.logger.Info("encrypting the log again before it is opened, to be rid of older data keys", "path", s.path)
	err := s.retention.RunChore(s.life, func() bool { return s.sealer.Load().DataKeys() == 1 })
	if err != nil {
		s.logger.Warn("the older data keys stay for now", "path", s.path, "error", err)
	}
}

// storeRing makes sealer's ring durable, and then the one in use.
func (s *Store) storeRing(sealer *seal.Sealer) error {
	if err := s.journal.Writable(); err != nil {
		return err
	}
	err := s.journal.StopIfFailed(s.log.Meta().SetKeyRing(sealer.Encoded()))
	if err == nil {
		s.sealer.Store(sealer)
	}
	return err
}

// opener returns nil if the stored form is what reads give.
func (s *Store) opener() seal.Opener {
	if sealer := s.sealer.Load(); sealer != nil {
		return sealer
	}
	return s.lazyOpener
}

// takesSealed reports whether the store is given entries and values that are sealed already.
func (s *Store) takesSealed() bool { return s.sealer.Load() == nil && s.log.Meta().KeyRing() != nil }
