package logstate

import (
	"errors"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/segment"
)

// State is an open store's log after some frame. To get the next one, copy it and
// call Apply on the copy.
type State struct {
	Summary
	Log index.Map
	// Tables are those of all the segments that are not yet freed, oldest first.
	Tables []*index.Table
	// Active is the table of the segment that takes frames. It is nil until the
	// first append. Later states add to it, so ActiveRecords says how many of its
	// records this state has.
	Active        *index.Table
	ActiveRecords uint32
}

// Apply makes s the log after the active segment's next frame.
func (s *State) Apply(frame *segment.Frame) error {
	s.ActiveRecords = s.Active.Add(frame) + uint32(len(frame.Slots))
	err := s.Summary.Apply((*indexed)(s), s.Active.Segment.Seq, frame)
	if errors.Is(err, format.ErrInvalid) {
		return errs.Corrupt(s.Active.Segment.Path, frame.Offset, "a deletion does not decode")
	}
	return err
}

// indexed is a State as the Entries that a frame changes.
type indexed State

func (s *indexed) Bounds() (first, last uint64, ok bool) {
	return s.Log.First(), s.Log.Last(), !s.Log.Empty()
}

func (s *indexed) Insert(frame *segment.Frame) (err error) {
	s.Log, err = s.Log.Insert(s.Active, s.ActiveRecords-uint32(len(frame.Slots)), frame.Slots)
	return err
}

func (s *indexed) Delete(from, to uint64) (err error) {
	s.Log, err = s.Log.Delete(from, to)
	return err
}

// Read sets entry to the one at index, or gives raft.ErrLogNotFound.
func (s *State) Read(index uint64, entry *raft.Log) (format.Slot, error) {
	e := s.Log.Seek(index)
	if e == nil || index < e.First {
		return format.Slot{}, raft.ErrLogNotFound
	}
	return e.Read(index, entry)
}

// Next returns the lowest live index at or after from, or raft.ErrLogNotFound.
func (s *State) Next(from uint64) (uint64, error) {
	e := s.Log.Seek(from)
	if e == nil {
		return 0, raft.ErrLogNotFound
	}
	return e.Next(from)
}

// Checkpoint returns all that a replay needs in order to start from s.
func (s *State) Checkpoint() format.Checkpoint {
	cp := format.Checkpoint{Marks: s.Marks, Clock: s.Clock, Commit: s.Commit, History: s.History.Changed}
	for _, table := range s.Tables {
		if s.Log.Live(table) > 0 {
			cp.Segments = append(cp.Segments, table.Ref())
		}
	}
	for e := range s.Log.All() {
		cp.Extents = append(cp.Extents, e.Ref())
	}
	return cp
}

// CheckpointSize bounds the size of the next checkpoint, with one more segment and
// added more extents.
func (s *State) CheckpointSize(added int) int64 {
	return format.CheckpointSize(len(s.Tables)+1, s.Log.Len()+added)
}

// Records counts table's records as of s, live or dead.
func (s *State) Records(table *index.Table) uint32 {
	if table == s.Active {
		return s.ActiveRecords
	}
	return table.Ref().Count
}

// IsDead reports whether table's segment is finished and has no live entry.
func (s *State) IsDead(table *index.Table) bool { return table != s.Active && s.Log.Live(table) == 0 }

// HasDead reports whether any segment is dead, without looking at each.
func (s *State) HasDead() bool {
	needed := s.Log.Tables()
	if s.Active != nil && s.Log.Live(s.Active) == 0 {
		needed++
	}
	return len(s.Tables) > needed
}

// Check requires the package's invariants.
func (s *State) Check() {
	errs.Require(s.Log.Check() == nil, "S1")
	for e := range s.Log.All() {
		errs.Require(slices.Contains(s.Tables, e.Table), "S2")
	}
	errs.Require(s.Marks.Effective <= s.Marks.Requested && (s.Log.Empty() || s.Log.First() >= s.Marks.Effective), "S3")
	errs.Require(!s.End.Before(s.History.Changed), "S4")
}
