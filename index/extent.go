package index

import (
	"errors"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
)

// Extent is a run of consecutive slots in one table whose entries are live, and
// ascend in both index and clock.
type Extent struct {
	Table       *Table
	Slot, Count uint32
	First, Last uint64
	Clock       int64 // no entry in the run is newer
}

// Ref describes the run for a checkpoint.
func (e Extent) Ref() format.ExtentRef {
	return format.ExtentRef{
		File: e.Table.Segment.File, Slot: e.Slot, Count: e.Count, First: e.First, Last: e.Last, Clock: e.Clock,
	}
}

// Dense reports whether the run has no gap, so that arithmetic finds a slot.
func (e Extent) Dense() bool { return e.Last-e.First == uint64(e.Count-1) }

// At returns the nth slot of the run.
func (e Extent) At(n uint32) (format.Slot, error) {
	var slot [1]format.Slot
	_, err := e.Table.Slots(e.Slot+n, slot[:])
	return slot[0], err
}

func (e Extent) indexAt(n uint32) (uint64, error) {
	if e.Dense() {
		return e.First + uint64(n), nil
	}
	slot, err := e.At(n)
	return slot.Index, err
}

// search counts the slots before the first for which reached is true.
func (e Extent) search(reached func(format.Slot) bool) (uint32, error) {
	low, high := uint32(0), e.Count
	for low < high {
		middle := low + (high-low)/2
		slot, err := e.At(middle)
		if err != nil {
			return low, err
		}
		if reached(slot) {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low, nil
}

// Below counts the run's entries below index.
func (e Extent) Below(index uint64) (uint32, error) {
	switch {
	case index <= e.First:
		return 0, nil
	case index > e.Last:
		return e.Count, nil
	case e.Dense():
		return uint32(index - e.First), nil
	}
	return e.search(func(slot format.Slot) bool { return slot.Index >= index })
}

// Next returns the run's lowest index at or after from, which is at most Last.
func (e Extent) Next(from uint64) (uint64, error) {
	n, err := e.Below(from)
	if err != nil {
		return 0, err
	}
	return e.indexAt(n)
}

// split divides the run before index, which must leave entries on both sides.
func (e Extent) split(index uint64) (low, high Extent, err error) {
	n, err := e.Below(index)
	if err != nil {
		return low, high, err
	}
	low, high = e, e
	low.Count, high.Slot, high.Count = n, e.Slot+n, e.Count-n
	low.Last, err = e.indexAt(n - 1)
	if err != nil {
		return low, high, err
	}
	high.First, err = e.indexAt(n)
	return low, high, err
}

// join returns e and next as one run, if next continues it.
func (e Extent) join(next Extent) (Extent, bool) {
	if e.Table != next.Table || e.Slot+e.Count != next.Slot || next.Clock < e.Clock {
		return e, false
	}
	e.Count, e.Last, e.Clock = e.Count+next.Count, next.Last, next.Clock
	return e, true
}

// Read sets entry to the one at index, which is between First and Last, and
// returns its slot. A gap gives raft.ErrLogNotFound.
func (e Extent) Read(index uint64, entry *raft.Log) (slot format.Slot, err error) {
	n, err := e.Below(index)
	if err == nil {
		slot, err = e.At(n)
	}
	if err == nil && slot.Index != index {
		return slot, raft.ErrLogNotFound
	}
	if err == nil {
		err = e.Table.Segment.Read(slot, entry)
	}
	if damage, ok := errors.AsType[*errs.CorruptError](err); ok {
		return slot, errs.Entries(damage, index, index)
	}
	return slot, err
}

// Bytes is the span of the segment that the run's records take.
func (e Extent) Bytes() (int64, error) {
	first, err := e.At(0)
	if err != nil {
		return 0, err
	}
	last, err := e.At(e.Count - 1)
	return int64(last.Offset) + int64(last.Size) - int64(first.Offset), err
}
