package main

import (
	"cmp"
	"sync"
	"time"
)

// A pattern is a way in which clients write. It plays one turn, and adds to the sample the
// writes that count, their latencies, and the time in which they were made.
type pattern func(e *env, write func() error, s *sample) error

// inBursts has all clients start at once, and each make so many writes, one after another.
// The turn lasts until the last is answered, so a tail that raft leaves waiting for its
// CommitTimeout counts in full.
func inBursts(clients, writes int) pattern {
	return func(e *env, write func() error, s *sample) error {
		r := &recorder{sample: s}
		var wg sync.WaitGroup
		start := time.Now()
		for range clients {
			wg.Go(func() {
				for range writes {
					began := time.Now()
					r.record(began, write())
				}
			})
		}
		wg.Wait()
		s.window += time.Since(start)
		return cmp.Or(e.ctx.Err(), r.err)
	}
}

// steadily is a closed loop: each client writes again as soon as it has its answer.
func steadily(clients int) pattern {
	return func(e *env, write func() error, s *sample) error {
		w := e.newWindow(s)
		var wg sync.WaitGroup
		for range clients {
			wg.Go(func() {
				for e.ctx.Err() == nil {
					send := w.admit(time.Now(), write)
					if send == nil {
						return
					}
					send()
				}
			})
		}
		wg.Wait()
		return cmp.Or(e.ctx.Err(), w.err)
	}
}

// atRate is an open loop: writes are due at fixed times, whatever became of those before.
// A latency runs from when the write was due, so a stall counts for all that it holds up.
func atRate(perSecond int) pattern {
	return func(e *env, write func() error, s *sample) error {
		w := e.newWindow(s)
		var wg sync.WaitGroup
		for due := time.Now(); e.ctx.Err() == nil; due = due.Add(time.Second / time.Duration(perSecond)) {
			time.Sleep(time.Until(due))
			send := w.admit(due, write)
			if send == nil {
				break
			}
			wg.Go(send)
		}
		wg.Wait()
		return cmp.Or(e.ctx.Err(), w.err)
	}
}

// A recorder adds the writes of many goroutines to a sample, and keeps the first error.
type recorder struct {
	mu     sync.Mutex
	sample *sample
	err    error
}

func (r *recorder) record(began time.Time, err error) {
	latency := time.Since(began)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sample.add(latency)
	r.err = cmp.Or(r.err, err)
}

// A window picks the writes that count from a load that is meant to have no start and no
// end. The load runs for a while before the window, and after it until every write that
// began in the window has its answer: the slowest are not lost, and none is a burst's tail.
type window struct {
	recorder
	from, until time.Time
	// calls is what the sample had at the start, and admitted what it will gain.
	calls, admitted int
}

func (e *env) newWindow(s *sample) *window {
	length := 3 * e.turn
	from := time.Now().Add(e.turn / 2)
	s.window += length
	return &window{recorder: recorder{sample: s}, from: from, until: from.Add(length), calls: s.calls}
}

// admit returns the call that makes a write which is due at the given time, or nil if the
// turn is over. A turn counts at least one write.
func (w *window) admit(due time.Time, write func() error) func() {
	w.mu.Lock()
	defer w.mu.Unlock()
	early, late := due.Before(w.from), !due.Before(w.until) && w.admitted > 0
	switch {
	case w.err != nil, late && w.sample.calls == w.calls+w.admitted:
		return nil
	case early, late:
		return func() { w.ignore(write()) }
	}
	w.admitted++
	return func() { w.record(due, write()) }
}

// ignore keeps only the error of a write that does not count.
func (w *window) ignore(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.err = cmp.Or(w.err, err)
}
