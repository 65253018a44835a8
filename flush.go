package lowtide

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/lowtide/lowtide/internal/format"
)

// flusher lets concurrent commits share a flush.
type flusher struct {
	mu      sync.Mutex
	done    sync.Cond
	busy    bool            // a goroutine is flushing
	durable format.Position // the log is on the disk up to here

	timerSet atomic.Bool
	timer    *time.Timer // guarded by the commit lock
}

// flush returns once v is durable, or with no flush in progress and an error.
// Whoever finds none in progress flushes all that has been written, so a lone
// writer does its own I/O and others wait for at most two flushes.
func (s *Store) flush(v *view) error {
	f := &s.flusher
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.durable.Before(v.end) {
		if f.busy {
			f.done.Wait()
			continue
		}
		if err := s.failed(); err != nil {
			return err
		}
		f.busy = true
		head := s.head.Load()
		f.mu.Unlock()

		start := time.Now()
		err := s.fail(head.writer.Flush(head.end.Offset))
		s.health.flushes.Add(1)
		s.measure("flush", start)

		f.mu.Lock()
		f.busy = false
		f.done.Broadcast()
		if err != nil {
			return err
		}
		f.durable = head.end
		if s.opts.Sync == SyncAlways {
			s.visible.Store(head)
		}
	}
	return nil
}

// publishDurable is publish for the view after a roll, which is flushed already.
func (s *Store) publishDurable(v *view, size int64) {
	s.flusher.mu.Lock()
	defer s.flusher.mu.Unlock()
	s.flusher.durable = v.end
	s.visible.Store(v)
	s.publish(v, size)
	s.health.flushes.Add(1)
}

// recordFlush notes in the meta file how far the log is durable. From then on,
// damage before that point cannot be mistaken for a torn write.
func (s *Store) recordFlush() error {
	s.flusher.mu.Lock()
	durable := s.flusher.durable
	s.flusher.mu.Unlock()
	return s.observe(s.meta.Load().UpdateEnd(func(end *format.LogEnd) {
		if end.Flushed.Before(durable) { // a roll may have recorded more since
			end.Flushed = durable
		}
	}))
}

// startTimer runs sync after interval, unless it is already due.
func (f *flusher) startTimer(interval time.Duration, sync func() error) {
	if !f.timerSet.Swap(true) {
		f.timer = time.AfterFunc(interval, func() {
			f.timerSet.Store(false)
			_ = sync() // a failure is sticky, and so reported by the next write
		})
	}
}

func (f *flusher) stopTimer() {
	if f.timer != nil {
		f.timer.Stop()
	}
}
