package ondisk

import (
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
// form if it was opened without its key. Each takes its Opener before it reads. One taken afterwards might
// refuse a plain entry that has been sealed meanwhile, or lack its data key.

// Read sets entry to the one at index, or gives raft.ErrLogNotFound.
func (s *Store) Read(index uint64, entry *raft.Log) error {
	opener := s.opener()
	err := s.Log.Read(index, entry)
	if err != nil {
		return err
	}
	err = opener.OpenEntry(entry)
	if errors.Is(err, seal.ErrTampered) { // again, to say where it lies
		err = s.Log.Try(func(state *logstate.State) error { return readOpened(state, opener, index, entry) })
	}
	if err != nil {
		*entry = raft.Log{}
	}
	return err
}

// readOpened reports an entry that opener refuses as damage.
func readOpened(state *logstate.State, opener seal.Opener, index uint64, entry *raft.Log) error {
	slot, err := state.Read(index, entry)
	if err != nil {
		return err
	}
	err = opener.OpenEntry(entry)
	if errors.Is(err, seal.ErrTampered) {
		damage := errs.Corrupt(state.Log.Seek(index).Table.Segment.Path, int64(slot.Offset), err.Error())
		return errs.Entries(damage, index, index)
	}
	return err
}

// Walk visits the entries from from to to of the log as it is now, each with the time
// at which it was stored. It sees that one log to the end, or gives an error.
func (s *Store) Walk(from, to uint64, visit func(entry *raft.Log, stored time.Time) error) error {
	opener, pin := s.opener(), s.Log.Pin()
	defer pin.Release()
	return pin.Walk(from, to, func(entry *raft.Log, stored time.Time) error {
		if opener.OpenEntry(entry) != nil { // again, to say where it lies
			if err := readOpened(pin.State, opener, entry.Index, entry); err != nil {
				return err
			}
		}
		return visit(entry, stored)
	})
}

// Get returns a copy of a stable key's value, or errs.ErrKeyNotFound.
func (s *Store) Get(key string) ([]byte, error) {
	opener := s.opener()
	value, err := s.Log.Meta().Get(key)
	if err != nil {
		return nil, err
	}
	return s.openValue(opener, key, value)
}

func (s *Store) openValue(opener seal.Opener, key string, stored []byte) ([]byte, error) {
	value, err := opener.OpenValue(key, stored)
	return value, s.valueError(key, err)
}

// valueError reports a value that is refused as damage.
func (s *Store) valueError(key string, err error) error {
	if !errors.Is(err, seal.ErrTampered) {
		return err
	}
	return errs.Corrupt(filepath.Join(s.Config.Dir, format.KeysName), 0, fmt.Sprintf("the value of key %q: %v", key, err))
}

// OldestAge returns how long ago the log's first entry was stored, or zero if there is none.
func (s *Store) OldestAge() (age time.Duration, err error) {
	now := time.Now().UnixNano()
	if s.Journal != nil {
		now = s.Journal.Now()
	}
	err = s.Log.Try(func(state *logstate.State) error {
		if state.Log.Empty() {
			return nil
		}
		slot, err := state.Log.Seek(state.Log.First()).At(0)
		age = time.Duration(max(0, now-slot.Clock))
		return err
	})
	return age, err
}
