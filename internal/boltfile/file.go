// Package boltfile reads the file that raft-boltdb keeps, and encodes entries for one.
//
// The file is a bolt database with two buckets. "logs" maps a big-endian index
// to a raft.Log in msgpack, and "conf" holds the stable keys.
//
// This package reads the pages itself, and does not link bolt. Bolt does not notice
// damage, and on Windows it cannot read a copy that Tx.CopyFile made, because it maps
// more than such a file has.
package boltfile

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/vfs"
)

// The buckets of raft-boltdb's file.
const (
	LogsBucket = "logs"
	ConfBucket = "conf"
)

// The buckets of raft-wal's database.
const walMetaBucket, walStableBucket = "wal-meta", "stable"

// File is a raft-boltdb file, open for reading. It is a raft.LogStore and a
// raft.StableStore whose writes fail.
type File struct {
	// First and Last bound the log, which has Entries entries.
	First, Last, Entries uint64
	// LogBytes is the size of the encoded entries, and Largest that of the largest.
	LogBytes, Largest int64
	// Foreign names the buckets that raft-boltdb did not make.
	Foreign []string
	// NewTimes is true if the last entry is in msgpack's new time format. A file
	// can have both formats, and that entry's is the one that its program writes.
	NewTimes bool
	// LetGo is true once Alone has left the lock free for a while.
	LetGo bool
	// Reads counts the calls that have read the file.
	Reads atomic.Int64

	path string
	file *os.File
	db   *database
	keys string // the bucket of the stable keys

	mu      sync.RWMutex // Close waits for the reads
	mapping vfs.Mapping  // nil once closed
}

// Open opens the file at path and checks its structure. It gives vfs.ErrLocked
// if a writer has it or, with exclusive, if anyone has.
func Open(path string, exclusive bool) (*File, error) {
	return open(path, exclusive, ConfBucket, (*File).summarize)
}

// OpenWALMeta is Open for raft-wal's database, which has the stable keys and no entries. It also
// returns the JSON that lists the segments, which is nil until raft-wal has made the first.
func OpenWALMeta(path string, exclusive bool) (f *File, segments []byte, err error) {
	f, err = open(path, exclusive, walStableBucket, func(f *File) (err error) {
		if !f.db.isWALMeta() {
			return damagef("its buckets are not the two that raft-wal makes")
		}
		segments, err = f.db.get(walMetaBucket, []byte("m"))
		return err
	})
	return f, segments, err
}

func open(path string, exclusive bool, keys string, check func(*File) error) (*File, error) {
	file, err := vfs.LockFile(path, !exclusive)
	if err != nil {
		return nil, err
	}
	mapping, err := vfs.MapFile(file)
	if err != nil {
		return nil, errors.Join(err, vfs.CloseLocked(file))
	}
	f := &File{path: path, file: file, keys: keys, mapping: mapping}
	err = f.view(func() (err error) {
		f.db, err = readDatabase(mapping.Bytes())
		if err != nil {
			return err
		}
		return cmp.Or(check(f), f.db.each(keys, nil, func(_, _ []byte) error { return nil }))
	})
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// summarize fills in the description of a raft-boltdb file.
func (f *File) summarize() error {
	f.Foreign = f.db.foreign()
	switch {
	case f.db.isWALMeta():
		return fmt.Errorf("%s is one of raft-wal's files, %w: give %s as PATH",
			f.path, errs.ErrNotStore, errs.ShellWord(filepath.Dir(f.path)))
	case len(f.db.buckets) > 0 && !f.db.has(LogsBucket, ConfBucket): // its first transaction makes both
		return damagef("it lacks a bucket that raft-boltdb makes, and may be another program's")
	}
	var last []byte
	err := f.db.each(LogsBucket, nil, func(key, value []byte) error {
		if len(key) != 8 {
			return damagef("what follows entry %d is no entry", f.Last)
		}
		f.Last, last = binary.BigEndian.Uint64(key), value
		if f.Entries == 0 {
			f.First = f.Last
		}
		f.Entries++
		f.LogBytes, f.Largest = f.LogBytes+int64(len(value)), max(f.Largest, int64(len(value)))
		return nil
	})
	f.NewTimes = hasNewTime(last)
	return err
}

func (db *database) has(a, b string) bool { return db.buckets[a] != nil && db.buckets[b] != nil }

func (db *database) isWALMeta() bool {
	return len(db.buckets) == 2 && db.has(walMetaBucket, walStableBucket)
}

func (db *database) foreign() []string {
	names := slices.Sorted(maps.Keys(db.buckets))
	return slices.DeleteFunc(names, func(name string) bool { return name == LogsBucket || name == ConfBucket })
}

// Close releases the file. Closing again does nothing.
func (f *File) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	mapping := f.mapping
	f.mapping = nil
	if mapping == nil {
		return nil
	}
	return errors.Join(mapping.Close(), vfs.CloseLocked(f.file))
}

// Alone returns an error if the file has left its path, or is open elsewhere as
// far as the platform can tell. A bolt that waits for the lock has it open, and would
// go on with this file after another had taken its name. The lock must be exclusive.
func (f *File) Alone() error {
	if err := vfs.InPlace(f.file); err != nil {
		return err
	}
	if eventually(func() bool { return !vfs.OpenElsewhere(f.file) }) && f.nobodyWaits() {
		return vfs.InPlace(f.file)
	}
	return fmt.Errorf("%s is open in another process, which may be waiting to use it: stop that process and try again",
		f.path)
}

// nobodyWaits is for a process that may not ask who has the file open. It leaves the lock free for
// several of bolt's tries, and reports whether it has it again with nothing written meanwhile.
func (f *File) nobodyWaits() bool {
	const boltsPause = 50 * time.Millisecond
	relock := vfs.OfferLock(f.file)
	if relock == nil {
		return true
	}
	f.LetGo = true
	time.Sleep(6 * boltsPause)
	if !eventually(relock) {
		return false
	}
	var now *database
	err := f.view(func() (err error) {
		now, err = readDatabase(f.db.data)
		return err
	})
	return err == nil && now.transaction == f.db.transaction
}

// eventually allows for a glance, such as a second migration's try for the lock, which is soon over.
func eventually(holds func() bool) bool {
	const tries, pause = 200, 10 * time.Millisecond
	for range tries {
		if holds() {
			return true
		}
		time.Sleep(pause)
	}
	return false
}

// view runs read, which may touch the mapping. It does not wait for a Close, so one view may run in another.
func (f *File) view(read func() error) (err error) {
	if !f.mu.TryRLock() {
		return errs.ErrClosed
	}
	defer f.mu.RUnlock()
	if f.mapping == nil {
		return errs.ErrClosed
	}
	f.Reads.Add(1)
	fault := vfs.Guard(func() { err = read() })
	if _, damaged := errors.AsType[damage](err); !damaged && fault == nil {
		return err
	}
	return errs.Corruptf(f.path, 0, "the bolt file %s is damaged (%v): "+
		"restore it, or have the node rejoin its cluster with an empty store", f.path, cmp.Or(fault, err))
}

// Walk visits the entries from an index on, in order. Each lasts only as long as its visit.
func (f *File) Walk(from uint64, visit func(*raft.Log) error) error {
	var entry raft.Log
	var d decoder
	return f.view(func() error {
		return f.db.each(LogsBucket, IndexKey(from), func(key, value []byte) error {
			if err := d.decode(key, value, &entry); err != nil {
				return err
			}
			return visit(&entry)
		})
	})
}

// EachKey visits the stable keys in order, each with a value that lasts only as long as its visit.
func (f *File) EachKey(visit func(key string, value []byte) error) error {
	return f.view(func() error {
		return f.db.each(f.keys, nil, func(key, value []byte) error { return visit(string(key), value) })
	})
}
