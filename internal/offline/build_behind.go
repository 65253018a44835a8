package offline

import (
	"errors"
	"sync"
	"sync/atomic"
)

// queuedBatches lets the reading go on while a store flushes a full segment.
const queuedBatches = 4

// behind is a writer that leaves the work to a goroutine, and then releases the batch. A failure shows in a later call.
type behind struct {
	out     writer
	queue   chan *batch
	pending sync.WaitGroup
	failure atomic.Pointer[error]
}

func writeBehind(out writer) *behind {
	w := &behind{out: out, queue: make(chan *batch, queuedBatches)}
	w.failure.Store(new(error))
	go func() {
		var err error
		for batch := range w.queue {
			if err == nil {
				err = out.append(batch)
				w.failure.Store(new(err))
			}
			batch.release()
			w.pending.Done()
		}
	}()
	return w
}

func (w *behind) append(b *batch) error {
	if b.weight > batchBytes*3/2 { // several of these would take too much memory
		w.pending.Wait()
	}
	w.pending.Add(1)
	w.queue <- b
	return *w.failure.Load()
}

func (w *behind) finish() error {
	w.pending.Wait()
	if err := *w.failure.Load(); err != nil {
		return errors.Join(err, w.Close())
	}
	close(w.queue)
	return w.out.finish()
}

func (w *behind) Close() error {
	w.pending.Wait()
	close(w.queue)
	return w.out.Close()
}
