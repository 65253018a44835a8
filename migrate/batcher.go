package migrate

import (
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// batchBytes bounds the memory: one batch is written while the next is read.
	batchBytes = 1 << 20
	// ageGrain is how much younger than it is an entry may come out, for sharing
	// a batch, which has one clock, with later ones.
	ageGrain = time.Minute
)

// batch is entries, and the time to count them as stored at.
type batch struct {
	entries []*raft.Log
	stored  time.Time
}

// batcher groups entries and writes them on a goroutine of its own.
//
// A batch has no gap, as raft's have none: a repair relies on that to tell which
// entries a damaged one held.
//
// A batch counts as stored at its latest AppendedAt, so that no floor lets go of
// an entry early. An entry without one, from an old raft or from bootstrapping,
// is no younger than the next entry that has one, and takes that time.
type batcher struct {
	src   source
	now   time.Time
	queue chan batch
	done  chan struct{}
	once  sync.Once
	err   error // of the writer, once done

	pending batch
	bytes   int
	since   time.Time // the first AppendedAt in pending
	// next is the nearest entry with an AppendedAt that a look ahead has found.
	next struct {
		index uint64
		at    time.Time
	}
}

func startBatcher(src source, write func(batch) error) *batcher {
	b := &batcher{src: src, now: time.Now(), queue: make(chan batch, 1), done: make(chan struct{})}
	go func() {
		defer close(b.done)
		for next := range b.queue {
			if b.err = write(next); b.err != nil {
				return
			}
		}
	}()
	return b
}

func (b *batcher) add(entry *raft.Log) (err error) {
	at := entry.AppendedAt
	if at.IsZero() {
		if at, err = b.nextTime(entry.Index); err != nil {
			return err
		}
	}
	n := len(b.pending.entries)
	gap := n > 0 && b.pending.entries[n-1].Index+1 != entry.Index
	if gap || b.bytes >= batchBytes || at.After(b.since.Add(ageGrain)) {
		if err := b.flush(); err != nil {
			return err
		}
		b.since = at
	}
	if at.After(b.pending.stored) {
		b.pending.stored = at
	}
	b.pending.entries = append(b.pending.entries, entry)
	b.bytes += weight(entry)
	return nil
}

var errFound = errors.New("found")

// nextTime returns the first AppendedAt after index, or now.
func (b *batcher) nextTime(index uint64) (time.Time, error) {
	if b.next.at.IsZero() || b.next.index < index {
		b.next.index, b.next.at = ^uint64(0), b.now
		err := b.src.walk(index, func(entry *raft.Log) error {
			if entry.AppendedAt.IsZero() {
				return nil
			}
			b.next.index, b.next.at = entry.Index, entry.AppendedAt
			return errFound
		})
		if err != nil && !errors.Is(err, errFound) {
			return time.Time{}, err
		}
	}
	return b.next.at, nil
}

func (b *batcher) flush() error {
	if len(b.pending.entries) == 0 {
		return nil
	}
	select {
	case b.queue <- b.pending:
		b.pending, b.bytes = batch{entries: make([]*raft.Log, 0, len(b.pending.entries))}, 0
		return nil
	case <-b.done:
		return b.err
	}
}

// stop waits for the batches that were flushed.
func (b *batcher) stop() error {
	b.once.Do(func() { close(b.queue) })
	<-b.done
	return b.err
}
