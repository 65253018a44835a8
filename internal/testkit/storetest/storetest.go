// Package storetest opens a store for a test: on another file layer or clock, and
// with a view of its parts beside its public API.
package storetest

import (
	"cmp"
	"reflect"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/retention"
)

// Env is the world around a store. A zero field means the real thing.
type Env = ondisk.Env

// Store is a store with its internals.
type Store struct {
	*lowtide.Store
	Inside *ondisk.Store
}

// In returns the logger that puts whatever takes it in env. With a nil logger it is silent.
func In(env Env, logger hclog.Logger) hclog.Logger {
	env.Logger = cmp.Or(logger, hclog.NewNullLogger())
	return &env
}

// Open is lowtide.Open in env.
func Open(path string, opts lowtide.Options, env Env) (*Store, error) {
	opts.Logger = In(env, opts.Logger)
	store, err := lowtide.Open(path, opts)
	if err != nil {
		return nil, err
	}
	return &Store{store, ondisk.Of(store)}, nil
}

// keeper returns the part of the store to which the product has no door.
func (s *Store) keeper() *retention.Keeper {
	return (*retention.Keeper)(reflect.ValueOf(s.Store).Elem().FieldByName("retention").UnsafePointer())
}

// Walk is ondisk.Store.Walk.
func (s *Store) Walk(from, to uint64, visit func(entry *raft.Log, stored time.Time) error) error {
	return s.Inside.Walk(from, to, visit)
}

// Segments lists the segments, oldest first.
func (s *Store) Segments() []ondisk.Segment { return s.Inside.Segments() }

// Keys returns every stable key with its value.
func (s *Store) Keys() (map[string][]byte, error) {
	all := map[string][]byte{}
	err := s.Inside.Log.Meta().EachKey(func(key string, _ []byte) (err error) {
		all[key], err = s.Inside.Get(key)
		return err
	})
	return all, err
}

// SetKeys is ondisk.Store.SetKeys.
func (s *Store) SetKeys(pairs map[string][]byte) error {
	return s.write(func() error { return s.Inside.SetKeys(pairs) })
}

// Flags returns the store's feature flags.
func (s *Store) Flags() format.Flags { return s.Inside.Log.Meta().Flags() }

// RaiseFlags is ondisk.Store.RaiseFlags.
func (s *Store) RaiseFlags(flags format.Flags) error {
	return s.write(func() error { return s.Inside.RaiseFlags(flags) })
}

// SetAnyRetention is SetRetention for a log that no node need be able to start from.
func (s *Store) SetAnyRetention(r lowtide.Retention) error {
	return s.write(func() error { return s.keeper().SetPolicy(retention.Policy(r)) })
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
	return s.write(func() error { return s.keeper().Tick() })
}

// AppendAt is ondisk.Store.AppendAt.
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
