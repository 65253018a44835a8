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

// job is a store as the pool sees it.
type job struct {
	// Reclaimable is the bytes that a pass could free. It does no I/O.
	Reclaimable func() int64
	// Clean runs one pass.
	Clean func(Permit) result
	// Extra marks a second job of a store, which counts neither as a store nor, unless it fails, as a pass.
	Extra bool
}

// member is a store's place in a pool. A nil member does nothing.
type member struct {
	pool    *Pool
	job     job
	changed atomic.Bool // the store has changed since the last pass began

	// The pool's lock guards the rest.
	interval    time.Duration
	timer       *time.Timer
	ticking     bool
	failures    int
	reclaimable int64
	passedOver  int64
	waiting     bool
	periodic    bool // the interval has passed since the last periodic pass
	paced       bool // waiting only for the pace
	running     bool
	left        bool
}

// join adds a store, whose first pass is due after interval.
func (p *Pool) join(work job, interval time.Duration) *member {
	m := &member{pool: p, job: work, interval: interval, ticking: true}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !work.Extra {
		p.stats.Stores++
	}
	m.timer = time.AfterFunc(interval, func() { m.wake(true) })
	return m
}

// Wake asks for a pass now.
func (m *member) Wake() {
	if m != nil {
		m.wake(false)
	}
}

func (m *member) wake(tick bool) {
	reclaimable := m.job.Reclaimable()
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	m.ticking, m.periodic = m.ticking && !tick, m.periodic || tick
	m.enqueueLocked(reclaimable)
	m.pool.dispatchLocked()
}

func (m *member) enqueueLocked(reclaimable int64) {
	m.reclaimable, m.paced = reclaimable, false
	if !m.waiting && !m.left {
		m.waiting = true
		m.pool.waiting = append(m.pool.waiting, m)
	}
}

func (m *member) priority() int64 { return m.reclaimable + m.passedOver*patience }

// scheduleLocked sets the timer after a pass. A quiet store has none, so that it costs
// nothing, and a failing one backs off.
func (m *member) scheduleLocked(outcome result) {
	if outcome.Failed {
		m.failures = min(m.failures+1, maxBackOff)
	} else {
		m.failures = 0
	}
	switch {
	case outcome.After > 0 && !m.left:
		m.ticking = true
		m.timer.Reset(outcome.After)
	case !outcome.Quiet || m.changed.Load():
		m.tickLocked()
	}
}

func (m *member) tickLocked() {
	if !m.ticking && !m.left {
		m.ticking = true
		m.timer.Reset(max(m.interval, m.interval<<m.failures))
	}
}

// Changed says that the store has changed, so that periodic passes resume. It is
// cheap enough for every append.
func (m *member) Changed() {
	if m == nil || m.changed.Load() {
		return
	}
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	m.changed.Store(true)
	m.tickLocked()
}

// SetInterval changes the time between periodic passes, counted from now.
func (m *member) SetInterval(interval time.Duration) {
	if m == nil {
		return
	}
	m.pool.mu.Lock()
	defer m.pool.mu.Unlock()
	m.interval, m.ticking = interval, false
	m.tickLocked()
}

// Leave waits for the store's pass in progress and prevents any other.
func (m *member) Leave() {
	if m == nil {
		return
	}
	p := m.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	m.left = true
	m.timer.Stop()
	if !m.job.Extra {
		p.stats.Stores--
	}
	p.waiting = slices.DeleteFunc(p.waiting, func(other *member) bool { return other == m })
	for m.running {
		p.passEnded.Wait()
	}
}
