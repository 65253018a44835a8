package logstate

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
)

// Batch is the entries of one append, checked and in ascending order of index.
type Batch struct {
	Entries []*raft.Log
	Bytes   int64 // of their records
	// NotAfter is the latest clock that the entries may count as stored at. A
	// copy of a log sets it, so that the entries keep their ages.
	NotAfter int64
}

// NewBatch checks logs against the format's limits. It does not change them.
func NewBatch(logs []*raft.Log) (Batch, error) { return newBatch(logs, format.MaxEntry) }

// NewSealedBatch is NewBatch for entries that may be encrypted already.
func NewSealedBatch(logs []*raft.Log) (Batch, error) {
	return newBatch(logs, format.MaxEntry+format.SealOverhead)
}

func newBatch(logs []*raft.Log, maxEntry int64) (Batch, error) {
	b, ascending := Batch{Entries: logs, NotAfter: math.MaxInt64}, true
	for i, entry := range logs {
		if entry == nil {
			return Batch{}, fmt.Errorf("entry %d of the batch is nil", i)
		}
		size := format.RecordSize(entry)
		if size-format.RecordHeaderSize > maxEntry {
			return Batch{}, fmt.Errorf("entry %d is %w: the limit is 1 GiB", entry.Index, errs.ErrTooLarge)
		}
		b.Bytes += size
		if b.Bytes > format.MaxBatch {
			return Batch{}, fmt.Errorf("the batch is %w: the limit is 2 GiB", errs.ErrTooLarge)
		}
		ascending = ascending && (i == 0 || logs[i-1].Index < entry.Index)
	}
	if !ascending {
		// Reversed first, so that of two entries with one index the later stays.
		b.Entries = slices.Clone(logs)
		slices.Reverse(b.Entries)
		slices.SortStableFunc(b.Entries, func(x, y *raft.Log) int { return cmp.Compare(x.Index, y.Index) })
		b.Entries = slices.CompactFunc(b.Entries, func(x, y *raft.Log) bool { return x.Index == y.Index })
	}
	return b, nil
}

// GapEnd returns the index that follows the last gap which b would open beyond the
// end of s, or zero if it would open none.
func (b Batch) GapEnd(s *State) uint64 {
	return gapEnd((*indexed)(s), b.Entries, func(entry *raft.Log) uint64 { return entry.Index })
}

// Continues reports whether s has entries, and b opens no gap in it.
func (b Batch) Continues(s *State) bool { return !s.Log.Empty() && b.GapEnd(s) == 0 }

// Extents is the most extents that b can add to s. Each stretch of consecutive
// indexes may split one and add one.
func (b Batch) Extents(s *State) int {
	n := 2
	for i := 1; i < len(b.Entries) && b.Entries[0].Index <= s.Log.Last(); i++ {
		if b.Entries[i].Index != b.Entries[i-1].Index+1 {
			n += 2
		}
	}
	return n
}
