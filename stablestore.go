package lowtide

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
)

// The stable keys have files of their own (internal/meta), so a vote never queues
// behind the log's flushes. Raft's term and vote are kept in several images:
// neither a torn write nor a bad block rolls them back.

// Set stores value under key, durably under every sync policy. It does not wait
// for appends, though raft's term and vote can wait briefly while the store
// starts a segment. For those it works on a full disk, if the file system
// overwrites in place.
//
// Its cost does not grow with the number of keys. Beyond 128 keys or 16 KiB, values
// are kept on the disk only, and a call now and then rewrites the live ones.
//
// Raising a stored LastVoteTerm empties LastVoteCand in the same write, so that a
// crash between raft's two writes of a vote leaves a vote for nobody.
func (s *Store) Set(key, value []byte) error {
	value = s.log.Meta().Flags().TurnTerm(string(key), value)
	err := s.write(func() error { return s.contents.Set(string(key), value) })
	if err == nil && string(key) == format.TermKey {
		s.retention.NoteTerm()
	}
	return err
}

// Get returns a copy of key's value, or ErrKeyNotFound.
func (s *Store) Get(key []byte) ([]byte, error) {
	if err := s.log.Closed(); err != nil {
		return nil, errs.Wrap(err)
	}
	value, err := s.contents.Get(string(key))
	if errors.Is(err, ErrKeyNotFound) {
		return nil, ErrKeyNotFound // as it is, since raft compares its text
	}
	return s.log.Meta().Flags().TurnTerm(string(key), value), s.readError(err)
}

// SetUint64 is Set with value as 8 big-endian bytes. In a store that was migrated from
// raft-wal they are little-endian, as they were there.
func (s *Store) SetUint64(key []byte, value uint64) error {
	var number [8]byte
	s.log.Meta().Flags().ByteOrder().PutUint64(number[:], value)
	return s.Set(key, number[:])
}

// GetUint64 returns what SetUint64 stored, or ErrKeyNotFound. If raft's term is missing
// although Retention.Snapshots has snapshots, it gives ErrCorrupt, so raft does not start.
func (s *Store) GetUint64(key []byte) (uint64, error) {
	value, err := s.Get(key)
	if errors.Is(err, ErrKeyNotFound) && string(key) == format.TermKey && !s.readOnly() {
		return 0, cmp.Or(errs.Wrap(s.contents.CheckNoTerm()), err)
	}
	if err != nil {
		return 0, err
	}
	if len(value) != 8 {
		return 0, errs.Wrap(fmt.Errorf("the value of key %q has %d bytes, and a number has 8", key, len(value)))
	}
	return s.log.Meta().Flags().ByteOrder().Uint64(value), nil
}
