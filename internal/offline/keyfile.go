package offline

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lowtide/lowtide/internal/seal"
)

const (
	byteOrderMark = "\ufeff"
	// maxKeyFile stops a read of the wrong file, or of a device that never ends.
	maxKeyFile = 1024
)

// errNoKey quotes nothing of the file, which may be a key with one mistake in it.
var errNoKey = fmt.Errorf("a key file must hold %d bytes: raw, in hexadecimal or in base64", seal.KeySize)

// ReadKey returns the key in a key file: 32 bytes, raw, in hexadecimal or in base64.
// It allows what editors and shells add, which is a byte order mark, a line end of
// either kind, and for text, UTF-16 or the spaces and lines of "od" and "xxd -p".
func ReadKey(file io.Reader) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(file, maxKeyFile+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxKeyFile {
		return nil, errNoKey
	}
	if key := rawKey(content); key != nil {
		return key, nil
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(content))
	if err != nil {
		return nil, errNoKey
	}
	text = strings.Join(strings.Fields(text), "")
	for _, decode := range []func(string) ([]byte, error){
		hex.DecodeString,
		base64.StdEncoding.DecodeString, base64.RawStdEncoding.DecodeString,
		base64.URLEncoding.DecodeString, base64.RawURLEncoding.DecodeString,
	} {
		key, err := decode(text)
		if err == nil && len(key) == seal.KeySize {
			return key, nil
		}
	}
	return nil, errNoKey
}

// rawKey goes by length and trims nothing, because a raw key may itself begin like a
// byte order mark or end like a line.
func rawKey(content []byte) []byte {
	for _, before := range []string{"", byteOrderMark} {
		rest, ok := bytes.CutPrefix(content, []byte(before))
		if !ok || len(rest) < seal.KeySize {
			continue
		}
		switch string(rest[seal.KeySize:]) {
		case "", "\n", "\r\n":
			return rest[:seal.KeySize]
		}
	}
	return nil
}
