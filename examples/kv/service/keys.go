package service

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/lowtide/lowtide"
)

const keySize = 32

// keys returns nil without --key-file.
func (c *config) keys() (lowtide.KeyWrapper, error) {
	if c.keyFile == "" {
		return nil, nil
	}
	current, err := readKey(c.keyFile)
	if err != nil {
		return nil, fmt.Errorf("--key-file: %w", err)
	}
	if c.previousKeyFile == "" {
		return lowtide.StaticKeys(current)
	}
	previous, err := readKey(c.previousKeyFile)
	if err != nil {
		return nil, fmt.Errorf("--previous-key-file: %w", err)
	}
	return lowtide.StaticKeys(current, previous)
}

// readKey's errors leave the path out, since someone may have given the key in its place.
func readKey(path string) ([]byte, error) {
	var content []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		content, err = io.ReadAll(io.LimitReader(file, 1024))
	}
	if named, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, named.Err
	}
	// A raw key may itself end like a line, so only what follows its length is trimmed.
	if len(content) >= keySize && strings.Trim(string(content[keySize:]), "\r\n") == "" {
		return content[:keySize], nil
	}
	for _, decode := range []func(string) ([]byte, error){hex.DecodeString, base64.StdEncoding.DecodeString} {
		if key, err := decode(strings.TrimSpace(string(content))); err == nil && len(key) == keySize {
			return key, nil
		}
	}
	return nil, errors.New("a key file must hold 32 bytes: raw, in hexadecimal or in base64")
}
