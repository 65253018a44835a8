// Package task runs background work on a goroutine that exists only while
// there is work, so that a quiet store costs no goroutine.
package task

import "sync"

// Task runs one function in the background, never twice at once.
type Task struct {
	work func()

	mu                     sync.Mutex
	wanted, running, ended bool
	done                   sync.WaitGroup
}

// New returns a task that runs work when kicked.
func New(work func()) *Task { return &Task{work: work} }

// Kick makes sure that a run starts after this call, unless t is stopped. Kicks
// that arrive during a run share the next one.
func (t *Task) Kick() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wanted = true
	if !t.running && !t.ended {
		t.running = true
		t.done.Go(func() {
			for t.next() {
				t.work()
			}
		})
	}
}

func (t *Task) next() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running, t.wanted = t.wanted && !t.ended, false
	return t.running
}

// Stop waits for the run in progress and prevents any other.
func (t *Task) Stop() {
	t.mu.Lock()
	t.ended = true
	t.mu.Unlock()
	t.done.Wait()
}
