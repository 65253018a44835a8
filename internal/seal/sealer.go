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

// Sealer is a ring with its data key. It is immutable, and safe for concurrent use.
type Sealer struct {
	KeyRing
	key     DataKey
	prover  *Cipher
	ciphers *[cachedCiphers]atomic.Pointer[rangeCipher]
}

// NewSealer returns a Sealer with a new data key, whose ring allows nothing plain.
func NewSealer(keys Wrapper) (*Sealer, error) {
	var ring KeyRing
	_, _ = rand.Read(ring.marker[copy(ring.marker[:], magic):]) // documented never to fail
	s, err := newSealer(ring, NewDataKey())
	if err != nil {
		return nil, err
	}
	return s.Allowing(false, 0).Rewrapped(keys)
}

// Unlock returns the Sealer of an encoded ring. keys may be nil, which gives
// ErrWrongKey as any other failure of it does.
func Unlock(encoded []byte, keys Wrapper) (*Sealer, error) {
	ring, err := DecodeKeyRing(encoded)
	if err != nil {
		return nil, errAltered
	}
	key, err := Unwrap(keys, ring.envelope)
	if err != nil {
		return nil, err
	}
	s, err := newSealer(ring, key)
	if err != nil {
		return nil, err
	}
	if _, err := s.prover.Open(nil, ring.proof, ring.terms()); err != nil {
		return nil, errAltered
	}
	return s, nil
}

func newSealer(ring KeyRing, key DataKey) (*Sealer, error) {
	prover, err := key.Derive("ring", 0)
	return &Sealer{KeyRing: ring, key: key, prover: prover, ciphers: new([cachedCiphers]atomic.Pointer[rangeCipher])}, err
}

// Rewrapped returns s with its data key wrapped by the current one of keys.
func (s Sealer) Rewrapped(keys Wrapper) (_ *Sealer, err error) {
	s.envelope, err = s.key.Wrap(keys)
	if err != nil {
		return nil, err
	}
	if len(s.envelope) > maxEnvelope {
		return nil, fmt.Errorf("the wrapped data key is %w: the limit is 2 KiB", errs.ErrTooLarge)
	}
	return &s, nil
}

// Allowing returns s with other values of Mixed and PlainThrough.
func (s Sealer) Allowing(mixed bool, plainThrough uint64) *Sealer {
	s.Mixed, s.PlainThrough = mixed, plainThrough
	s.proof = s.prover.Seal(nil, nil, s.terms())
	return &s
}

// Encoded returns the ring as it is stored.
func (s *Sealer) Encoded() []byte { return slices.Concat(s.terms(), s.proof, s.envelope) }
