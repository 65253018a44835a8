package vfs

import (
	"errors"
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// A goroutine that touches a mapped page which is not in memory waits for the disk
// without the runtime knowing. A garbage collection that begins meanwhile waits for that
// goroutine and stops all others, raft's heartbeats too. A system call has no such
// effect, and reads only what is needed, where a fault reads megabytes around it.
//
// So a read first has a system call load its blocks. Even if they are in memory that costs
// more than the read does, and so they are then trusted to stay for a moment. mincore could
// tell which are there already, but systemd's @system-service filter kills whoever calls it.

const (
	// trustFor is how long a block that was in memory is taken to be there still.
	trustFor = time.Second
	// maxAhead bounds what is read beyond a request when requests come in order.
	maxAhead = 1 << 20
	// busyUnits is how many units of a window are loaded singly before all of it is.
	busyUnits = 3
)

// residency knows which blocks of one mapping are in memory.
type residency struct {
	paged                pagedMapping
	windows              []atomic.Uint64 // a bit for each block
	wereWhole            []atomic.Bool   // for each window, whether all its bits were set when last cleared
	expiring             atomic.Bool     // a timer is set to clear the bits
	loadedFrom, loadedTo atomic.Int64    // bound the last load
}

// newResidency returns nil for a mapping that cannot tell.
func newResidency(m Mapping) *residency {
	paged, ok := m.(pagedMapping)
	if !ok {
		return nil
	}
	n := len(m.Bytes())/pagedWindow + 1
	return &residency{paged: paged, windows: make([]atomic.Uint64, n), wereWhole: make([]atomic.Bool, n)}
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// blocks returns the bits of window that the bytes from from up to to lie in.
func blocks(window int, from, to int64) uint64 {
	start := int64(window) * pagedWindow
	first, last := uint64(max(from-start, 0))/pagedBlock, uint64(min(to-start, pagedWindow)-1)/pagedBlock
	return math.MaxUint64 << first & (math.MaxUint64 >> (63 - last))
}

// has reports whether the bytes from from up to to were loaded a moment ago.
func (r *residency) has(from, to int64) bool {
	for window := int(from / pagedWindow); int64(window)*pagedWindow < to; window++ {
		need := blocks(window, from, to)
		if r.windows[window].Load()&need != need {
			return false
		}
	}
	return true
}

// load brings the bytes from from up to to into memory, with those that are likely to be
// read next. The file's contents end at limit.
func (r *residency) load(from, to, unit, limit int64) error {
	likely := r.wereWhole[from/pagedWindow].Load()
	if likely {
		unit = pagedWindow // one call for all of it costs little more than one for a block
	}
	start, end := r.widen(from, to, unit)
	end = min(end, roundUp(max(to, limit), pagedBlock))
	r.loadedFrom.Store(start)
	r.loadedTo.Store(end)
	err := r.paged.Load(start, end, likely)
	if err != nil { // the trouble may lie in what was not asked for
		start, end = from, to
		err = r.paged.Load(start, end, likely)
	}
	if errors.Is(err, ErrFault) {
		return err
	}
	r.trust(start, end)
	return nil
}

// widen returns what to load for a request: whole units, further ahead each time that a
// request falls within the last load or just after it, and all of a window that is read often.
func (r *residency) widen(from, to, unit int64) (start, end int64) {
	start, end = from/unit*unit, roundUp(to, unit)
	lastStart, lastEnd := r.loadedFrom.Load(), r.loadedTo.Load()
	window := from / pagedWindow
	loaded := int64(bits.OnesCount64(r.windows[window].Load())) * pagedBlock
	switch {
	case lastStart <= start && start <= lastEnd:
		return start, max(end, start+min(4*(lastEnd-lastStart), maxAhead))
	case loaded >= busyUnits*unit:
		return window * pagedWindow, max(end, (window+1)*pagedWindow)
	}
	return start, end
}

// trust takes the bytes from from up to to for being in memory, for at most trustFor.
func (r *residency) trust(from, to int64) {
	for window := int(from / pagedWindow); window < len(r.windows) && int64(window)*pagedWindow < to; window++ {
		r.windows[window].Or(blocks(window, from, to))
	}
	if !r.expiring.Swap(true) {
		time.AfterFunc(trustFor, func() {
			r.expiring.Store(false)
			for i := range r.windows {
				had := r.windows[i].Swap(0)
				if had != 0 {
					r.wereWhole[i].Store(had == math.MaxUint64)
				}
			}
		})
	}
}

// A paged mapping is loaded in blocks, and accounted for in windows of 64 of them.
const (
	pagedBlock  = 4 << 10
	pagedWindow = 64 * pagedBlock
)

// pagedMapping is a Mapping whose bytes a system call can bring into memory. Linux's are.
type pagedMapping interface {
	// Load waits, in a system call, until the bytes from from up to to are in memory.
	// It gives ErrFault if the disk cannot supply one of them. After any other error,
	// touching them still works. likely says that they are probably there already.
	Load(from, to int64, likely bool) error
}
