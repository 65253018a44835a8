package lowtide

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lowtide/lowtide/internal/format"
)

// Hold keeps the entry at Index, and all later ones, from raft's compaction.
type Hold struct {
	Name  string `json:"name"`
	Index uint64 `json:"index"`
	// Lost is true once the hold cannot be honoured: raft wiped the log, or
	// Stats.Barrier passed the hold. It then keeps nothing, and its
	// owner starts again from a snapshot.
	Lost bool `json:"lost"`
}

// Hold durably places the named hold at index, or moves it forward to there. A
// hold wins over every ceiling, and binds whatever options the store is next
// opened with, until Release. Placing a lost hold starts it afresh.
//
// It is an error to move a hold backwards, or to place it below the first
// index or Stats.Barrier. Holds need Retention.Snapshots.
func (s *Store) Hold(name string, index uint64) error {
	return wrap(s.changeHolds(func(holds []format.Hold) ([]format.Hold, error) {
		i, exists := findHold(holds, name)
		v := s.head.Load()
		switch first := v.log.First(); {
		case name == "":
			return nil, errors.New("a hold needs a name")
		case len(name) > format.MaxKey:
			return nil, fmt.Errorf("the hold's name is %w: the limit is 32 KiB", ErrTooLarge)
		case s.policy.Load().Snapshots == nil:
			return nil, errors.New("holds need Retention.Snapshots, to tell which entries may be uncommitted")
		case !keepsTrailing(s.requester.attached()):
			return nil, errNoTrailing
		case exists && !holds[i].Lost && index < holds[i].Index:
			return nil, fmt.Errorf("hold %q is at %d and cannot move back to %d", name, holds[i].Index, index)
		case index < first:
			return nil, fmt.Errorf("hold %q cannot keep entry %d: the log starts at %d", name, index, first)
		case index < v.marks.Barrier:
			return nil, fmt.Errorf("hold %q cannot keep entry %d: entries below %d may never have been committed", name, index, v.marks.Barrier)
		case !exists:
			holds = slices.Insert(holds, i, format.Hold{})
		}
		holds[i] = format.Hold{Name: name, Index: index}
		return holds, nil
	}))
}

// Release durably removes the named hold, if it exists. What it kept goes with
// the next DeleteRange or cleaning pass.
func (s *Store) Release(name string) error {
	return wrap(s.changeHolds(func(holds []format.Hold) ([]format.Hold, error) {
		return slices.DeleteFunc(holds, func(hold format.Hold) bool { return hold.Name == name }), nil
	}))
}

// Holds returns the holds, sorted by name.
func (s *Store) Holds() []Hold {
	var holds []Hold
	for _, hold := range s.meta.Load().Holds() {
		holds = append(holds, Hold(hold))
	}
	return holds
}

func findHold(holds []format.Hold, name string) (int, bool) {
	return slices.BinarySearchFunc(holds, name, func(hold format.Hold, name string) int { return strings.Compare(hold.Name, name) })
}

// changeHolds lets change edit a copy of the holds, and makes the result durable.
func (s *Store) changeHolds(change func([]format.Hold) ([]format.Hold, error)) error {
	s.holdsMu.Lock()
	defer s.holdsMu.Unlock()
	if err := s.writable(); err != nil {
		return err
	}
	holds, err := change(slices.Clone(s.meta.Load().Holds()))
	if err != nil {
		return err
	}
	s.member.Stir()
	return s.storeHolds(holds)
}

func (s *Store) storeHolds(holds []format.Hold) error {
	files := s.meta.Load()
	if slices.Equal(holds, files.Holds()) {
		return nil
	}
	return s.observe(files.SetHolds(holds))
}

func (s *Store) anyHoldBinds() bool {
	return slices.ContainsFunc(s.meta.Load().Holds(), func(hold format.Hold) bool { return !hold.Lost })
}

// overrunHolds runs write, after which no hold below first can be honoured.
// Those are marked lost beforehand, so that no crash leaves one that
// looks honoured and is not.
func (s *Store) overrunHolds(first uint64, write func() error) error {
	s.holdsMu.Lock()
	defer s.holdsMu.Unlock()
	if err := s.loseHolds(first); err != nil {
		return err
	}
	return write()
}

// loseHolds marks the holds below first as lost. The caller holds holdsMu.
func (s *Store) loseHolds(first uint64) error {
	holds := slices.Clone(s.meta.Load().Holds())
	for i, hold := range holds {
		// Raft starts at 1, so a hold at an empty log's FirstIndex of 0 means 1.
		if max(hold.Index, 1) < first && !hold.Lost {
			holds[i].Lost = true
			s.opts.Logger.Warn("a hold is lost: its entries cannot be kept", "hold", fmt.Sprintf("%q", hold.Name), "index", hold.Index)
		}
	}
	return s.storeHolds(holds)
}
