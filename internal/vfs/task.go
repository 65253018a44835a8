package vfs

import "sync"

// Task runs one function in the background, never twice at once.
type Task struct {
	work func()

	mu                              sync.Mutex
	started, wanted, running, ended bool
	done                            sync.WaitGroup
}

// NewTask returns a task that runs work when kicked, once Start has been called.
func NewTask(work func()) *Task { return &Task{work: work} }

// Kick makes sure that a run starts after this call, unless t is stopped. Kicks
// that arrive during a run share the next one.
func (t *Task) Kick() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.wanted = true
	t.runLocked()
}

// Start lets t run, also for the kicks that came before.
func (t *Task) Start() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.started = true
	t.runLocked()
}

func (t *Task) runLocked() {
	if t.started && t.wanted && !t.running && !t.ended {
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
