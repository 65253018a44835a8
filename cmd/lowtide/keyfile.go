package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/offline"
)

// keyFile is the value of --key-file.
type keyFile string

func (k *keyFile) addFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar((*string)(k), "key-file", "",
		"the `FILE` with the encryption key: 32 bytes, raw, in hexadecimal or in base64")
}

// read returns nil if the flag was not given. Its errors do not repeat the flag's
// value, which may be the key itself, given in place of its file.
func (k keyFile) read() (lowtide.KeyWrapper, error) { return k.readFlag("--key-file") }

func (k keyFile) readFlag(flag string) (lowtide.KeyWrapper, error) {
	if k == "" {
		return nil, nil
	}
	var key []byte
	file, err := os.Open(string(k))
	if err == nil {
		defer file.Close()
		key, err = offline.ReadKey(file)
	}
	if named, ok := errors.AsType[*fs.PathError](err); ok {
		err = named.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return lowtide.StaticKeys(key)
}

// explain adds to a wrong or missing key what to do about it.
func (k keyFile) explain(err error) error {
	if errors.Is(err, lowtide.ErrWrongKey) {
		return fmt.Errorf("%w. Give that key with --key-file FILE", err)
	}
	return err
}
