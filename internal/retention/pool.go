package retention

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// PoolConfig sets a pool's limits.
type PoolConfig struct {
	Workers int
	// BytesPerSecond paces the removal of files.
	BytesPerSecond int64
	// InWindow reports whether space may be freed at the given time.
	InWindow func(time.Time) bool
	// Snapshots is how many snapshot requests may be in flight.
	Snapshots int
}

// Permit is what the pool permits a pass to do, unless its disk is short of room.
type Permit struct {
	// Periodic is true when the interval has passed, and false for a pass that
	// was only asked for.
	Periodic bool
	// InWindow is false when no space may be freed now.
	InWindow bool
	// Allow asks to remove a file. After a refusal the pool runs another pass
	// as soon as the pace permits.
	Allow func(bytes int64) bool
}

// result is how a pass went.
type result struct {
	Freed int64
	// Quiet says that passes will find nothing to do until Changed is called.
	Quiet  bool
	Failed bool
	// After, if it is set, is when the next pass is due, whatever the interval.
	After time.Duration
}

// PoolStats is lowtide.CleanerStats, which documents it.
type PoolStats struct {
	Stores, Waiting, Running     int
	Passes, Failures             uint64
	PassTime                     time.Duration
	FreedBytes, SnapshotRequests uint64
}

// Pool schedules the passes of many stores on a few workers, which are goroutines
// that exist only while a pass is due.
type Pool struct {
	config           PoolConfig
	snapshots        chan struct{} // holds a token for each request in flight
	snapshotRequests atomic.Uint64

	mu        sync.Mutex
	passEnded sync.Cond
	waiting   []*member
	pause     *time.Timer // not nil until the pace permits the next removal
	closed    bool
	stats     PoolStats
}

// NewPool returns a pool with no member.
func NewPool(config PoolConfig) *Pool {
	p := &Pool{config: config, snapshots: make(chan struct{}, config.Snapshots)}
	p.passEnded.L = &p.mu
	return p
}

// dispatchLocked starts a worker for each pass that can start now.
func (p *Pool) dispatchLocked() {
	for p.stats.Running < p.config.Workers || p.closed {
		m := p.nextLocked()
		if m == nil {
			return
		}
		p.stats.Running++
		go p.run(m, m.periodic)
		m.periodic = false
	}
}

// nextLocked takes the member with the most to reclaim off the waiting list. Each time
// a member is passed over it gains weight, so none waits for ever.
func (p *Pool) nextLocked() *member {
	paused := !p.closed && p.pause != nil
	var best *member
	for _, m := range p.waiting {
		if !m.running && (!m.paced || !paused) && (best == nil || m.priority() > best.priority()) {
			best = m
		}
	}
	if best == nil {
		return nil
	}
	p.waiting = slices.DeleteFunc(p.waiting, func(m *member) bool { return m == best })
	for _, m := range p.waiting {
		m.passedOver++
	}
	best.waiting, best.paced, best.running, best.passedOver = false, false, true, 0
	best.changed.Store(false)
	return best
}

func (p *Pool) run(m *member, periodic bool) {
	start, refused := time.Now(), false
	outcome := m.clean(Permit{
		Periodic: periodic,
		InWindow: p.Closed() || p.config.InWindow(start),
		Allow: func(bytes int64) bool {
			refused = !p.allow(bytes)
			return !refused
		},
	})
	reclaimable := m.reclaimable()

	p.mu.Lock()
	defer p.mu.Unlock()
	p.stats.Running--
	if !m.isChore || outcome.Failed {
		p.stats.Passes++
	}
	p.stats.FreedBytes += uint64(outcome.Freed)
	p.stats.PassTime += time.Since(start)
	if outcome.Failed {
		p.stats.Failures++
	}
	m.running = false
	m.scheduleLocked(outcome)
	m.periodic = m.periodic || refused && periodic
	if refused && !m.waiting {
		m.enqueueLocked(reclaimable)
		m.paced = true
	}
	p.passEnded.Broadcast()
	p.dispatchLocked()
}

// allow charges a removal to the pace. It refuses rather than sleeps, so that a
// worker is never kept from a store whose disk is full.
func (p *Pool) allow(bytes int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return true
	}
	if p.pause != nil {
		return false
	}
	// A file goes at once, and the pause after it pays for it. So an idle pool saves up nothing,
	// where a rate.Limiter would need a burst as large as the largest file.
	delay := time.Duration(float64(min(bytes, math.MaxInt32)) / float64(p.config.BytesPerSecond) * float64(time.Second))
	if delay == 0 {
		return true
	}
	p.pause = time.AfterFunc(delay, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.pause = nil
		p.dispatchLocked()
	})
	return true
}

const maxTurn = 10 * time.Minute

// AcquireSnapshot waits for a turn to ask raft for a snapshot. The turn ends
// with release, or with ctx or after maxTurn, since raft may never answer.
func (p *Pool) AcquireSnapshot(ctx context.Context) (release func(), err error) {
	select {
	case p.snapshots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	end := sync.OnceFunc(func() { <-p.snapshots })
	turn, cancel := context.WithTimeout(ctx, maxTurn)
	context.AfterFunc(turn, end)
	return func() { cancel(); end() }, nil
}

// Stats returns the pool's figures.
func (p *Pool) Stats() PoolStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.stats
	stats.Waiting, stats.SnapshotRequests = len(p.waiting), p.snapshotRequests.Load()
	return stats
}

// Closed reports whether Close was called.
func (p *Pool) Closed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.closed
}

// Close lifts the limits on workers, pace and window: from now on each member
// that remains cleans for itself.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	if p.pause != nil {
		p.pause.Stop()
	}
	p.dispatchLocked()
}
