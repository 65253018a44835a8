package retention

import (
	"context"
	"math"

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
	w := sweep{sources: sources, last: math.MaxUint64}
	for !w.done && err == nil {
		err = ctx.Err()
		if err == nil {
			err = w.advance(k.journal, moveBytes, moveFrames)
		}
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

// sweep moves live entries to the end of the log, in the order of their indexes. They keep
// their ages, and the marks and the holds are not touched. It has either sources or change.
type sweep struct {
	// sources are the segments that it empties.
	sources map[*index.Table]bool
	// change gives an entry another stored form, and reports whether it did. Only then is the
	// entry moved. An error means that it is damaged.
	change func(*raft.Log) (bool, error)

	from, last uint64 // the entries that it has yet to see
	done       bool
}

// advance moves about budget bytes, in at most so many frames. It needs the pass lock, and
// reads the entries before it takes the write lock.
func (w *sweep) advance(j *journal.Journal, budget int64, frames int) error {
	before := j.Head()
	runs, next, done, err := w.gather(before, budget, frames)
	if err != nil {
		return err
	}
	if w.sources[before.Active] { // which can gain any entry until it is finished
		next, done = w.from, false
	}
	tx, err := j.Begin()
	if err != nil {
		return err
	}
	moved, err := w.moveAll(tx, runs)
	if err := tx.Finish(err); err != nil {
		return err
	}
	if moved < len(runs) {
		next, done = min(next, runs[moved].op.Entries[0].Index), false
	}
	w.from, w.done = next, done
	return nil
}

// moveAll stops at a run that has changed since it was read.
func (w *sweep) moveAll(tx journal.Tx, runs []run) (moved int, err error) {
	for i, r := range runs {
		if !r.liveIn(tx.State()) {
			return i, nil
		}
		if err := w.move(tx, r.op); err != nil {
			return i, err
		}
	}
	if w.sources[tx.State().Active] {
		err = tx.Roll(nil)
	}
	return len(runs), err
}

func (w *sweep) move(tx journal.Tx, op segment.Op) error {
	op.Commit = tx.State().Commit
	if w.sources[tx.State().Active] {
		return tx.Roll(&op)
	}
	return tx.Write(op)
}

// gather reads the next runs to move, and returns where to go on.
func (w *sweep) gather(s *logstate.State, budget int64, frames int) (runs []run, next uint64, done bool, err error) {
	for next = w.from; !done && budget > 0 && len(runs) < frames; {
		e := s.Log.Seek(next)
		if e == nil {
			return runs, next, true, nil
		}
		seen := e.Last
		if w.change != nil || w.sources[e.Table] {
			r, err := w.read(e, next, budget)
			if err != nil || len(r.op.Entries) == 0 {
				return runs, next, true, err
			}
			if r.moves {
				runs = append(runs, r)
			}
			seen, budget = r.last(), budget-r.op.Size()
		}
		next, done = max(seen, seen+1), seen >= w.last // the sum may overflow
	}
	return runs, next, done, nil
}

// run is the entries of one move. They come from one extent, and were stored at one
// time, because a frame has one clock for all of its entries.
type run struct {
	op    segment.Op
	table *index.Table
	slot  uint32 // of the first
	moves bool
}

func (r run) last() uint64 { return r.op.Entries[len(r.op.Entries)-1].Index }

// liveIn reports whether none of the run's entries has been deleted or overwritten in s.
func (r run) liveIn(s *logstate.State) bool {
	e := s.Log.Seek(r.last())
	return e != nil && e.Table == r.table && e.Slot <= r.slot && r.slot+uint32(len(r.op.Entries)) <= e.Slot+e.Count
}

// read returns the run that begins with the lowest entry of e at or above from, up to about budget bytes.
func (w *sweep) read(e *index.Extent, from uint64, budget int64) (r run, err error) {
	n, err := e.Below(from)
	if err != nil {
		return r, err
	}
	r = run{op: segment.Op{Kind: format.KindMove}, table: e.Table, slot: e.Slot + n}
	for ; n < e.Count && budget > 0; n++ {
		slot, err := e.At(n)
		if err != nil || slot.Index > w.last || len(r.op.Entries) > 0 && slot.Clock != r.op.Clock {
			return r, err
		}
		entry := new(raft.Log)
		if _, err := e.Read(slot.Index, entry); err != nil {
			return r, err
		}
		moves := true
		if w.change != nil {
			moves, err = w.change(entry)
		}
		if err != nil {
			damage := errs.Corrupt(e.Table.Segment.Path, int64(slot.Offset), err.Error())
			return r, errs.Entries(damage, slot.Index, slot.Index)
		}
		r.op.Entries, r.op.Clock, r.moves = append(r.op.Entries, entry), slot.Clock, r.moves || moves
		budget -= int64(slot.Size)
	}
	return r, nil
}
