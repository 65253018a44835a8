package boltfile

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
)

// FirstIndex implements raft.LogStore.
func (f *File) FirstIndex() (uint64, error) { return f.First, f.stillOpen() }

// LastIndex implements raft.LogStore.
func (f *File) LastIndex() (uint64, error) { return f.Last, f.stillOpen() }

func (f *File) stillOpen() error { return f.view(func() error { return nil }) }

// GetLog implements raft.LogStore.
func (f *File) GetLog(index uint64, entry *raft.Log) error {
	return f.view(func() error {
		key := IndexKey(index)
		value, err := f.db.get(LogsBucket, key)
		if value == nil {
			return cmp.Or(err, raft.ErrLogNotFound)
		}
		return new(decoder).decode(key, value, entry)
	})
}

// Get implements raft.StableStore.
func (f *File) Get(key []byte) (value []byte, err error) {
	err = f.view(func() (err error) {
		value, err = f.db.get(f.keys, key)
		return err
	})
	if value == nil {
		return nil, cmp.Or(err, errs.ErrKeyNotFound)
	}
	return value, nil
}

// GetUint64 implements raft.StableStore.
func (f *File) GetUint64(key []byte) (uint64, error) {
	value, err := f.Get(key)
	if err != nil {
		return 0, err
	}
	if len(value) != 8 {
		return 0, fmt.Errorf("the value of key %q has %d bytes, and a number has 8", key, len(value))
	}
	return binary.BigEndian.Uint64(value), nil
}

// StoreLog fails.
func (*File) StoreLog(*raft.Log) error { return errs.ErrReadOnly }

// StoreLogs fails.
func (*File) StoreLogs([]*raft.Log) error { return errs.ErrReadOnly }

// DeleteRange fails.
func (*File) DeleteRange(_, _ uint64) error { return errs.ErrReadOnly }

// Set fails.
func (*File) Set(_, _ []byte) error { return errs.ErrReadOnly }

// SetUint64 fails.
func (*File) SetUint64([]byte, uint64) error { return errs.ErrReadOnly }

// Sync has nothing to flush.
func (f *File) Sync() error { return f.stillOpen() }

// Names lists the stable keys.
func (f *File) Names() (names []string, err error) {
	err = f.EachKey(func(key string, _ []byte) error {
		names = append(names, key)
		return nil
	})
	return names, err
}

// Door is what a raftboltdb.BoltStore embeds, so that this module can find the file that it reads
// and no other can.
type Door struct{ file *File }

// Door returns a door that leads to f.
func (f *File) Door() Door { return Door{f} }

func (d Door) inside() *File { return d.file }

// Of returns the file of a *raftboltdb.BoltStore, or nil if that stands on a lowtide store.
func Of(store interface{ inside() *File }) *File { return store.inside() }
