package ondisk

import (
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
)

// All of these need a store that is writable.

// takesSealed reports whether the store is given entries and values that are sealed already.
func (s *Store) takesSealed() bool { return s.Sealer() == nil && s.Log.Meta().KeyRing() != nil }

// AppendAt adds entries to a copy as of the given time, so that they keep their ages. The time
// is raised to that of the previous write, and capped at now.
func (s *Store) AppendAt(entries []*raft.Log, stored time.Time) error {
	newBatch := logstate.NewBatch
	if s.takesSealed() {
		newBatch = logstate.NewSealedBatch
	}
	batch, err := newBatch(entries)
	if err != nil || len(entries) == 0 {
		return err
	}
	batch.NotAfter = int64(stored.Sub(time.Unix(0, 0))) // Sub saturates where UnixNano overflows
	batch, buffer, err := s.Sealer().SealBatch(batch)
	if err != nil {
		return err
	}
	defer buffer.Release()
	tx, err := s.Journal.Begin()
	if err != nil {
		return err
	}
	return tx.Finish(tx.Append(batch))
}

// SetMarks gives a copy its marks, and deletes nothing.
func (s *Store) SetMarks(marks format.Marks) error {
	tx, err := s.Journal.Begin()
	if err != nil {
		return err
	}
	return tx.Finish(tx.Delete(format.Deletion{From: 1, To: 0, Marks: marks}))
}

// Set stores a stable key durably.
func (s *Store) Set(key string, value []byte) error {
	stored, err := s.storedValue(key, value)
	if err != nil {
		return err
	}
	return s.Journal.StopIfFailed(s.Log.Meta().Set(key, stored))
}

// SetKeys is Set for many keys, with about as few flushes as for one.
func (s *Store) SetKeys(pairs map[string][]byte) (err error) {
	stored := make(map[string][]byte, len(pairs))
	for key, value := range pairs {
		stored[key], err = s.storedValue(key, value)
		if err != nil {
			return fmt.Errorf("key %q: %w", key, err)
		}
	}
	return s.Journal.StopIfFailed(s.Log.Meta().SetAll(stored))
}

// storedValue checks a key and its value, and returns the value's stored form.
func (s *Store) storedValue(key string, value []byte) ([]byte, error) {
	limit := format.MaxValue
	if s.takesSealed() {
		limit += format.SealOverhead
	}
	switch {
	case key == "":
		return nil, errors.New("the key is empty")
	case len(key) > format.MaxKey:
		return nil, fmt.Errorf("the key is %w: the limit is 32 KiB", errs.ErrTooLarge)
	case len(value) > limit:
		return nil, fmt.Errorf("the value is %w: the limit is 16 MiB", errs.ErrTooLarge)
	}
	return s.Sealer().SealValue(key, value), nil
}

// RaiseFlags durably adds to the store's feature flags.
func (s *Store) RaiseFlags(flags format.Flags) error {
	return s.Journal.StopIfFailed(s.Log.Meta().RaiseFlags(flags))
}
