package engine

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/seal"
)

// These reads give entries and values as they were given to the store, or in their stored
// form if it is Keyless. Each takes its Opener before it reads. One taken afterwards might
// refuse a plain entry that a Purge has sealed meanwhile.

// Read sets entry to the one at index, or gives raft.ErrLogNotFound.
func (s *Store) Read(index uint64, entry *raft.Log) error {
	if s.opener == nil {
		return s.log.Read(index, entry)
	}
	opener := s.opener()
	if err := s.log.Read(index, entry); err != nil {
		return err
	}
	err := opener.OpenEntry(entry)
	if errors.Is(err, seal.ErrTampered) { // again, to say where it lies
		err = s.log.Try(func(state *logstate.State) error { return readOpened(state, opener, index, entry) })
	}
	if err != nil {
		*entry = raft.Log{}
	}
	return err
}

// ReadForRaft is Read, apart from what raft must not find, and the one entry that it may have to.
func (s *Store) ReadForRaft(index uint64, entry *raft.Log) error {
	w, writes := s.kind.(*Writer)
	if !writes {
		return s.Read(index, entry)
	}
	err := raft.ErrLogNotFound
	if !w.Retention.Hides(index) {
		err = s.Read(index, entry)
	}
	if err != nil && errors.Is(err, raft.ErrLogNotFound) {
		return cmp.Or(s.log.Closed(), w.Replication.Missed(index, entry))
	}
	return err
}

// readOpened reports an entry that opener refuses as damage. opener may be nil.
func readOpened(state *logstate.State, opener seal.Opener, index uint64, entry *raft.Log) error {
	slot, err := state.Read(index, entry)
	if err != nil || opener == nil {
		return err
	}
	if err = opener.OpenEntry(entry); errors.Is(err, seal.ErrTampered) {
		damage := errs.Corrupt(state.Log.Seek(index).Table.Segment.Path, int64(slot.Offset), err.Error())
		return errs.Entries(damage, index, index)
	}
	return err
}

// currentOpener returns nil if the stored form is what reads give.
func (s *Store) currentOpener() seal.Opener {
	if s.opener == nil {
		return nil
	}
	return s.opener()
}

// Walk visits the entries from from to to of the log as it is now, each with the time
// at which it was stored. It sees that one log to the end, or gives an error.
func (s *Store) Walk(from, to uint64, visit func(entry *raft.Log, stored time.Time) error) error {
	opener, pin := s.currentOpener(), s.log.Pin()
	defer pin.Release()
	return pin.Walk(from, to, func(entry *raft.Log, stored time.Time) error {
		if opener != nil && opener.OpenEntry(entry) != nil { // again, to say where it lies
			if err := readOpened(pin.State, opener, entry.Index, entry); err != nil {
				return err
			}
		}
		return visit(entry, stored)
	})
}

// Get returns a copy of a stable key's value, or errs.ErrKeyNotFound.
func (s *Store) Get(key string) ([]byte, error) {
	opener := s.currentOpener()
	value, err := s.log.Meta().Get(key)
	if err != nil {
		return nil, err
	}
	return s.openValue(opener, key, value)
}

// Keys returns every stable key with its value. Only tools need that much memory at once.
func (s *Store) Keys() (map[string][]byte, error) {
	opener := s.currentOpener()
	all, err := s.log.Meta().All()
	for key, value := range all {
		if all[key], err = s.openValue(opener, key, value); err != nil {
			return nil, err
		}
	}
	return all, err
}

func (s *Store) openValue(opener seal.Opener, key string, stored []byte) ([]byte, error) {
	if opener == nil {
		return stored, nil
	}
	value, err := opener.OpenValue(key, stored)
	if errors.Is(err, seal.ErrTampered) {
		return nil, errs.Corrupt(filepath.Join(s.path, format.KeysName), 0, fmt.Sprintf("the value of key %q: %v", key, err))
	}
	return value, err
}
