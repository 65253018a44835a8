package raftboltdb

import (
	"errors"
	"io"
	"math"
	"time"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/storedir"
)

// ErrKeyNotFound is returned, unwrapped, for a stable key that was never set.
var ErrKeyNotFound = lowtide.ErrKeyNotFound

// BoltStore is a raft.LogStore and a raft.StableStore. It is safe for concurrent
// use. Where bolt has an error of its own for a case, such as a closed or a
// read-only store, that error is returned.
type BoltStore struct {
	door
	backend  backend
	readOnly bool
	readLock *storedir.Held // keeps writers from a read-only lowtide store
}

// backend is a lowtide store, or a bolt file that is only read.
type backend interface {
	raft.LogStore
	raft.StableStore
	io.Closer
	Sync() error
}

// door has a name that is not exported.
type door = boltfile.Door

// Store returns the lowtide store underneath, for holds, retention and the rest.
// It is nil for a bolt file that was opened read-only. Close the BoltStore, not it.
func (b *BoltStore) Store() *lowtide.Store {
	store, _ := b.backend.(*lowtide.Store)
	return store
}

// Close releases the store. Closing again does nothing.
func (b *BoltStore) Close() error {
	err := b.backend.Close()
	if b.readLock != nil {
		return errors.Join(err, b.readLock.Close())
	}
	return err
}

// FirstIndex returns the lowest index in the log, or 0 if it is empty.
func (b *BoltStore) FirstIndex() (uint64, error) { return number(b.backend.FirstIndex()) }

// LastIndex returns the highest index in the log, or 0 if it is empty.
func (b *BoltStore) LastIndex() (uint64, error) { return number(b.backend.LastIndex()) }

// GetLog sets log to the entry at idx, or returns raft.ErrLogNotFound.
func (b *BoltStore) GetLog(idx uint64, log *raft.Log) error {
	defer boltMetrics.Since("getLog", time.Now())
	return asBolt(b.backend.GetLog(idx, log))
}

// StoreLog is StoreLogs for one entry.
func (b *BoltStore) StoreLog(log *raft.Log) error { return b.StoreLogs([]*raft.Log{log}) }

// StoreLogs stores all of the entries or none.
func (b *BoltStore) StoreLogs(logs []*raft.Log) error {
	start := time.Now()
	if err := b.backend.StoreLogs(logs); err != nil {
		return b.writeError(err)
	}
	measureAppend(start, logs)
	return nil
}

// DeleteRange deletes the entries in an inclusive range.
func (b *BoltStore) DeleteRange(from, to uint64) error {
	return b.writeError(b.backend.DeleteRange(from, to))
}

// IsMonotonic returns true, unlike raft-boltdb: see lowtide.Store.IsMonotonic.
func (b *BoltStore) IsMonotonic() bool {
	store := b.Store()
	return store == nil || store.IsMonotonic()
}

// StageCommitIndex sets the commit index that the next StoreLogs makes durable.
// Releases of raft after v1.7.3 call it and GetCommitIndex, unless a raft.LogCache
// hides them.
func (b *BoltStore) StageCommitIndex(index uint64) error {
	if b.readOnly {
		return bbolt.ErrDatabaseReadOnly
	}
	return asBolt(b.Store().StageCommitIndex(index))
}

// GetCommitIndex is lowtide.Store.GetCommitIndex. A bolt file has none, and gives 0.
func (b *BoltStore) GetCommitIndex() (uint64, error) {
	if store := b.Store(); store != nil {
		return number(store.GetCommitIndex())
	}
	_, err := b.LastIndex() // fails once the file is closed
	return 0, err
}

// Set stores v under the key k.
func (b *BoltStore) Set(k, v []byte) error { return b.setError(k, b.backend.Set(k, v)) }

// Get returns a copy of k's value, which is nil if it is empty, or ErrKeyNotFound.
func (b *BoltStore) Get(k []byte) ([]byte, error) {
	value, err := b.backend.Get(k)
	if len(value) == 0 {
		value = nil
	}
	return value, asBolt(err)
}

// SetUint64 is Set with val as 8 big-endian bytes.
func (b *BoltStore) SetUint64(key []byte, val uint64) error {
	return b.setError(key, b.backend.SetUint64(key, val))
}

// GetUint64 returns what SetUint64 stored, or ErrKeyNotFound.
func (b *BoltStore) GetUint64(key []byte) (uint64, error) { return number(b.backend.GetUint64(key)) }

// Sync makes every earlier write durable. Only NoSync needs it.
func (b *BoltStore) Sync() error {
	err := b.backend.Sync()
	if !errors.Is(err, lowtide.ErrReadOnly) {
		return asBolt(err)
	}
	return nil
}

// Stats fills in FreeAlloc, with the bytes on the disk that hold no live entry.
// The other figures are about pages and transactions, which lowtide has none of:
// see Store().Stats().
func (b *BoltStore) Stats() bbolt.Stats {
	if file, ok := b.backend.(*boltfile.File); ok {
		return bbolt.Stats{TxN: int(file.Reads.Load())} // all that bolt reports of a file that it only reads
	}
	stats := b.Store().Stats()
	return bbolt.Stats{FreeAlloc: int(min(stats.ReclaimableBytes+stats.SpareBytes, math.MaxInt))}
}

func asBolt(err error) error {
	if errors.Is(err, lowtide.ErrClosed) {
		return bbolt.ErrDatabaseNotOpen
	}
	return err
}

func number(n uint64, err error) (uint64, error) {
	if err != nil {
		return 0, asBolt(err)
	}
	return n, nil
}

func (b *BoltStore) writeError(err error) error {
	if b.readOnly {
		return bbolt.ErrDatabaseReadOnly
	}
	return asBolt(err)
}

func (b *BoltStore) setError(key []byte, err error) error {
	err = b.writeError(err)
	switch {
	case errors.Is(err, bbolt.ErrDatabaseNotOpen), errors.Is(err, bbolt.ErrDatabaseReadOnly):
	case len(key) == 0:
		return bbolt.ErrKeyRequired
	case len(key) > format.MaxKey:
		return bbolt.ErrKeyTooLarge
	}
	return err
}
