package lowtide

import (
	"context"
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
// changed, and it is never ErrCorrupt.
var ErrWrongKey = seal.ErrWrongKey

// KeyWrapper guards the random data keys with which data is encrypted. Only the
// wrapped form of a data key is stored. Use [StaticKeys], or implement it with a
// key management service.
//
// It is called when a store is opened and for each snapshot, never for an entry.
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
// To change the key, pass the old one among previous. Opening a store for writing
// wraps its data keys again, and from then on that store does not need the old key.
func StaticKeys(current []byte, previous ...[]byte) (KeyWrapper, error) {
	keys, err := seal.Static(current, previous...)
	if err != nil {
		return nil, fmt.Errorf("lowtide: %w", err)
	}
	return keys, nil
}

// The life of a store's key ring, whose invariants are in package seal:
//
//  1. Before a writable Open changes anything, it unwraps the data key or makes one, and
//     wraps it with the current key. The wrapper is not called again.
//  2. As its last step it stores the ring. A new ring allows what the store holds
//     already to be plain.
//  3. Purge seals that, removes the files that held it, and stores a ring that allows
//     nothing plain.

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

func (s *Store) unlockForReading(keys KeyWrapper) error {
	if s.ringAtOpen == nil {
		s.lazyOpener = &seal.LazyOpener{Keys: keys, KeyRing: s.log.Meta().CurrentKeyRing}
		return nil
	}
	sealer, err := s.unlock(s.ringAtOpen, keys)
	s.sealer.Store(sealer)
	return err
}

// unlockForWriting is step 1.
func (s *Store) unlockForWriting(ring []byte, keys KeyWrapper) (err error) {
	var sealer *seal.Sealer
	switch {
	case ring != nil:
		sealer, err = s.unlock(ring, keys)
		if err == nil {
			sealer, err = sealer.Rewrapped(keys)
		}
	case keys != nil:
		sealer, err = seal.NewSealer(keys)
	}
	s.sealer.Store(sealer)
	return err
}

// allowWhatIsPlain fits a new ring to what the store holds.
func (s *Store) allowWhatIsPlain() {
	sealer, head, files := s.sealer.Load(), s.journal.Head(), s.log.Meta()
	if sealer == nil || files.KeyRing() != nil {
		return
	}
	everWritten := head.Active != nil || s.journal.Space().Spare > 0 || !files.OnlyRaftKeys()
	if everWritten {
		s.sealer.Store(sealer.Allowing(true, head.Log.Last()))
	}
}

// startSealing is step 2.
func (s *Store) startSealing() error {
	sealer := s.sealer.Load()
	if sealer == nil {
		return nil
	}
	err := s.storeRing(sealer)
	if err == nil && sealer.Mixed {
		s.logger.Warn("what was stored before encryption was turned on stays plain until Purge",
			"path", s.path, "entries", s.Stats().PlainEntries)
	}
	return err
}

// sealWhatIsPlain is step 3. Whatever an interrupted call has sealed stays so.
func (s *Store) sealWhatIsPlain(ctx context.Context, sealer *seal.Sealer) error {
	if err := s.retention.Rewrite(ctx, sealer.PlainThrough, sealer.SealStored); err != nil {
		return err
	}
	err := s.log.Meta().Convert(ctx, sealer.SealStoredValue)
	if err == nil {
		err = s.log.Meta().Scrub()
	}
	if err != nil {
		return s.journal.StopIfFailed(err)
	}
	return s.storeRing(sealer.Allowing(false, 0))
}

// storeRing makes sealer's ring durable, and then the one in use.
func (s *Store) storeRing(sealer *seal.Sealer) error {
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
