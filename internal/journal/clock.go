package journal

import (
	"sync"
	"sync/atomic"
	"time"
)

// clock is the store's own time, which ages are measured in. It starts from the
// wall clock or the log's newest frame, whichever is later, and then counts only
// time that elapses, so that setting the wall clock does not disturb it.
type clock struct {
	mu    sync.Mutex
	last  time.Time
	nanos int64
}

// Now returns the store's clock, in nanoseconds since 1970.
func (j *Journal) Now() int64 {
	now, _ := j.readClocks()
	return now
}

// readClocks returns the store's clock and the wall clock, at one instant.
func (j *Journal) readClocks() (now, wall int64) {
	c := &j.clock
	c.mu.Lock()
	defer c.mu.Unlock()
	t := j.config.Now()
	c.nanos += max(0, int64(t.Sub(c.last)))
	c.last = t
	return c.nanos, t.UnixNano()
}

// Idle is the time since the last append, or since Open.
func (j *Journal) Idle() time.Duration { return time.Duration(j.Now() - j.lastAppend.Load()) }

// WriteInProgress is how long the write or the flush that is under way has taken, or
// zero if there is none.
func (j *Journal) WriteInProgress() time.Duration {
	return max(j.writing.elapsed(), j.flushing.elapsed())
}

// stopwatch times one operation at a time, for other goroutines to see.
type stopwatch struct {
	first   time.Time    // when it was first started; read only while started is set
	started atomic.Int64 // one more than the time from first to the last start, or zero
}

func (w *stopwatch) start() time.Time {
	now := time.Now()
	if w.first.IsZero() {
		w.first = now
	}
	w.started.Store(int64(now.Sub(w.first)) + 1)
	return now
}

func (w *stopwatch) stop() { w.started.Store(0) }

func (w *stopwatch) elapsed() time.Duration {
	if started := w.started.Load(); started != 0 {
		return time.Since(w.first) - time.Duration(started-1)
	}
	return 0
}
