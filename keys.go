package lowtide

import (
	"fmt"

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
