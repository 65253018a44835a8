package offline

import (
	"bytes"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// batchBytes bounds a Build's memory: one batch is written while the next is read.
const batchBytes = 1 << 20

// batch is a copy of some entries, with the time to count them as stored at and raft's commit index.
type batch struct {
	entries []*raft.Log
	stored  time.Time
	commit  uint64

	bytes []byte // what the entries point into
}

// add copies an entry into b, in memory that an earlier use of b has left if there is any.
func (b *batch) add(entry *raft.Log) {
	n := len(b.entries)
	b.entries = slices.Grow(b.entries, 1)[:n+1]
	if b.entries[n] == nil {
		b.entries[n] = new(raft.Log)
	}
	own := b.entries[n]
	*own = *entry
	own.Data, own.Extensions = b.clone(entry.Data), b.clone(entry.Extensions)
}

// clone keeps nil apart from empty.
func (b *batch) clone(p []byte) []byte {
	if len(p) == 0 || len(p) > cap(b.bytes)-len(b.bytes) {
		return bytes.Clone(p)
	}
	b.bytes = append(b.bytes, p...)
	return slices.Clip(b.bytes[len(b.bytes)-len(p):])
}

// batcher groups entries and writes them on a goroutine of its own.
//
// A batch has no gap, as raft's have none: a repair relies on that to tell which
// entries a damaged one held.
//
// A batch counts as stored when its latest entry was, so that no floor lets go of
// an entry early. An entry without a time, from an old raft or from bootstrapping,
// is no younger than the next entry that has one, and takes that time.
type batcher struct {
	src   *Source
	grain time.Duration
	now   time.Time

	queue, free chan *batch
	done        chan struct{}
	once        sync.Once
	err         error // of the writer, once done

	pending *batch
	weight  int
	since   time.Time // the first time in pending

	// next is the nearest entry with a time that a look ahead has found.
	next struct {
		index uint64
		at    time.Time
	}
}

func startBatcher(src *Source, grain time.Duration, write func(*batch) error) *batcher {
	const batches = 3
	b := &batcher{
		src: src, grain: grain, now: time.Now(), pending: new(batch),
		queue: make(chan *batch, batches), free: make(chan *batch, batches), done: make(chan struct{}),
	}
	for range batches - 1 {
		b.free <- new(batch)
	}
	go func() {
		defer close(b.done)
		for next := range b.queue {
			b.err = write(next)
			if b.err != nil {
				return
			}
			// Once one batch has been large, the next is likely to be.
			room := next.bytes[:0]
			if room == nil && len(next.entries) > 1 {
				room = make([]byte, 0, batchBytes)
			}
			for _, entry := range next.entries {
				*entry = raft.Log{}
			}
			b.free <- &batch{entries: next.entries[:0], bytes: room}
		}
	}()
	return b
}

// add adds the next entry of the source.
func (b *batcher) add(entry Entry) (err error) {
	at := entry.Stored
	n := len(b.pending.entries)
	gap := n > 0 && b.pending.entries[n-1].Index+1 != entry.Index
	if at.IsZero() {
		// A source may use the entry's memory again when it looks ahead.
		own := *entry.Log
		own.Data, own.Extensions = bytes.Clone(own.Data), bytes.Clone(own.Extensions)
		entry.Log = &own
		if at, err = b.nextTime(entry.Index); err != nil {
			return err
		}
	}
	if gap || b.weight >= batchBytes || at.After(b.since.Add(b.grain)) {
		if err := b.flush(); err != nil {
			return err
		}
		b.since = at
	}
	if at.After(b.pending.stored) {
		b.pending.stored = at
	}
	b.pending.add(entry.Log)
	b.pending.commit = min(b.src.Commit, entry.Index)
	b.weight += weight(entry.Log)
	return nil
}

// addNew adds an entry that the source does not have, and so has not committed.
func (b *batcher) addNew(entry *raft.Log) error {
	commit := b.pending.commit
	if err := b.flush(); err != nil {
		return err
	}
	b.pending.add(entry)
	b.pending.stored, b.pending.commit = entry.AppendedAt, commit
	return nil
}

// nextTime returns the time of the first entry after index that has one, or now.
func (b *batcher) nextTime(index uint64) (time.Time, error) {
	if !b.next.at.IsZero() && b.next.index >= index {
		return b.next.at, nil
	}
	b.next.index, b.next.at = Unknown, b.now
	err := b.src.walk(Range{First: index, Last: Unknown}, func(entry Entry) error {
		if entry.Stored.IsZero() {
			return nil
		}
		b.next.index, b.next.at = entry.Index, entry.Stored
		return ErrEnough
	})
	return b.next.at, err
}

func (b *batcher) flush() error {
	if len(b.pending.entries) == 0 {
		return nil
	}
	b.queue <- b.pending // it has room for all the batches that there are
	select {
	case b.pending = <-b.free:
		b.weight = 0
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

func dataSize(entry *raft.Log) int { return len(entry.Data) + len(entry.Extensions) }

// weight is about what an entry takes in memory.
func weight(entry *raft.Log) int { return dataSize(entry) + 128 }
