package retention

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
)

// Hold places the named hold at index, or moves it forward to there.
func (k *Keeper) Hold(name string, index uint64) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	s, holds := k.journal.Head(), slices.Clone(k.journal.Meta().Holds())
	i, exists := slices.BinarySearchFunc(holds, name, func(hold format.Hold, name string) int {
		return strings.Compare(hold.Name, name)
	})
	switch {
	case name == "":
		return errors.New("a hold needs a name")
	case len(name) > format.MaxKey:
		return fmt.Errorf("the hold's name is %w: the limit is 32 KiB", errs.ErrTooLarge)
	case k.policy.Load().Snapshots == nil:
		return errors.New("holds need Retention.Snapshots, to tell which entries may be uncommitted")
	case !keepsTrailing(k.raft.Load()):
		return errNoTrailing
	case exists && !holds[i].Lost && index < holds[i].Index:
		return fmt.Errorf("hold %q is at %d and cannot move back to %d", name, holds[i].Index, index)
	case index < s.Log.First():
		return fmt.Errorf("hold %q cannot keep entry %d: the log starts at %d", name, index, s.Log.First())
	case index < s.Marks.Barrier:
		return fmt.Errorf("hold %q cannot keep entry %d: entries below %d may never have been committed",
			name, index, s.Marks.Barrier)
	case !exists:
		holds = slices.Insert(holds, i, format.Hold{})
	}
	holds[i] = format.Hold{Name: name, Index: index}
	defer k.warnOfOneLocked()
	return k.storeHoldsLocked(holds)
}

// Release removes the named hold, if it exists.
func (k *Keeper) Release(name string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	holds := slices.Clone(k.journal.Meta().Holds())
	return k.storeHoldsLocked(slices.DeleteFunc(holds, func(hold format.Hold) bool { return hold.Name == name }))
}

func (k *Keeper) storeHoldsLocked(holds []format.Hold) error {
	if err := k.journal.Writable(); err != nil || slices.Equal(holds, k.journal.Meta().Holds()) {
		return err
	}
	k.member.Changed()
	return k.journal.StopIfFailed(k.journal.Meta().SetHolds(holds))
}

func (k *Keeper) anyHoldBinds() bool { return lowestHold(k.journal.Meta().Holds()) != nil }

// warnOfOneLocked gives one warning, however often a hold is placed at entry 1.
func (k *Keeper) warnOfOneLocked() {
	hold := lowestHold(k.journal.Meta().Holds())
	if hold != nil && hold.Index <= 1 && !k.warnedOfOne {
		k.warnedOfOne = true
		k.config.Logger.Warn("a hold keeps entry 1: start it at 2, "+
			"because a leader that has entry 1 never sends a snapshot, and some followers cannot catch up without one",
			"hold", fmt.Sprintf("%q", hold.Name))
	}
}

// overrun says that the holds below an index must be marked lost before a frame can
// be written. change.attempt does that.
type overrun uint64

func (overrun) Error() string { return "a hold is in the way" }

// clearOfHolds returns an overrun if a hold still counts on an entry below first.
func (k *Keeper) clearOfHolds(first uint64) error {
	_, overrunHolds := logstate.LoseHolds(k.journal.Meta().Holds(), first)
	if len(overrunHolds) > 0 {
		return overrun(first)
	}
	return nil
}

func (k *Keeper) loseHoldsLocked(o overrun) error {
	holds, lost := logstate.LoseHolds(k.journal.Meta().Holds(), uint64(o))
	for _, hold := range lost {
		k.config.Logger.Warn("a hold is lost: its entries cannot be kept",
			"hold", fmt.Sprintf("%q", hold.Name), "index", hold.Index)
	}
	return k.storeHoldsLocked(holds)
}
