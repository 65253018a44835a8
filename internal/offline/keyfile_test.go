package offline

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/seal"
)

func keyOf(b byte) []byte { return bytes.Repeat([]byte{b}, seal.KeySize) }

func TestKeyFilesInEveryForm(t *testing.T) {
	for _, key := range [][]byte{
		keyOf(0xfb), keyOf('\n'), keyOf('\r'), keyOf(' '), keyOf('a'),
		append([]byte(byteOrderMark), keyOf('\n')[3:]...), append([]byte{0xff, 0xfe}, keyOf(1)[2:]...),
	} {
		texts := []string{
			hex.EncodeToString(key), strings.ToUpper(hex.EncodeToString(key)), " " + hex.EncodeToString(key) + "\t\n",
			fmt.Sprintf("%x\n%x", key[:30], key[30:]), fmt.Sprintf(" % x\n % x", key[:16], key[16:]),
			base64.StdEncoding.EncodeToString(key), base64.RawStdEncoding.EncodeToString(key),
			base64.URLEncoding.EncodeToString(key), base64.RawURLEncoding.EncodeToString(key),
		}
		var files []string
		for _, form := range append(texts, string(key)) {
			for _, end := range []string{"", "\n", "\r\n"} {
				files = append(files, form+end, byteOrderMark+form+end)
			}
		}
		for _, text := range texts {
			files = append(files, "\xff\xfe"+strings.Join(strings.Split(text+"\r\n", ""), "\x00")+"\x00")
		}
		for _, file := range files {
			got, err := ReadKey(strings.NewReader(file))
			require.NoError(t, err, "%q", file)
			require.Equal(t, key, got, "%q", file)
		}
	}
}

func TestOtherFilesAreRefusedWithoutBeingQuoted(t *testing.T) {
	inHex := hex.EncodeToString(keyOf(0xab))
	for _, file := range []string{
		"", "\n", "hunter2\n", inHex[:62], inHex + "ab", inHex[:63] + "g", inHex + "\n" + inHex, string(keyOf(1)) + "x",
		base64.StdEncoding.EncodeToString(keyOf(1)[:31]), "\xff\xfe\x00",
	} {
		_, err := ReadKey(strings.NewReader(file))
		assert.Equal(t, errNoKey, err, "%q", file)
	}
	_, err := ReadKey(rand.Reader)
	assert.Equal(t, errNoKey, err, "a file without end")
}
