package retention

import (
	"context"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/segment"
)

// A move holds the write lock, so it goes in pieces of at most this much.
const (
	moveBytes  = 128 << 10
	moveFrames = 64
)

// segmentUse is what decides whether a segment's live entries are worth moving.
type segmentUse struct {
	Size      int64 // of the file
	Length    int64 // how much of it is written
	LiveBytes int64
	HasDead   bool // some of its entries are deleted or overwritten
	Residue   bool // old entries' bytes may lie beyond Length
}

// spaceNeed is what decides how hard a pass tries to return space.
type spaceNeed struct {
	Erase bool
	// Idle is set when no append is expected, so that room which is only
	// waiting for appends counts as wasted.
	Idle bool
	// Short is set when the store is over a ceiling on space, or the disk is full.
	Short bool
	// Sliding is set when the log meets its ceilings by giving up what floors
	// keep. Its oldest entries are then about to go, and moving them would leave
	// a hole in the newest segment, which is the last to be freed.
	Sliding bool
	// MinSize and MaxSize bound the size of a regular segment.
	MinSize, MaxSize int64
}

// WorthMoving reports whether s should be emptied by moving its live entries.
// Under steady load nothing is: raft soon deletes the rest anyway.
func (n spaceNeed) WorthMoving(s segmentUse) bool {
	mostlyDead := s.HasDead && 2*s.LiveBytes <= s.Length
	mostlyEmpty := s.Size >= 4*max(s.Length, n.MinSize)
	switch {
	case n.Erase && (s.HasDead || s.Residue):
		return true
	case n.Idle:
		return mostlyDead || mostlyEmpty
	case n.Short && s.Size > n.MaxSize:
		return mostlyDead || mostlyEmpty
	case n.Short:
		return mostlyDead && !n.Sliding
	}
	return false
}

// moveLive empties the segments that are worth it, by copying their live entries
// to the end of the log. It reports whether it emptied any, or tried to.
func (k *Keeper) moveLive(ctx context.Context, need spaceNeed) (bool, error) {
	sources, bytes, err := worthMoving(k.journal.Head(), need)
	if err != nil || len(sources) == 0 {
		return false, err
	}
	if need.Idle {
		k.journal.Allocator.Resize(bytes + bytes/8 + journal.ReserveRoom)
	}
	emptying := emptying{sources: sources}
	for !emptying.done && err == nil {
		if ctx.Err() != nil {
			return true, ctx.Err()
		}
		err = k.journal.WriteAndAwait(func(tx journal.Tx) error { return emptying.movePiece(tx, moveBytes, moveFrames) })
	}
	return true, err
}

// worthMoving returns the segments to empty, and the size of their live entries.
func worthMoving(s *logstate.State, need spaceNeed) (sources map[*index.Table]bool, bytes int64, err error) {
	if !need.Erase && !need.Idle && !need.Short {
		return nil, 0, nil
	}
	liveBytes := map[*index.Table]int64{}
	for e := range s.Log.All() {
		n := e.Table.Ref().BytesOf(e.Count)
		if e.Count < s.Records(e.Table) {
			n, err = e.Bytes()
			if err != nil {
				return nil, 0, err
			}
		}
		liveBytes[e.Table] += n
	}
	sources = map[*index.Table]bool{}
	for _, table := range s.Tables {
		ref := table.Ref()
		candidate := segmentUse{
			Size: table.Segment.Size, Length: ref.Length, LiveBytes: liveBytes[table],
			HasDead: s.Log.Live(table) < s.Records(table), Residue: ref.Residue,
		}
		if !ref.File.IsReserve() && need.WorthMoving(candidate) {
			sources[table] = true
			bytes += candidate.LiveBytes
		}
	}
	return sources, bytes, nil
}

// emptying is the moving of all live entries out of some segments.
type emptying struct {
	sources map[*index.Table]bool
	from    uint64 // they have no live entry below this index
	done    bool
}

// movePiece moves some of the entries that are still in the sources. The write lock
// keeps them from being deleted or overwritten between the read and the write.
func (m *emptying) movePiece(tx journal.Tx, budget int64, frames int) error {
	for ; budget > 0 && frames > 0; frames-- {
		s := tx.State()
		op, err := m.nextMove(s, budget)
		switch {
		case err != nil:
			return err
		case len(op.Entries) == 0 && m.sources[s.Active]:
			err = tx.Roll(nil)
		case m.sources[s.Active]:
			err = tx.Roll(&op)
		case len(op.Entries) > 0:
			err = tx.Move(op)
		}
		if err != nil {
			return err
		}
		if len(op.Entries) == 0 {
			m.done = true
			return nil
		}
		m.from, budget = op.Entries[0].Index, budget-op.Size()
	}
	return nil
}

// nextMove gathers the lowest entries in the sources.
func (m *emptying) nextMove(s *logstate.State, budget int64) (segment.Op, error) {
	for e := s.Log.Seek(m.from); e != nil; e = s.Log.Seek(e.Last + 1) {
		if m.sources[e.Table] {
			r, err := nextRun(s, e.First, e.Last, budget, func(*raft.Log) (bool, error) { return false, nil })
			return r.op, err
		}
		if e.Last == s.Log.Last() {
			break
		}
	}
	return segment.Op{}, nil
}

// run is the entries of one move. They come from one extent, and were stored at one
// time, because a frame has one clock for all of its entries.
type run struct {
	op      segment.Op
	table   *index.Table
	slot    uint32 // of the first
	changed bool
}

// nextRun gathers the lowest entries from from to last, up to about budget bytes,
// and passes each through change.
func nextRun(s *logstate.State, from, last uint64, budget int64, change Change) (r run, err error) {
	e := s.Log.Seek(from)
	if e == nil {
		return r, nil
	}
	n, err := e.Below(from)
	if err != nil {
		return r, err
	}
	r = run{op: segment.Op{Kind: format.KindMove, Commit: s.Commit}, table: e.Table, slot: e.Slot + n}
	for ; n < e.Count && budget > 0; n++ {
		slot, err := e.At(n)
		if err != nil || slot.Index > last || len(r.op.Entries) > 0 && slot.Clock != r.op.Clock {
			return r, err
		}
		entry := new(raft.Log)
		if _, err := e.Read(slot.Index, entry); err != nil {
			return r, err
		}
		changed, err := change(entry)
		if err != nil {
			damage := errs.Corrupt(e.Table.Segment.Path, int64(slot.Offset), err.Error())
			return r, errs.Entries(damage, slot.Index, slot.Index)
		}
		r.op.Entries, r.op.Clock, r.changed = append(r.op.Entries, entry), slot.Clock, r.changed || changed
		budget -= int64(slot.Size)
	}
	return r, nil
}
