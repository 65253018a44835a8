package seal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
)

// maxEnvelope is a fingerprint and what a wrapper returned. It leaves the meta file room
// for a term and a vote beside the ring.
const maxEnvelope = 16 + 2048

var (
	// ErrTampered matches every refusal of stored bytes. Their checksum was right, so
	// no accident explains them.
	ErrTampered = errors.New("its checksum is right, so it was changed on purpose")

	errAltered = fmt.Errorf("it fails authentication, and %w", ErrTampered)
	errPlain   = fmt.Errorf("it should be encrypted and is not, and %w", ErrTampered)
)

// Opener turns the stored form back into what was given. It decrypts in place, so the
// stored bytes must be the caller's own, and are of no use afterwards.
type Opener interface {
	OpenEntry(entry *raft.Log) error
	OpenValue(key string, stored []byte) ([]byte, error)
}

// Sealer is a ring with its data keys. It is immutable, and safe for concurrent use. A nil
// Sealer is a plain store's: it seals and opens by leaving all as it is.
type Sealer struct {
	KeyRing
	keys []*openKey // in the order of keyOf
}

// openKey is a data key with the ciphers that it has derived.
type openKey struct {
	DataKey
	prover  *Cipher
	ciphers [cachedCiphers]atomic.Pointer[rangeCipher]
}

func newOpenKey(key DataKey) *openKey { return &openKey{DataKey: key, prover: key.Derive("ring", 0)} }

// NewSealer returns a Sealer with one new data key, whose ring allows nothing plain.
func NewSealer(keys Wrapper) (_ *Sealer, err error) {
	key := newOpenKey(NewDataKey())
	ring := KeyRing{Fingerprint: FingerprintOf(keys), generation: 1}
	_, _ = rand.Read(ring.marker[copy(ring.marker[:], magic):]) // documented never to fail
	ring.envelope, err = key.Wrap(keys)
	if err != nil {
		return nil, err
	}
	if len(ring.envelope) > maxEnvelope {
		return nil, fmt.Errorf("the wrapped data key is %w: the limit is 2 KiB", errs.ErrTooLarge)
	}
	return &Sealer{KeyRing: ring, keys: []*openKey{key}}, nil
}

// Unlock returns the Sealer of an encoded ring. keys may be nil, which gives
// ErrWrongKey as any other failure of it does.
func Unlock(encoded []byte, keys Wrapper) (*Sealer, error) {
	ring, err := DecodeKeyRing(encoded)
	if err != nil {
		return nil, errAltered
	}
	secret, err := Unwrap(keys, ring.envelope)
	if err != nil {
		return nil, nameKeys(err, ring.Fingerprint, FingerprintOf(keys))
	}
	current := newOpenKey(secret)
	secrets, err := current.prover.Open(nil, ring.proof, ring.terms)
	if err != nil {
		return nil, errAltered
	}
	s := &Sealer{KeyRing: ring, keys: []*openKey{current}}
	for i := range ring.older {
		s.keys = append(s.keys, newOpenKey(dataKeyOf(secrets[i*KeySize:][:KeySize])))
	}
	return s, nil
}

// nameKeys adds to ErrWrongKey the fingerprints that are known.
func nameKeys(err error, needed, given Fingerprint) error {
	if needed != (Fingerprint{}) {
		err = fmt.Errorf("%w; it needs the key with fingerprint %s", err, needed)
	}
	if given != (Fingerprint{}) {
		err = fmt.Errorf("%w; the key given has fingerprint %s", err, given)
	}
	return err
}

// Encoded returns the ring as it is stored.
func (s *Sealer) Encoded() []byte {
	secrets := make([]byte, max(len(s.older), OlderKeys)*KeySize)
	for i, key := range s.keys[1:] {
		copy(secrets[i*KeySize:], key.secret())
	}
	terms := s.encodeTerms()
	return slices.Concat(terms, s.keys[0].prover.Seal(nil, secrets, terms))
}

// With returns s with other progress.
func (s Sealer) With(progress Progress) *Sealer {
	s.Progress = progress
	return &s
}

// For returns a new Sealer as that of the store with the given ID.
func (s Sealer) For(store uint64) *Sealer {
	s.store = store
	return &s
}

// Serves reports whether the current data key may go on sealing, in place of that of next: it
// was made for the same store, and under a user's key that is known to be the same. What a
// Wrapper returns says nothing of that, so only a fingerprint can.
func (s *Sealer) Serves(next *Sealer) bool {
	return s.store == next.store && s.Fingerprint == next.Fingerprint && s.Fingerprint != Fingerprint{}
}

// Succeeded returns a Sealer that seals with the one data key of next, and opens all that s
// does. last is the log's last index.
//
// It is Rekeying if others are known to have the older keys, because the user's key has changed
// or the store is a copy, and if those keys are getting many.
func (s *Sealer) Succeeded(next *Sealer, last uint64) *Sealer {
	r := *next
	r.generation, r.Progress = s.generation+1, s.Progress
	r.older = slices.Concat([]olderKey{{Marker: s.marker, Through: last}}, s.older)
	r.keys = slices.Concat(next.keys, s.keys)
	r.Swept = 0
	r.Rekeying = s.Rekeying || s.store != next.store || s.Fingerprint != next.Fingerprint || len(r.older) > OlderKeys/2
	r.marker = s.marker
	for slices.ContainsFunc(r.older, func(key olderKey) bool { return key.Marker == r.marker }) {
		_, _ = rand.Read(r.marker[familySize:]) // documented never to fail
	}
	return &r
}

// Keeping returns s with only those older data keys for which needed is true. That is given the
// index above which the key has sealed no live entry.
func (s *Sealer) Keeping(needed func(through uint64) bool) *Sealer {
	r := *s
	r.older, r.keys = nil, []*openKey{s.keys[0]}
	for i, key := range s.older {
		if needed(key.Through) {
			r.older, r.keys = append(r.older, key), append(r.keys, s.keys[1+i])
		}
	}
	return &r
}
