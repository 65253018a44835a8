package lowtide

import (
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/private"
)

// This is the other side of package private, which documents it.

func init() {
	private.Of = func(store raft.LogStore) *private.Store { return store.(*Store).inside() }
	private.Open = func(path string, opts any, env private.Env) (*private.Store, error) {
		s, err := open(path, opts.(Options), env)
		if err != nil {
			return nil, err
		}
		return s.inside(), nil
	}
	private.NewCopy = func(path string, opts any, env private.Env) (*private.Store, error) {
		o := opts.(Options)
		o.Sync, o.Spares, env.Eager = SyncNever, -1, true
		return private.Open(path, o, env)
	}
}

func (s *Store) inside() *private.Store {
	return &private.Store{
		API: s, Log: s.log, Journal: s.journal, Retention: s.retention, Logger: s.logger, KeyRingAtOpen: s.ringAtOpen,
		Read: s.read, Walk: s.walk, EachKey: s.eachKey, AppendAt: s.appendAt, SetKeys: s.setKeys, KeyWrapper: s.keys,
		PromiseAttach: s.replication.PromiseAttach,
	}
}

func (s *Store) appendAt(entries []*raft.Log, stored time.Time) error {
	newBatch := logstate.NewBatch
	if s.takesSealed() {
		newBatch = logstate.NewSealedBatch
	}
	batch, err := newBatch(entries)
	if err != nil || len(entries) == 0 {
		return err
	}
	batch.NotAfter = int64(stored.Sub(time.Unix(0, 0))) // Sub saturates where UnixNano overflows
	return s.append(batch)
}

func (s *Store) setKeys(pairs map[string][]byte) (err error) {
	stored := make(map[string][]byte, len(pairs))
	for key, value := range pairs {
		stored[key], err = s.storedValue(key, value)
		if err != nil {
			return fmt.Errorf("key %q: %w", key, err)
		}
	}
	return s.journal.StopIfFailed(s.log.Meta().SetAll(stored))
}
