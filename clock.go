package lowtide

import (
	"sync"
	"time"
)

// clock is the store's own time, which ages are measured in. It starts from the
// wall clock or the log's newest frame, whichever is later, and then counts only
// time that elapses, so that setting the wall clock does not disturb it.
type clock struct {
	mu    sync.Mutex
	read  func() time.Time
	last  time.Time
	nanos int64
}

func (c *clock) start(read func() time.Time, atLeast int64) {
	c.read, c.last = read, read()
	c.nanos = max(atLeast, c.last.UnixNano())
}

func (c *clock) now() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.read()
	c.nanos += max(0, int64(t.Sub(c.last)))
	c.last = t
	return c.nanos
}
