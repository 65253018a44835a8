package seal

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func keyOf(b byte) []byte { return bytes.Repeat([]byte{b}, KeySize) }

func TestOnlyTheSameKeyPurposeNumberAndBindingOpen(t *testing.T) {
	key, plain, bound := NewDataKey(), []byte("a secret"), []byte("entry 7")
	c := key.Derive("log", 1)
	sealed := c.Seal(nil, plain, bound)
	assert.Len(t, sealed, len(plain)+Overhead)
	assert.NotContains(t, string(sealed), string(plain))
	assert.NotEqual(t, sealed, c.Seal(nil, plain, bound), "the nonce is random")
	assert.Equal(t, plain, must(key.Derive("log", 1).Open(nil, sealed, bound)))

	refuses := func(c *Cipher, sealed, bound []byte) {
		t.Helper()
		_, err := c.Open(nil, sealed, bound)
		assert.ErrorIs(t, err, errNotAuthentic)
	}
	refuses(key.Derive("log", 2), sealed, bound)
	refuses(key.Derive("snapshot", 1), sealed, bound)
	refuses(NewDataKey().Derive("log", 1), sealed, bound)
	refuses(c, sealed, []byte("entry 8"))
	for i := range sealed {
		flipped := bytes.Clone(sealed)
		flipped[i] ^= 1
		refuses(c, flipped, bound)
		refuses(c, sealed[:i], bound)
	}
}

func TestSealingIntoABufferAllocatesNothing(t *testing.T) {
	c, plain := NewDataKey().Derive("log", 0), bytes.Repeat([]byte("x"), 256)
	header, opened := make([]byte, 17, 1024), make([]byte, 0, 256)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		record := c.Seal(header, plain, header)
		opened = must(c.Open(opened[:0], record[len(header):], header))
	}))
	assert.Equal(t, plain, opened)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		record := c.Seal(header, append(header, plain...)[len(header):], header)
		opened = must(c.Open(opened[:0], record[len(header):], header))
	}), "in place")
	assert.Equal(t, plain, opened)
}

func TestAPreviousKeyUnwrapsAndTheCurrentOneWraps(t *testing.T) {
	old, both, current := must(Static(keyOf(1))), must(Static(keyOf(2), keyOf(3), keyOf(1))), must(Static(keyOf(2)))
	key := NewDataKey()
	envelope := must(key.Wrap(old))
	assert.NotContains(t, string(envelope), string(key.secret()))
	_, err := Unwrap(current, envelope)
	assert.ErrorIs(t, err, ErrWrongKey)

	envelope = must(must(Unwrap(both, envelope)).Wrap(both))
	assert.Equal(t, key.secret(), must(Unwrap(current, envelope)).secret())
	_, err = Unwrap(old, envelope)
	assert.ErrorIs(t, err, ErrWrongKey)
}

func TestStaticKeysHave32Bytes(t *testing.T) {
	_, err := Static(keyOf(1)[:16])
	assert.EqualError(t, err, "the current key has 16 bytes, and must have 32")
	_, err = Static(keyOf(1), keyOf(2), nil)
	assert.EqualError(t, err, "previous key 2 has 0 bytes, and must have 32")
}

// funcs is a Wrapper made of two functions.
type funcs struct{ wrap, unwrap func([]byte) ([]byte, error) }

func (f funcs) Wrap(b []byte) ([]byte, error)   { return f.wrap(b) }
func (f funcs) Unwrap(b []byte) ([]byte, error) { return f.unwrap(b) }

func TestAWrapperThatMisbehavesIsAWrongKey(t *testing.T) {
	wiping := func(b []byte) ([]byte, error) {
		defer clear(b)
		return bytes.Clone(b), nil
	}
	key := NewDataKey()
	envelope := must(key.Wrap(funcs{wiping, wiping}))
	require.Equal(t, key.secret(), must(Unwrap(funcs{wiping, wiping}, envelope)).secret())

	errDown := errors.New("the service is down")
	down := func([]byte) ([]byte, error) { return nil, errDown }
	for name, unwrap := range map[string]func([]byte) ([]byte, error){
		"fails":       down,
		"other bytes": func([]byte) ([]byte, error) { return keyOf(9), nil },
		"no bytes":    func([]byte) ([]byte, error) { return nil, nil },
	} {
		_, err := Unwrap(funcs{wiping, unwrap}, envelope)
		assert.ErrorIs(t, err, ErrWrongKey, name)
		_, err = key.Wrap(funcs{wiping, unwrap})
		assert.ErrorContains(t, err, "cannot unwrap what it has just wrapped", name)
	}
	_, err := Unwrap(funcs{down, down}, envelope)
	assert.ErrorIs(t, err, errDown)
	_, err = key.Wrap(funcs{down, down})
	assert.ErrorIs(t, err, errDown)
	_, err = Unwrap(nil, envelope)
	assert.ErrorIs(t, err, ErrWrongKey)
	_, err = Unwrap(funcs{wiping, wiping}, envelope[:3])
	assert.ErrorIs(t, err, ErrWrongKey)
}

func TestNoVerbPrintsAKey(t *testing.T) {
	secret := keyOf('k')
	for _, value := range []any{must(Static(secret, secret)), dataKeyOf(secret), newCipher(secret)} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
			text := fmt.Sprintf(verb+verb, value, struct{ hidden any }{value})
			// The last is four bytes of the key as a word of AES's key schedule.
			for _, form := range []string{"kkkk", "107 107", "6b6b6b6b", "0x6b, 0x6b", "1802201963"} {
				assert.NotContains(t, text, form, "%T with %s", value, verb)
			}
		}
	}
}
