// Package seal encrypts and authenticates with AES-256-GCM from the standard library.
// "Sealed" always means that. The package does no I/O and has no lock.
//
// There are three levels of key. The user's [Wrapper] guards a random [DataKey],
// which is stored only in an envelope. The data key derives a [Cipher] for each
// purpose and number, and only those touch data.
//
// Every type here keeps its secret inside a function value. The fmt package cannot
// look into one, so no verb prints a key, not even from an unexported field.
//
// A [Sealer] turns entries and stable values into the form in which an encrypted store keeps
// them, and back. A sealed entry is an ordinary raft.Log whose Data begins with its data key's
// marker, and a sealed value likewise. So the log's lower layers, and every tool that only
// copies, need no key. The store's [KeyRing] must travel with them.
//
// Invariants:
//
//   - E1. The key ring is durable before the first byte that is sealed with its key.
//   - E2. Once there is one, nothing is written plain but membership entries and raft's
//     term and vote.
//   - E3. Any other plain entry or value is accepted only where the key ring allows it, and
//     that cannot be changed without the key.
//   - E4. It stops allowing them only once no file holds one.
//   - E5. Only the newest data key seals. It guards the older ones, and none of them leads to it.
//   - E6. An older key leaves the ring only once no live entry or value needs it, durably.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
)

const (
	// KeySize is the length of every key.
	KeySize = 32
	// Overhead is what sealing adds: a random nonce of 12 bytes before the
	// ciphertext, and a tag of 16 after it.
	Overhead = 28
)

// errNotAuthentic reports bytes that were not sealed by this cipher with this
// additional data. The envelope has shown the key to be right, so it means damage.
var errNotAuthentic = errors.New("the sealed bytes were altered")

// Cipher seals and opens messages under one key. It is safe for concurrent use.
// Its nonces are random, so it must seal no more than 2³² messages.
type Cipher struct {
	seal func(dst, nonce, plain, bound []byte) []byte
	open func(dst, nonce, sealed, bound []byte) ([]byte, error)
}

// newCipher needs a key of KeySize bytes.
func newCipher(key []byte) *Cipher {
	gcm := must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(key))))
	return &Cipher{seal: gcm.Seal, open: gcm.Open}
}

// must is for the calls that refuse only a size, and are given one that this package has fixed.
func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

// Seal appends plain to dst, encrypted and Overhead bytes longer. bound is the
// additional data: it is not stored, and Open must be given the same.
//
// Seal allocates nothing if dst has the room. Its arguments escape, so bound should
// lie in a buffer that is reused, such as the part of dst that is already written.
// plain may start exactly where dst ends; nothing else may overlap the output.
func (c *Cipher) Seal(dst, plain, bound []byte) []byte { return c.seal(dst, nil, plain, bound) }

// Open appends to dst what Seal was given, or returns errNotAuthentic. It allocates
// nothing if dst has the room. sealed[:0] may serve as dst, at the cost of a move.
func (c *Cipher) Open(dst, sealed, bound []byte) ([]byte, error) {
	plain, err := c.open(dst, nil, sealed, bound)
	if err != nil {
		return nil, errNotAuthentic
	}
	return plain, nil
}
