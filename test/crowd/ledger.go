package crowd

import (
	"math"
	"slices"
)

// never is the time of what has not happened.
const never = math.MaxInt

// call is one call of the store. Its start is unique, and so serves as the term
// of the entries that it stores and as the value of the key that it sets.
type call struct {
	name  string
	start int
	// end is when the call returned nil, or a reader saw its effect if that was
	// sooner. Either is a promise to the store's user.
	end    int
	failed int // when it returned an error

	terms []uint64 // of its block's entries after the call; zero where there is none
	value uint64   // the key's value, the hold's index or the requested mark
	first uint64   // the log's first index, as seen after a compaction
}

// series is the calls that change one thing. They come one after another, so the
// thing is always as some number of them have left it.
type series []*call

// block is a range of indexes that one writer fills, overwrites and truncates.
// Its first entry goes only with a compaction, and a compaction reaches only
// finished blocks. So calls on different blocks give the same log in any order,
// and the checks need not guess which order the store chose.
type block struct {
	first, size uint64
	calls       series
	finished    bool
}

// ledger is the record of a run. Its time is a count of events.
type ledger struct {
	now   int
	calls []*call

	blocks      []*block
	compactions series
	wipes       series
	syncs       series
	purges      series
	holds       series
	keys        [keyCount]series
}

func (l *ledger) tick() int {
	l.now++
	return l.now
}

// end is the index after the last block.
func (l *ledger) end() uint64 {
	if len(l.blocks) == 0 {
		return firstIndex
	}
	last := l.blocks[len(l.blocks)-1]
	return last.first + last.size
}

// settled is where the last of the leading finished blocks starts. A compaction
// up to there meets no writer, and leaves an entry.
func (l *ledger) settled() uint64 {
	index := uint64(firstIndex)
	for _, b := range l.blocks {
		if !b.finished {
			break
		}
		index = b.first
	}
	return index
}

// writeOf returns the call that stores entries with the given term, or nil.
func (l *ledger) writeOf(term uint64) *call {
	i, found := slices.BinarySearchFunc(l.calls, int(term), func(c *call, start int) int { return c.start - start })
	if !found {
		return nil
	}
	return l.calls[i]
}

// inFlight counts the calls that had begun and not ended at a time.
func (l *ledger) inFlight(time int) (n int) {
	for _, c := range l.calls {
		if c.start < time && time < min(c.end, c.failed) {
			n++
		}
	}
	return n
}

// lastValue is the value of the latest call, or zero.
func (s series) lastValue() uint64 {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1].value
}

// begunBy returns the calls that had begun at a time.
func (s series) begunBy(time int) series {
	for len(s) > 0 && s[len(s)-1].start > time {
		s = s[:len(s)-1]
	}
	return s
}

// endedBy returns the calls up to the last that had ended at a time.
func (s series) endedBy(time int) series {
	for len(s) > 0 && s[len(s)-1].end > time {
		s = s[:len(s)-1]
	}
	return s
}
