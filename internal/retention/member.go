package retention

import (
	"slices"
	"sync/atomic"
	"time"
)

const (
	// maxBackOff is how many times failures double the interval.
	maxBackOff = 4
	// patience is the weight, in bytes, of being passed over once.
	patience = 4 << 10
)

// member is a store's place in a pool. The pool runs it only between Join and Leave.
type member struct {
	pool        *Pool
	clean       func(Permit) result // runs one pass
	reclaimable func() int64        // what a pass could free; it does no I/O
	// isChore marks a second job of a store, which counts neither as a store nor, unless it fails, as a pass.
	isChore bool
	changed atomic.Bool // the store has changed since the last pass began

	// The pool's lock guards the rest.
	joined     bool
	interval   time.Duration
	timer      *time.Timer
	ticking    bool
	failures   int
	bytes      int64 // reclaimable, when it was last woken
	passedOver int64
	waiting    bool
	periodic   bool // the interval has passed since the last periodic pass
	paced      bool // waiting only for the pace
	running    bool
}

// Join makes the first pass due after the interval.
func (m *member) Join() {
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	if !m.isChore {
		m.pool.stats.Stores++
	}
	m.joined, m.ticking = true, true
	m.timer = time.AfterFunc(m.interval, func() { m.wake(true) })
}

// Leave waits for the store's pass in progress and prevents any other.
func (m *member) Leave() {
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if !m.joined {
		return
	}
	m.joined = false
	m.timer.Stop()
	if !m.isChore {
		p.stats.Stores--
	}
	p.waiting = slices.DeleteFunc(p.waiting, func(other *member) bool { return other == m })
	for m.running {
		p.passEnded.Wait()
	}
}

// Wake asks for a pass now.
func (m *member) Wake() { m.wake(false) }

func (m *member) wake(tick bool) {
	bytes := m.reclaimable()
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	m.ticking, m.periodic = m.ticking && !tick, m.periodic || tick
	m.enqueueLocked(bytes)
	m.pool.dispatchLocked()
}

func (m *member) enqueueLocked(bytes int64) {
	m.bytes, m.paced = bytes, false
	if m.joined && !m.waiting {
		m.waiting = true
		m.pool.waiting = append(m.pool.waiting, m)
	}
}

func (m *member) priority() int64 { return m.bytes + m.passedOver*patience }

// scheduleLocked sets the timer after a pass. A quiet store has none, so that it costs
// nothing, and a failing one backs off.
func (m *member) scheduleLocked(outcome result) {
	m.failures = min(m.failures+1, maxBackOff)
	if !outcome.Failed {
		m.failures = 0
	}
	switch {
	case outcome.After > 0 && m.joined:
		m.ticking = true
		m.timer.Reset(outcome.After)
	case !outcome.Quiet || m.changed.Load():
		m.tickLocked()
	}
}

func (m *member) tickLocked() {
	if m.joined && !m.ticking {
		m.ticking = true
		m.timer.Reset(max(m.interval, m.interval<<m.failures))
	}
}

// Changed says that the store has changed, so that periodic passes resume. It is
// cheap enough for every append.
func (m *member) Changed() {
	if m.changed.Load() {
		return
	}
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	m.changed.Store(true)
	m.tickLocked()
}

// SetInterval changes the time between periodic passes, counted from now.
func (m *member) SetInterval(interval time.Duration) {
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	m.interval, m.ticking = interval, false
	m.tickLocked()
}
