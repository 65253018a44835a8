package crowd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

const (
	firstIndex = 2 // a hold at 1 draws a warning
	holdName   = "reader"
)

// keyCount counts a key of raft's and another, since they live in different files.
const keyCount = 2

// keyName returns one of those. The term makes the log raft's, which has one writer. With
// several it stays a plain map, and keeps the gaps that they leave.
func (r *run) keyName(key int) []byte {
	switch {
	case key > 0:
		return []byte("another key")
	case r.writers == 1:
		return []byte("CurrentTerm")
	}
	return []byte("LastVoteCand")
}

// entryAt returns the entry that the call with the given term stores at index.
func entryAt(index, term uint64) *raft.Log {
	word := fmt.Appendf(nil, "<%d.%d>", index, term)
	return &raft.Log{Index: index, Term: term, Data: bytes.Repeat(word, 1+int((index*31+term*17)%200))}
}

// termAt returns the term of the entry at index, or zero if there is none.
func termAt(store *lowtide.Store, index uint64) (uint64, error) {
	var got raft.Log
	switch err := store.GetLog(index, &got); {
	case errors.Is(err, raft.ErrLogNotFound):
		return 0, nil
	case err != nil:
		return 0, err
	case got.Index != index || !bytes.Equal(got.Data, entryAt(index, got.Term).Data):
		return 0, fmt.Errorf("entry %d is not one that was stored", index)
	}
	return got.Term, nil
}

// begin adds a call to a series.
func (r *run) begin(s *series) *call {
	r.mu.Lock()
	defer r.mu.Unlock()
	c := &call{start: r.tick(), end: never, failed: never}
	r.calls, *s = append(r.calls, c), append(*s, c)
	return c
}

// do makes a call, records its outcome and reports whether it succeeded. Only
// the failed flush is a reason not to.
func (r *run) do(c *call, name string, call func() error) bool {
	c.name = name
	err := call()
	r.mu.Lock()
	seen := c.end != never
	if err == nil {
		c.end = min(c.end, r.tick())
	} else {
		c.failed = r.tick()
	}
	r.mu.Unlock()

	switch {
	case err == nil:
	case !r.flushFailed.Load() || !errors.Is(err, lowtide.ErrFailed):
		r.report(fmt.Errorf("%s: %w", name, err))
	case seen:
		r.report(fmt.Errorf("a reader saw the entries of %s, which then failed", name))
	}
	r.takeImage(imageEvery / 4)
	return err == nil
}

// writeBlock fills the next block, and reports whether to go on. With several
// writers the blocks arrive out of order, so a truncation may be a delete in the
// middle and an append may fill a gap.
func (r *run) writeBlock() bool {
	r.mu.Lock()
	b := &block{first: r.end(), size: 2 + r.rng.Uint64N(8)}
	r.blocks = append(r.blocks, b)
	more := len(r.blocks) < blocksPerRun
	r.mu.Unlock()

	// Raft's wipe must delete nothing, since the block continues the log.
	if r.writers == 1 && r.pick(8) == 0 && r.store.IsMonotonic() && !r.truncate(r.begin(&r.wipes), 0, b.first-1) {
		return false
	}

	size, terms := int(b.size), make([]uint64, b.size)
	for filled := 0; filled < size || r.pick(3) == 0; {
		from, truncate := filled, false
		if filled == size || filled > 1 && r.pick(4) == 0 {
			from, truncate = 1+r.pick(filled-1), r.pick(2) == 0
		}
		c := r.begin(&b.calls)
		terms = slices.Clone(terms)
		c.terms = terms
		var ok bool
		if truncate {
			clear(terms[from:])
			ok, filled = r.truncate(c, b.first+uint64(from), b.first+b.size-1), from
		} else {
			to := from + 1 + r.pick(size-from)
			ok, filled = r.storeLogs(c, b.first+uint64(from), terms[from:to]), max(filled, to)
		}
		if !ok {
			return false
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	b.finished = true
	return more
}

func (r *run) truncate(c *call, from, to uint64) bool {
	return r.do(c, fmt.Sprintf("DeleteRange(%d, %d)", from, to), func() error {
		halted, err := storetest.Halts(func() error { return r.store.DeleteRange(from, to) })
		if halted && r.writers > 1 {
			r.report(fmt.Errorf("a plain map ends the process: %w", err))
		}
		return err
	})
}

// storeLogs stores an entry for each of terms, from first on, and notes the term.
func (r *run) storeLogs(c *call, first uint64, terms []uint64) bool {
	entries := make([]*raft.Log, len(terms))
	for i := range terms {
		terms[i] = uint64(c.start)
		entries[i] = entryAt(first+uint64(i), terms[i])
	}
	name := fmt.Sprintf("StoreLogs(%d to %d, term %d)", first, first+uint64(len(terms))-1, c.start)
	return r.do(c, name, func() error { return r.store.StoreLogs(entries) })
}

// forward returns an index between from and the settled part's end.
func (r *run) forward(from uint64) uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	from = max(from, firstIndex)
	return from + r.rng.Uint64N(max(r.settled(), from)-from+1)
}

func (r *run) compact() {
	mark := r.forward(r.compactions.lastValue())
	if mark <= max(r.compactions.lastValue(), firstIndex) {
		return
	}
	c := r.begin(&r.compactions)
	c.value = mark
	r.do(c, fmt.Sprintf("DeleteRange(0, %d)", mark-1), func() (err error) {
		err = r.store.DeleteRange(0, mark-1)
		if err == nil {
			c.first, err = r.store.FirstIndex()
		}
		return err
	})
}

// moveHold moves the hold forward. Several writers open gaps, which put the
// barrier in its way, so then a refusal is in order.
func (r *run) moveHold() {
	index := r.forward(r.holds.lastValue())
	if r.writers > 1 {
		index = max(index, r.store.Stats().Barrier)
	}
	if index == r.holds.lastValue() {
		return
	}
	c := r.begin(&r.holds)
	c.value, c.name = index, fmt.Sprintf("Hold(%d)", index)
	if err := r.store.Hold(holdName, index); err == nil || r.writers == 1 {
		r.do(c, c.name, func() error { return err })
	} else {
		c.failed = c.start
	}
}

func (r *run) set(key int) {
	c := r.begin(&r.keys[key])
	c.value = uint64(c.start)
	r.do(c, fmt.Sprintf("SetUint64(%q, %d)", r.keyName(key), c.value), func() error { return r.store.SetUint64(r.keyName(key), c.value) })
}

func (r *run) sync() { r.do(r.begin(&r.syncs), "Sync", r.store.Sync) }

func (r *run) purge() {
	r.do(r.begin(&r.purges), "Purge", func() error { return r.store.Purge(context.Background()) })
}

// read reads an entry among the newest, or now and then among the oldest, whose
// files the cleaner is after.
func (r *run) read() {
	index, err := r.store.LastIndex()
	if index -= min(index, uint64(r.pick(10))); r.pick(4) == 0 {
		index, err = r.store.FirstIndex()
	}
	if err != nil {
		r.report(err)
	}
	r.witness(index)
}

func (r *run) readAll() {
	for index := range r.end() {
		r.witness(index)
	}
}

// witness reads an entry, and from then on counts the call that stored it as
// ended: raft may have sent the entry to another node.
func (r *run) witness(index uint64) {
	term, err := termAt(r.store.Store, index)
	if err != nil {
		r.report(fmt.Errorf("a read beside the crowd: %w", err))
	}
	if term == 0 {
		return
	}
	r.mu.Lock()
	c := r.writeOf(term)
	failed := c == nil || c.failed != never
	early := !failed && c.end == never
	if early {
		c.end = r.tick()
	}
	r.mu.Unlock()

	if failed {
		r.report(fmt.Errorf("a reader saw entry %d with term %d, whose call had failed", index, term))
	} else if early {
		r.takeImage(imageEvery / 10)
	}
}
