package journal

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
)

// Concurrent writes share a flush. Whoever finds none in progress flushes all that
// has been written, and the others wait for it. So a lone writer does its own I/O
// and hands nothing off, and no writer waits for more than two flushes.
//
// Invariants:
//
//   - F1. The durable position only moves forward, and only to the end that the
//     log had before the flush began.
//   - F2. After a failed flush it never moves: the kernel may have dropped the
//     bytes, and a second flush would then succeed without them.
//   - F3. Under SyncAlways, readers see only what is durable, or was passed to Show.
//   - F4. The meta file never records more as flushed than is durable.

type flusher struct {
	mu      sync.Mutex // the flush lock, which is not held during the flush itself
	done    sync.Cond
	busy    bool            // a goroutine is flushing
	durable format.Position // the log is on the disk up to here
	shown   format.Position // the end of the last state that was passed to Show

	timerSet atomic.Bool
	timer    *time.Timer // guarded by the write lock, as is after
	after    time.Duration
}

// Await returns once the log up to end is as durable as the sync policy promises.
func (j *Journal) Await(end format.Position) error {
	if j.config.Lazy {
		return nil
	}
	return j.flush(end)
}

// Sync makes every frame that has been written durable, whatever the policy.
func (j *Journal) Sync() error {
	if err := j.Writable(); err != nil {
		return err
	}
	return j.flush(j.Head().End)
}

// flush returns once the log is durable up to end. After an error, no flush is in
// progress.
func (j *Journal) flush(end format.Position) error {
	f := &j.flusher
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.durable.Before(end) {
		if f.busy {
			f.done.Wait()
			continue
		}
		if err := j.Err(); err != nil {
			return err
		}
		f.busy = true
		head := j.head.Load()
		f.mu.Unlock()

		start := j.flushing.start()
		err := j.fail(head.writer.Flush(head.End.Offset))
		j.flushing.stop()
		j.config.Metrics.Since("flush", start)

		f.mu.Lock()
		f.busy = false
		f.done.Broadcast()
		j.flushes.Add(1)
		if err != nil {
			return err
		}
		j.setDurableLocked(head)
	}
	return nil
}

// setDurableLocked notes that all of state is on the disk. It needs the flush lock.
func (j *Journal) setDurableLocked(state *written) {
	if errs.CheckInvariants {
		errs.Require(j.flusher.durable.Before(state.End), "F1")
		visible := j.Visible().End
		errs.Require(j.config.Lazy || !j.flusher.shown.Before(visible) || !j.flusher.durable.Before(visible), "F3")
		errs.Require(!state.End.Before(j.Meta().End().Flushed), "F4")
	}
	j.flusher.durable = state.End
	j.showLocked(&state.State)
}

// Show lets readers see a state before it is durable.
func (j *Journal) Show(state *logstate.State) {
	j.flusher.mu.Lock()
	defer j.flusher.mu.Unlock()
	j.flusher.shown = state.End
	j.showLocked(state)
}

// showLocked needs the flush lock. Under the other policies every head is visible.
func (j *Journal) showLocked(state *logstate.State) {
	if !j.config.Lazy && j.Visible().End.Before(state.End) {
		j.visible.Store(state)
	}
}

// RecordFlush notes in the meta file how far the log is durable. From then on,
// damage before that point cannot be mistaken for a torn write.
func (j *Journal) RecordFlush() error {
	j.flusher.mu.Lock()
	durable := j.flusher.durable
	j.flusher.mu.Unlock()
	return j.StopIfFailed(j.Meta().UpdateEnd(func(end *format.LogEnd) {
		if end.Flushed.Before(durable) { // a roll may have recorded more since
			end.Flushed = durable
		}
	}))
}

// startTimerLocked runs Sync after the flusher's interval, unless it has none or Sync is already due.
func (j *Journal) startTimerLocked() {
	f := &j.flusher
	if f.after > 0 && !f.timerSet.Swap(true) {
		f.timer = time.AfterFunc(f.after, func() {
			f.timerSet.Store(false)
			_ = j.Sync() // a failure is sticky, and so reported by the next write
		})
	}
}
