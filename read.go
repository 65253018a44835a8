package lowtide

import (
	"errors"
	"math"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/mapping"
)

// read sets entry to the one at index and returns its slot.
func (s *Store) read(index uint64, entry *raft.Log) (slot format.Slot, err error) {
	err = s.look(func(v *view) error {
		slot, err = v.read(index, entry)
		return err
	})
	return slot, err
}

// look runs try on the visible view, and again on a newer one for as long as it
// fails only because its files were freed under it.
func (s *Store) look(try func(*view) error) error {
	for !s.closed.Load() {
		v := s.visible.Load()
		err := try(v)
		if err == nil || errors.Is(err, raft.ErrLogNotFound) {
			return err
		}
		if s.opts.ReadOnly && errors.Is(err, ErrCorrupt) {
			err = s.secondOpinion(v, err, try)
		}
		if errors.Is(err, ErrCorrupt) {
			s.health.corruptReads.Add(1)
		}
		if !errors.Is(err, mapping.ErrRetired) {
			return err
		}
	}
	return ErrClosed
}

// walk visits the live entries from from to to in order. visit gets the error of
// an entry that cannot be read, and decides whether to go on. The walk follows
// the log as it changes.
func (s *Store) walk(from, to uint64, visit func(index uint64, entry *raft.Log, slot format.Slot, err error) error) error {
	for {
		var index uint64
		var ok bool
		err := s.look(func(v *view) (err error) {
			index, ok, err = v.next(from)
			return err
		})
		if err != nil || !ok || index > to {
			return err
		}
		entry := new(raft.Log)
		if slot, err := s.read(index, entry); !errors.Is(err, raft.ErrLogNotFound) {
			if err := visit(index, entry, slot, err); err != nil {
				return err
			}
		}
		if index == math.MaxUint64 {
			return nil
		}
		from = index + 1
	}
}
