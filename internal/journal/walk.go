package journal

import (
	"errors"
	"math"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/segment"
)

// Walk visits the pinned entries from from to to in order, each with the time by
// the store's clock at which it was stored. The entries are visit's to keep.
func (p *Pin) Walk(from, to uint64, visit func(entry *raft.Log, stored time.Time) error) error {
	return p.eachSlot(from, to, func(seg *segment.Segment, slot format.Slot) error {
		entry := new(raft.Log)
		if err := seg.Read(slot, entry); err != nil {
			return p.explain(slot.Index, err)
		}
		return visit(entry, time.Unix(0, slot.Clock))
	})
}

// Stream is Walk to the end of the log, for a caller that keeps no entry beyond its
// visit. It reads the segments in large pieces and not through their mappings, so a log
// of any size passes through little memory, with no allocation for an entry.
func (p *Pin) Stream(from uint64, visit func(entry *raft.Log, stored time.Time) error) error {
	var window segment.Window
	var entry raft.Log
	return p.eachSlot(from, math.MaxUint64, func(seg *segment.Segment, slot format.Slot) error {
		if !window.Read(seg, slot, &entry) {
			if err := seg.Read(slot, &entry); err != nil { // which says what is wrong
				return p.explain(slot.Index, err)
			}
		}
		return visit(&entry, time.Unix(0, slot.Clock))
	})
}

func (p *Pin) eachSlot(from, to uint64, visit func(*segment.Segment, format.Slot) error) error {
	var slots [1024]format.Slot
	for e := p.Log.Seek(from); e != nil && max(from, e.First) <= to; e = p.Log.Seek(from) {
		var filled int
		n, err := e.Below(from)
		if err == nil {
			filled, err = e.Table.Slots(e.Slot+n, slots[:min(e.Count-n, uint32(len(slots)))])
		}
		if err != nil {
			return p.explain(from, err)
		}
		for _, slot := range slots[:filled] {
			if slot.Index > to {
				return p.reader.Closed()
			}
			err := visit(e.Table.Segment, slot)
			if err != nil || slot.Index == to {
				return err
			}
			from = slot.Index + 1
		}
	}
	return p.reader.Closed()
}

// explain finds out why the first pinned entry at or after from could not be read. If
// the present log has no such trouble, the entry's file was freed.
func (p *Pin) explain(from uint64, err error) error {
	if !errors.Is(err, errs.ErrCorrupt) && !errors.Is(err, vfs.ErrRetired) {
		return err
	}
	err = p.reader.Try(func(state *logstate.State) error {
		next, err := state.Next(from)
		if err == nil {
			_, err = state.Read(next, new(raft.Log))
		}
		return err
	})
	if err != nil && !errors.Is(err, raft.ErrLogNotFound) {
		return err
	}
	return errs.ErrChanged
}
