package lowtide

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/lowtide/lowtide/internal/format"
)

// Set stores value under key, durably under every sync policy. It never waits
// for the log, and for raft's term and vote it works on a full disk.
func (s *Store) Set(key, value []byte) error {
	switch err := s.writable(); {
	case err != nil:
		return wrap(err)
	case len(key) == 0:
		return wrap(errors.New("the key is empty"))
	case len(key) > format.MaxKey:
		return wrap(fmt.Errorf("the key is %w: the limit is 32 KiB", ErrTooLarge))
	case len(value) > format.MaxValue:
		return wrap(fmt.Errorf("the value is %w: the limit is 16 MiB", ErrTooLarge))
	}
	return wrap(s.observe(s.meta.Load().Set(string(key), value)))
}

// Get returns a copy of key's value, or ErrKeyNotFound.
func (s *Store) Get(key []byte) ([]byte, error) {
	if s.closed.Load() {
		return nil, wrap(ErrClosed)
	}
	value, ok := s.meta.Load().Get(string(key))
	if !ok {
		return nil, ErrKeyNotFound
	}
	return bytes.Clone(value), nil
}

// SetUint64 is Set with value as 8 big-endian bytes.
func (s *Store) SetUint64(key []byte, value uint64) error {
	return s.Set(key, binary.BigEndian.AppendUint64(nil, value))
}

// GetUint64 returns what SetUint64 stored, or ErrKeyNotFound.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	value, err := s.Get(key)
	if err != nil {
		return 0, err
	}
	if len(value) != 8 {
		return 0, wrap(fmt.Errorf("the value of key %q has %d bytes, and a number has 8", key, len(value)))
	}
	return binary.BigEndian.Uint64(value), nil
}
