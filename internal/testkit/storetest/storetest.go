// Package storetest opens a store for a test: on another file layer or clock, and
// with a view of its parts beside its public API.
package storetest

import (
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/retention"
)

// Env is the world around a store. A zero field means the real thing.
type Env = private.Env

// Store is a store with its internals.
type Store struct {
	*lowtide.Store
	Inside *private.Store
}

// Open is lowtide.Open in env.
func Open(path string, opts lowtide.Options, env Env) (*Store, error) {
	inside, err := private.Open(path, opts, env)
	if err != nil {
		return nil, errs.Wrap(err)
	}
	return &Store{inside.API.(*lowtide.Store), inside}, nil
}

// Walk is private.Store.Walk.
func (s *Store) Walk(from, to uint64, visit func(entry *raft.Log, stored time.Time) error) error {
	return s.Inside.Walk(from, to, visit)
}

// Segments lists the segments, oldest first.
func (s *Store) Segments() []private.Segment { return s.Inside.Segments() }

// Keys returns every stable key with its value.
func (s *Store) Keys() (map[string][]byte, error) {
	all := map[string][]byte{}
	err := s.Inside.EachKey(func(key string, value []byte) error {
		all[key] = value
		return nil
	})
	return all, err
}

// SetKeys is private.Store.SetKeys.
func (s *Store) SetKeys(pairs map[string][]byte) error {
	return s.write(func() error { return s.Inside.SetKeys(pairs) })
}

// Flags returns the store's feature flags.
func (s *Store) Flags() format.Flags { return s.Inside.Log.Meta().Flags() }

// RaiseFlags is private.Store.RaiseFlags.
func (s *Store) RaiseFlags(flags format.Flags) error {
	return s.write(func() error { return s.Inside.RaiseFlags(flags) })
}

// SetAnyRetention is SetRetention for a log that no node need be able to start from.
func (s *Store) SetAnyRetention(r lowtide.Retention) error {
	return s.write(func() error { return s.Inside.Retention.SetPolicy(retention.Policy(r)) })
}

// Chores does the background work that is not cleaning: it prepares a spare and
// saves index files.
func (s *Store) Chores() {
	if j := s.Inside.Journal; j != nil && j.Writable() == nil {
		j.Allocator.Work()
		j.SaveIndexes()
	}
}

// Tick runs a periodic cleaning pass.
func (s *Store) Tick() error {
	return s.write(func() error { return s.Inside.Retention.Tick() })
}

// AppendAt is StoreLogs with the time at which the entries count as stored.
func (s *Store) AppendAt(entries []*raft.Log, stored time.Time) error {
	return s.write(func() error { return s.Inside.AppendAt(entries, stored) })
}

// RestoreHolds replaces the holds, whatever the options.
func (s *Store) RestoreHolds(holds []format.Hold) error {
	return s.write(func() error { return s.Inside.Log.Meta().SetHolds(holds) })
}

// write calls do unless the store is read-only, closed or has failed.
func (s *Store) write(do func() error) error {
	if s.Inside.Journal == nil {
		return errs.Wrap(errs.ErrReadOnly)
	}
	if err := s.Inside.Journal.Writable(); err != nil {
		return errs.Wrap(err)
	}
	return errs.Wrap(do())
}
