// Package storetest opens a store for a test: on another file layer or clock, and
// with a view of its parts beside its public API.
package storetest

import (
	"reflect"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/engine"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/retention"
)

// Env is the world around a store. A zero field means the real thing.
type Env = engine.Env

// Store is a store with its internals.
type Store struct{ *lowtide.Store }

// Open is lowtide.Open in env.
func Open(path string, opts lowtide.Options, env Env) (*Store, error) {
	// Field by field, so that an option that the engine lacks cannot go unnoticed.
	var converted engine.Options
	for field, value := range reflect.ValueOf(opts).Fields() {
		to := reflect.ValueOf(&converted).Elem().FieldByName(field.Name)
		to.Set(value.Convert(to.Type()))
	}
	store, err := engine.Open(path, converted, env)
	if err != nil {
		return nil, errs.Wrap(err)
	}
	return &Store{(*lowtide.Store)(store)}, nil
}

// Engine returns the store's parts.
func (s *Store) Engine() *engine.Store { return (*engine.Store)(s.Store) }

// Walk is engine.Store.Walk.
func (s *Store) Walk(from, to uint64, visit func(entry *raft.Log, stored time.Time) error) error {
	return s.Engine().Walk(from, to, visit)
}

// Segments lists the segments, oldest first.
func (s *Store) Segments() []engine.Segment { return s.Engine().Segments() }

// Keys returns every stable key with its value.
func (s *Store) Keys() (map[string][]byte, error) { return s.Engine().Keys() }

// SetKeys is engine.Writer.SetKeys.
func (s *Store) SetKeys(pairs map[string][]byte) error {
	return s.write(func(w *engine.Writer) error { return w.SetKeys(pairs) })
}

// Flags returns the store's feature flags.
func (s *Store) Flags() format.Flags { return s.Engine().Log().Meta().Flags() }

// RaiseFlags is engine.Writer.RaiseFlags.
func (s *Store) RaiseFlags(flags format.Flags) error {
	return s.write(func(w *engine.Writer) error { return w.RaiseFlags(flags) })
}

// SetAnyRetention is SetRetention for a log that no node need be able to start from.
func (s *Store) SetAnyRetention(r lowtide.Retention) error {
	return s.write(func(w *engine.Writer) error { return w.Retention.SetPolicy(retention.Policy(r)) })
}

// Chores does the background work that is not cleaning: it prepares a spare and
// saves index files.
func (s *Store) Chores() {
	if w, err := s.Engine().Writer(); err == nil {
		w.Journal.Allocator.Work()
		w.Journal.SaveIndexes()
	}
}

// Tick runs a periodic cleaning pass.
func (s *Store) Tick() error {
	return s.write(func(w *engine.Writer) error { return w.Cleaner.Tick() })
}

// AppendAt is StoreLogs with the time at which the entries count as stored.
func (s *Store) AppendAt(entries []*raft.Log, stored time.Time) error {
	return s.write(func(w *engine.Writer) error { return w.AppendAt(entries, stored) })
}

// RestoreHolds replaces the holds, whatever the options.
func (s *Store) RestoreHolds(holds []format.Hold) error {
	return s.write(func(w *engine.Writer) error { return w.Journal.Meta().SetHolds(holds) })
}

func (s *Store) write(do func(*engine.Writer) error) error {
	w, err := s.Engine().Writer()
	if err == nil {
		err = do(w)
	}
	return errs.Wrap(err)
}
