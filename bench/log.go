package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// The log that is read, compacted and opened has this many small entries.
	logEntries = 262_144
	smallEntry = 256
)

var raftDefaults = raft.DefaultConfig()

// A shape is a batch: so many entries of so many bytes.
type shape struct{ entries, size int }

func (s shape) bytes() int { return s.entries * s.size }

func (s shape) String() string {
	if s.size >= kib {
		return fmt.Sprintf("%s × %d KiB", count(s.entries), s.size/kib)
	}
	return fmt.Sprintf("%s × %d B", count(s.entries), s.size)
}

// noise is the source of every payload. It does not compress, and it is off the
// heap, where it would change the collector's pace.
var noise [2 * mib]byte

func init() { _, _ = rand.NewChaCha8([32]byte{}).Read(noise[:]) }

// payload is the data of the entry at index, up to 1 MiB.
func payload(index uint64, size int) []byte {
	const stride = 4099 * 64
	return noise[index*stride%mib:][:size:size]
}

// A raftLog is an open store, and the bounds of what was put in it.
type raftLog struct {
	store
	engine
	path  string
	first uint64
	last  atomic.Uint64
}

// newLog opens an empty store, which lasts until the scope ends.
func (e *env) newLog(en engine) (*raftLog, error) {
	l := &raftLog{engine: en, path: e.path(), first: 1}
	e.atEnd(l.shut)
	return l, l.reopen()
}

// newLogs opens a store of each engine, with n small entries in it.
func (e *env) newLogs(n int) ([]*raftLog, error) {
	var logs []*raftLog
	for _, en := range e.engines() {
		l, err := e.newLog(en)
		if err != nil {
			return nil, err
		}
		if err := e.fill(l, n, smallEntry); err != nil {
			return nil, err
		}
		logs = append(logs, l)
	}
	return logs, nil
}

// shut closes the store if it is open.
func (l *raftLog) shut() error {
	s := l.store
	if s == nil {
		return nil
	}
	l.store = nil
	return s.Close()
}

// reopen opens a store that is shut.
func (l *raftLog) reopen() error {
	s, err := l.open(l.path)
	if err != nil {
		return fmt.Errorf("open %s: %w", l.name, err)
	}
	l.store = s
	return nil
}

// stats is zero for a peer.
func (l *raftLog) stats() lowtide.Stats {
	if s, ok := l.store.(*lowtide.Store); ok {
		return s.Stats()
	}
	return lowtide.Stats{}
}

func (l *raftLog) length() int { return int(l.last.Load() + 1 - l.first) }

// appender returns a call that appends the next batch, and allocates nothing.
// Each goroutine needs its own.
func (l *raftLog) appender(sh shape) func() error {
	batch := make([]*raft.Log, sh.entries)
	for i := range batch {
		batch[i] = &raft.Log{Term: 1, Type: raft.LogCommand}
	}
	return func() error {
		index, now := l.last.Add(uint64(sh.entries))-uint64(sh.entries), time.Now()
		for _, entry := range batch {
			index++
			entry.Index, entry.Data, entry.AppendedAt = index, payload(index, sh.size), now
		}
		return l.StoreLogs(batch)
	}
}

// fill appends n entries quickly, in batches of up to 1 MiB.
func (e *env) fill(l *raftLog, n, size int) error {
	for n > 0 {
		sh := shape{min(n, mib/size), size}
		for next := l.appender(sh); n >= sh.entries; n -= sh.entries {
			if err := errors.Join(e.ctx.Err(), next()); err != nil {
				return fmt.Errorf("fill %s: %w", l.name, err)
			}
		}
	}
	return nil
}

// read gets an entry, and checks enough of it to tell that it is the right one.
func (l *raftLog) read(index uint64, size int, entry *raft.Log) error {
	if err := l.GetLog(index, entry); err != nil {
		return fmt.Errorf("entry %d: %w", index, err)
	}
	if entry.Index != index || len(entry.Data) != size || !bytes.Equal(entry.Data[:8], payload(index, 8)) {
		return fmt.Errorf("entry %d is not what was stored", index)
	}
	return nil
}

// scan reads the first n entries in order.
func (e *env) scan(l *raftLog, n, size int) error {
	var entry raft.Log
	for i := range uint64(n) {
		if err := l.read(l.first+i, size, &entry); err != nil {
			return err
		}
		if err := e.ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// keep deletes all but the last n entries.
func (l *raftLog) keep(n int) error {
	last := l.last.Load()
	if last < l.first+uint64(n) {
		return nil
	}
	return l.deleteThrough(last - uint64(n))
}

func (l *raftLog) deleteThrough(index uint64) error {
	first := l.first
	l.first = index + 1
	return l.DeleteRange(first, index)
}

// trailing and threshold are raft's defaults: the entries that a compaction
// keeps, and the entries between two compactions.
func (s scale) trailing() int  { return s.size(int(raftDefaults.TrailingLogs)) }
func (s scale) threshold() int { return s.size(int(raftDefaults.SnapshotThreshold)) }

// compacting returns a turn of appends during which, as in raft, another
// goroutine deletes the log's prefix whenever a snapshot is due. The turn ends
// only when that goroutine has finished.
func (e *env) compacting(l *raftLog, sh shape) func(*sample) error {
	next, snapshot := l.appender(sh), l.last.Load()
	trailing, threshold := uint64(e.trailing()), uint64(e.threshold())
	return func(s *sample) error {
		due, done := make(chan uint64, 1), make(chan error)
		go func() {
			var err error
			for index := range due {
				if err == nil && index >= l.first+trailing {
					err = l.deleteThrough(index - trailing)
				}
			}
			done <- err
		}()
		err := e.repeat(e.turn, func() error {
			err := s.time(next)
			if last := l.last.Load(); last-snapshot >= threshold && len(due) == 0 {
				snapshot = last
				due <- last
			}
			return err
		})
		close(due)
		return errors.Join(err, <-done)
	}
}

// steadyLog opens a store and takes it through compactions until it is as long as raft
// keeps it and has space to reuse. That takes the peers two. lowtide gets as many as it
// needs to write all of its files three times, since it first has to make them.
func (e *env) steadyLog(en engine, size int) (*raftLog, error) {
	l, err := e.newLog(en)
	if err != nil {
		return nil, err
	}
	for lap, n := 0, e.trailing(); lap <= 2 || l.stats().WrittenBytes < 3*uint64(l.stats().DiskBytes); lap, n = lap+1, e.threshold() {
		if err := errors.Join(e.fill(l, n, size), l.keep(e.trailing())); err != nil {
			return nil, err
		}
	}
	return l, nil
}
