package seal

import (
	"bytes"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// ErrWrongKey reports that a data key could not be had from its envelope.
var ErrWrongKey = errors.New("the encryption key is wrong or missing")

// Wrapper guards data keys. Package lowtide documents it as KeyWrapper.
type Wrapper interface {
	Wrap(dataKey []byte) ([]byte, error)
	Unwrap(wrapped []byte) ([]byte, error)
}

// fingerprintSize is the length of the first part of an envelope. The rest is what
// the Wrapper returned.
const fingerprintSize = 16

// DataKey is a random key from which ciphers are derived.
type DataKey struct{ secret func() []byte }

func dataKeyOf(secret []byte) DataKey { return DataKey{func() []byte { return secret }} }

// NewDataKey returns a key that has never been used.
func NewDataKey() DataKey {
	secret := make([]byte, KeySize)
	_, _ = rand.Read(secret) // documented never to fail
	return dataKeyOf(secret)
}

// Derive returns the cipher for one purpose and number. Different pairs give
// independent keys, so a caller stays within a cipher's limit by moving on to the
// next number. It runs HKDF and expands an AES key: keep the result.
func (k DataKey) Derive(purpose string, number uint64) *Cipher {
	return newCipher(k.expand(purpose+" "+strconv.FormatUint(number, 10), KeySize))
}

func (k DataKey) expand(label string, size int) []byte {
	return must(hkdf.Expand(sha256.New, k.secret(), "lowtide "+label, size))
}

// fingerprint identifies the key and reveals nothing of it. A Wrapper need not
// authenticate, and without this the wrong bytes from one would look like damage.
func (k DataKey) fingerprint() []byte { return k.expand("fingerprint", fingerprintSize) }

// Wrap returns the envelope in which the key may be stored. It opens the envelope
// once, because storing one that does not open would lose all that the key sealed.
func (k DataKey) Wrap(w Wrapper) ([]byte, error) {
	// The wrapper gets copies throughout, since a careful one wipes its argument.
	wrapped, err := w.Wrap(bytes.Clone(k.secret()))
	if err != nil {
		return nil, fmt.Errorf("wrapping a data key: %w", err)
	}
	envelope := slices.Concat(k.fingerprint(), wrapped)
	if _, err := Unwrap(w, envelope); err != nil {
		return nil, fmt.Errorf("the key wrapper cannot unwrap what it has just wrapped: %w", err)
	}
	return envelope, nil
}

// Unwrap returns the key in an envelope. w may be nil. Every failure of w matches
// ErrWrongKey as well as w's own error, so the caller must first have checked the
// envelope for damage.
func Unwrap(w Wrapper, envelope []byte) (DataKey, error) {
	if w == nil {
		return DataKey{}, fmt.Errorf("%w: the data is encrypted, and no key was given", ErrWrongKey)
	}
	if len(envelope) < fingerprintSize {
		return DataKey{}, fmt.Errorf("%w: the stored data key is incomplete", ErrWrongKey)
	}
	secret, err := w.Unwrap(bytes.Clone(envelope[fingerprintSize:]))
	switch {
	case errors.Is(err, ErrWrongKey):
		return DataKey{}, err
	case err != nil:
		return DataKey{}, fmt.Errorf("%w: %w", ErrWrongKey, err)
	case len(secret) != KeySize:
		return DataKey{}, fmt.Errorf("%w: the key wrapper returned %d bytes, not %d", ErrWrongKey, len(secret), KeySize)
	}
	key := dataKeyOf(bytes.Clone(secret))
	if subtle.ConstantTimeCompare(key.fingerprint(), envelope[:fingerprintSize]) != 1 {
		return DataKey{}, fmt.Errorf("%w: the key wrapper returned another key than it was given", ErrWrongKey)
	}
	return key, nil
}
