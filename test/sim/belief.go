package sim

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
)

// belief is the model's account of the rules for raft's log. It shares no code with the
// store's, and lasts as long as the process.
type belief struct {
	closesGaps    bool
	asked, putOff bool   // IsMonotonic has announced a wipe; that wipe has been put off
	deleted       uint64 // the end of the last wipe or truncation, until an append succeeds
	truncated     bool
	hidden        uint64 // GetLog finds nothing below it
}

// isRafts reports whether the log is raft's, and not a plain map.
func (w *world) isRafts() bool { return w.belief.closesGaps || w.isStoredAsRafts() }

func (w *world) isStoredAsRafts() bool {
	_, hasTerm := w.model.stable().keys["CurrentTerm"]
	return w.flagged || hasTerm || len(w.model.log().history) > 0
}

// believeAnew follows an Open.
func (w *world) believeAnew() error {
	flagged := w.store.Flags().Has(format.FlagRafts)
	if flagged && !w.mayFlag || !flagged && w.flagged {
		return fmt.Errorf("the flag for raft's log is wrongly %t", flagged)
	}
	w.flagged, w.mayFlag = flagged, flagged
	w.belief = belief{}
	w.belief.closesGaps = w.isRafts()
	log := w.model.log()
	for i := 1; i < len(log.entries) && w.belief.closesGaps; i++ {
		if index := log.entries[i].Index; index != log.entries[i-1].Index+1 {
			w.belief.hidden = min(index, log.barrier)
		}
	}
	return w.checkHidden()
}

// monotonic calls IsMonotonic, as raft does before it wipes the log.
func (w *world) monotonic(step) error {
	w.belief.closesGaps, w.belief.asked, w.belief.putOff = true, true, false
	store, flags := w.store, !w.isStoredAsRafts()
	w.mayFlag = w.mayFlag || flags
	return w.call(effect{}, func() error {
		if !store.IsMonotonic() {
			return errors.New("the store is not monotonic")
		}
		return store.Err()
	}, func() error {
		w.flagged = w.flagged || flags
		return nil
	})
}

func (b *belief) wiped(last uint64) {
	b.asked, b.putOff = false, false
	if !b.truncated {
		b.deleted = last
	}
}

// refuses reports whether an append at first follows on from deleted entries that no snapshot covers.
func (w *world) refuses(first uint64) bool {
	b := w.belief
	if b.deleted == 0 || first == 0 || first-1 != b.deleted {
		return false
	}
	w.list()
	var newest uint64
	for _, snapshot := range w.listed {
		newest = max(newest, snapshot.Index)
	}
	return newest < b.deleted && (b.truncated || newest > 0)
}

// givenUpBelow returns the log once a snapshot has replaced what lies below end.
func (s logState) givenUpBelow(end uint64) logState {
	s.requested, s.barrier = max(s.requested, end), max(s.barrier, end)
	return s.marked(end)
}

// checkHidden confirms that GetLog misses just the hidden entries, at the ends of both parts of the log.
func (w *world) checkHidden() error {
	entries := w.model.log().entries
	below, _ := search(entries, w.belief.hidden)
	for _, i := range slices.Compact([]int{0, below - 1, below, len(entries) - 1}) {
		if i < 0 || i >= len(entries) {
			continue
		}
		err := w.store.GetLog(entries[i].Index, new(raft.Log))
		missed := errors.Is(err, raft.ErrLogNotFound)
		if err != nil && !missed {
			return w.judgeDamage(err)
		}
		if missed != (i < below) {
			return fmt.Errorf("GetLog misses entry %d: %t, and what is hidden lies below %d", entries[i].Index, missed, w.belief.hidden)
		}
	}
	return nil
}
