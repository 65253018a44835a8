package lowtide

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
)

// batch is the entries of one append, checked and in ascending order of index.
type batch struct {
	entries []*raft.Log
	bytes   int64 // of their records
}

func newBatch(logs []*raft.Log) (batch, error) {
	b, ascending := batch{entries: logs}, true
	for i, entry := range logs {
		if entry == nil {
			return batch{}, fmt.Errorf("entry %d of the batch is nil", i)
		}
		size := format.RecordSize(entry)
		if size-format.RecordHeaderSize > format.MaxEntry {
			return batch{}, fmt.Errorf("entry %d is %w: the limit is 1 GiB", entry.Index, ErrTooLarge)
		}
		if b.bytes += size; b.bytes > format.MaxBatch {
			return batch{}, fmt.Errorf("the batch is %w: the limit is 2 GiB", ErrTooLarge)
		}
		ascending = ascending && (i == 0 || logs[i-1].Index < entry.Index)
	}
	if !ascending {
		// Reversed first, so that of two entries with one index the later stays.
		b.entries = slices.Clone(logs)
		slices.Reverse(b.entries)
		slices.SortStableFunc(b.entries, func(x, y *raft.Log) int { return cmp.Compare(x.Index, y.Index) })
		b.entries = slices.CompactFunc(b.entries, func(x, y *raft.Log) bool { return x.Index == y.Index })
	}
	return b, nil
}

func (b batch) first() uint64 { return b.entries[0].Index }

func (b batch) indexAt(i int) uint64 { return b.entries[i].Index }

// extents is the most extents that the batch can add to a log that ends at last.
func (b batch) extents(last uint64) int {
	// Each stretch of consecutive indexes may split one and add one.
	n := 2
	for i := 1; i < len(b.entries) && b.first() <= last; i++ {
		if b.indexAt(i) != b.indexAt(i-1)+1 {
			n += 2
		}
	}
	return n
}
