package retention

import (
	"fmt"
	"math"

	"github.com/lowtide/lowtide/internal/format"
)

// Log is what the rules ask of the live entries.
type Log interface {
	First() uint64
	Entries() uint64
	Weight() int64
	// AfterEntries returns the index that follows the n lowest entries.
	AfterEntries(n uint64) uint64
	// AfterWeight returns the index that follows the lowest entries that
	// together weigh bytes.
	AfterWeight(bytes int64) uint64
	// FirstAfter returns the lowest index stored later than clock.
	FirstAfter(clock int64) uint64
}

// Rule is a floor, a ceiling or a hold. Its text is the name that users know it by.
type Rule string

// The rules, but for those that named makes.
const (
	KeepForSnapshots Rule = "KeepForSnapshots"
	MinEntries       Rule = "MinEntries"
	MinAge           Rule = "MinAge"
	MaxAge           Rule = "MaxAge"
	MaxBytes         Rule = "MaxBytes"
	MinFreeDisk      Rule = "MinFreeDisk"
)

// named returns the rule of one hold or follower.
func named(kind, name string) Rule { return Rule(fmt.Sprintf("%s %q", kind, name)) }

// State is the store at one moment.
type State struct {
	Log   Log
	Marks format.Marks
	Holds []format.Hold
	Clock int64
	// OldestSnapshot is the index of the oldest snapshot that raft retains, or
	// zero while that is not known.
	OldestSnapshot uint64
	// Follower is the member that needs the oldest entry, and Needs that entry. The
	// name is empty if no member counts.
	Follower string
	Needs    uint64
	// Overhead is what a fully cleaned store's files take beyond its live entries.
	Overhead int64
	// FreeDisk is the room that the disk will have once the store is fully cleaned.
	FreeDisk int64
}

// Decision is where the effective mark goes, and why.
type Decision struct {
	// Mark is never below the effective mark or above the requested one.
	Mark uint64
	// KeptBy is what keeps Mark below the requested mark.
	KeptBy Rule
	// Ceiling is the ceiling that wants the log to start at Want. It is empty if
	// Mark satisfies them all.
	Ceiling Rule
	Want    uint64
	// Hold is the lowest hold that binds, if there is one.
	Hold *format.Hold
}

// bound is a limit on the mark, and what sets it.
type bound struct {
	index uint64
	why   Rule
}

func (b *bound) lower(index uint64, why Rule) {
	if index < b.index {
		*b = bound{index, why}
	}
}

func (b *bound) raise(index uint64, why Rule) {
	if index > b.index {
		*b = bound{index, why}
	}
}

// Decide places the effective mark. It starts from raft's request. Floors lower
// it, ceilings take that back, holds lower it again, and the barrier overrules
// them all.
func Decide(p Policy, s State) Decision {
	requested := s.Marks.Requested
	mark := floor(p, s)
	mark.lower(requested, "")
	want := ceiling(p, s)
	mark.raise(min(want.index, requested), mark.why)
	hold := lowestHold(s.Holds)
	if hold != nil {
		mark.lower(hold.Index, named("hold", hold.Name))
	}
	mark.raise(min(max(s.Marks.Barrier, s.Marks.Effective), requested), mark.why)

	d := Decision{Mark: mark.index}
	if d.Mark < requested {
		d.KeptBy = mark.why
	}
	if hold != nil && hold.Index >= d.Mark {
		d.Hold = hold
	}
	if want.index > max(d.Mark, s.Log.First()) {
		d.Ceiling, d.Want = want.why, want.index
	}
	return d
}

// floor returns the lowest index that a floor keeps.
func floor(p Policy, s State) bound {
	keep := bound{index: math.MaxUint64}
	if p.KeepForSnapshots {
		keep.lower(s.OldestSnapshot, KeepForSnapshots)
	}
	if p.MinEntries > 0 {
		entries := s.Log.Entries()
		keep.lower(s.Log.AfterEntries(entries-min(entries, p.MinEntries)), MinEntries)
	}
	if p.MinAge > 0 {
		keep.lower(s.Log.FirstAfter(s.Clock-int64(p.MinAge)), MinAge)
	}
	if p.KeepForFollowers > 0 && s.Follower != "" {
		keep.lower(s.Needs, named("follower", s.Follower))
	}
	// A leader that has entry 1 never sends a snapshot, and some followers can be
	// brought back in no other way.
	keep.raise(2, keep.why)
	return keep
}

// ceiling returns the index at which the log would satisfy every ceiling.
func ceiling(p Policy, s State) (want bound) {
	if !p.hasCeiling() || s.Log.Entries() == 0 {
		return want
	}
	if p.MaxAge > 0 {
		want.raise(s.Log.FirstAfter(s.Clock-int64(p.MaxAge)), MaxAge)
	}
	excess := s.Log.Weight() + s.Overhead - p.MaxBytes
	if p.MaxBytes > 0 && excess > 0 {
		want.raise(s.Log.AfterWeight(excess), MaxBytes)
	}
	if p.MinFreeDisk > s.FreeDisk {
		want.raise(s.Log.AfterWeight(p.MinFreeDisk-s.FreeDisk), MinFreeDisk)
	}
	return want
}

// lowestHold returns the lowest hold that is not lost, or nil.
func lowestHold(holds []format.Hold) (lowest *format.Hold) {
	for i, hold := range holds {
		if !hold.Lost && (lowest == nil || hold.Index < lowest.Index) {
			lowest = &holds[i]
		}
	}
	return lowest
}
