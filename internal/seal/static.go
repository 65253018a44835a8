package seal

import "fmt"

// wrapLabel is the additional data of a wrapped key. It keeps anything else that the
// user's key has sealed from passing for one.
const wrapLabel = "lowtide data key"

// static wraps with its first cipher, and unwraps with any.
type static struct {
	ciphers     []*Cipher
	fingerprint Fingerprint // of the first
}

// FingerprintOf returns the fingerprint of the key with which keys wraps. keys may be nil.
func FingerprintOf(keys Wrapper) Fingerprint {
	if s, ok := keys.(*static); ok {
		return s.fingerprint
	}
	return Fingerprint{}
}

// Static returns a Wrapper that wraps with current, and unwraps with current or any
// of previous. It keeps no reference to its arguments.
func Static(current []byte, previous ...[]byte) (Wrapper, error) {
	var s static
	for i, key := range append([][]byte{current}, previous...) {
		if len(key) != KeySize {
			which := "the current key"
			if i > 0 {
				which = fmt.Sprintf("previous key %d", i)
			}
			return nil, fmt.Errorf("%s has %d bytes, and must have %d", which, len(key), KeySize)
		}
		s.ciphers = append(s.ciphers, newCipher(key))
	}
	s.fingerprint = Fingerprint(dataKeyOf(current).expand("key fingerprint", len(s.fingerprint)))
	return &s, nil
}

func (s *static) Wrap(dataKey []byte) ([]byte, error) {
	return s.ciphers[0].Seal(nil, dataKey, []byte(wrapLabel)), nil
}

func (s *static) Unwrap(wrapped []byte) ([]byte, error) {
	for _, c := range s.ciphers {
		dataKey, err := c.Open(nil, wrapped, []byte(wrapLabel))
		if err == nil {
			return dataKey, nil
		}
	}
	return nil, fmt.Errorf("%w: the data was encrypted with another key", ErrWrongKey)
}
