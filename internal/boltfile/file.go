// Package boltfile reads and writes the file that raft-boltdb keeps.
//
// The file is a bolt database with two buckets. "logs" maps a big-endian index
// to a raft.Log in msgpack, and "conf" holds the stable keys.
//
// Bolt writes the file, but this package reads its pages itself. Bolt does not notice
// damage, and on Windows it cannot read a copy that Tx.CopyFile made, because it maps
// more than such a file has.
package boltfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/vfs"
)

const (
	logsBucket = "logs"
	confBucket = "conf"
)

// File is a raft-boltdb file, open for reading. It is a raft.LogStore and a
// raft.StableStore whose writes fail as bolt's do.
type File struct {
	// Summary describes the file.
	Summary
	// NewTimes is true if the last entry is in msgpack's new time format. A file
	// can have both formats, and that entry's is the one that its program writes.
	NewTimes bool

	path  string
	file  *os.File
	reads atomic.Int64

	mu      sync.RWMutex // Close waits for the reads
	mapping vfs.Mapping  // nil once closed
}

// Open opens the file at path and checks its structure. It gives vfs.ErrLocked
// if a writer has it or, with exclusive, if anyone has.
func Open(path string, exclusive bool) (*File, error) { return open(path, exclusive, check) }

func open(path string, exclusive bool, check func(data []byte) (Summary, error)) (*File, error) {
	file, err := vfs.LockFile(path, !exclusive)
	if err != nil {
		return nil, err
	}
	mapping, err := vfs.MapFile(file)
	if err != nil {
		return nil, errors.Join(err, vfs.CloseLocked(file))
	}
	f := &File{path: path, file: file, mapping: mapping}
	err = f.view(func() (err error) {
		f.Summary, err = check(mapping.Bytes())
		if errors.Is(err, errWALMeta) {
			return fmt.Errorf("%s is %w, %w: give %s as PATH",
				path, err, errs.ErrNotStore, errs.ShellWord(filepath.Dir(path)))
		} else if err != nil {
			return f.damaged(err)
		}
		f.NewTimes = hasNewTime(f.logs.get(indexKey(f.Last)))
		return nil
	})
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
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
	if eventually(func() bool { return !openElsewhere(f.file) }) && f.nobodyWaits() {
		return vfs.InPlace(f.file)
	}
	return fmt.Errorf("%s is open in another process, which may be waiting to use it: stop that process and try again",
		f.path)
}

// nobodyWaits is for a process that may not ask who has the file open. It leaves the lock free for
// several of bolt's tries, and reports whether it has it again with nothing written meanwhile.
func (f *File) nobodyWaits() bool {
	const boltsPause = 50 * time.Millisecond
	relock := offerLock(f.file)
	if relock == nil {
		return true
	}
	time.Sleep(6 * boltsPause)
	if !eventually(relock) {
		return false
	}
	var now checker
	err := f.view(func() (err error) {
		now.data = f.mapping.Bytes()
		_, err = now.readMeta()
		return err
	})
	return err == nil && now.transaction == f.transaction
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

func (f *File) damaged(why error) error {
	const advice = "restore it, or have the node rejoin its cluster with an empty store"
	return errs.Corruptf(f.path, 0, "the bolt file %s is damaged (%v): %s", f.path, why, advice)
}

// view runs read, which may touch the mapping. The file has been checked, so a panic
// or a fault means that the disk failed or that someone changed it despite the lock.
func (f *File) view(read func() error) (err error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	if f.mapping == nil {
		return bbolt.ErrDatabaseNotOpen
	}
	f.reads.Add(1)
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = f.damaged(fmt.Errorf("%v", cause))
		}
	}()
	return read()
}

// Walk visits the entries from an index on, in order. They are visit's to keep.
func (f *File) Walk(from uint64, visit func(*raft.Log) error) error {
	const runLength, runBytes = 256, 1 << 20
	decoder := codec.NewDecoderBytes(nil, reading)
	// Entries are visited outside view, so that visit's panics stay its own.
	for more := true; more; {
		run := make([]raft.Log, 0, runLength)
		more = false
		err := f.view(func() error {
			size := 0
			for key, value := range f.logs.from(indexKey(from)) {
				from = binary.BigEndian.Uint64(key)
				more = len(run) == runLength || size >= runBytes
				if more {
					break
				}
				run, size = append(run, raft.Log{}), size+len(value)
				if err := decode(decoder, from, value, &run[len(run)-1]); err != nil {
					return f.damaged(err)
				}
			}
			return nil
		})
		for i := 0; err == nil && i < len(run); i++ {
			err = visit(&run[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Keys returns every stable key with a copy of its value.
func (f *File) Keys() (map[string][]byte, error) {
	keys := map[string][]byte{}
	err := f.EachKey(func(key string, value []byte) error {
		keys[key] = value
		return nil
	})
	return keys, err
}

// EachKey visits the stable keys in order, each with a copy of its value.
func (f *File) EachKey(visit func(key string, value []byte) error) error {
	var keys []string
	var values [][]byte // in the mapping, so only view may touch them
	err := f.view(func() error {
		for key, value := range f.conf.from(nil) {
			keys, values = append(keys, string(key)), append(values, value)
		}
		return nil
	})
	for i := 0; i < len(keys) && err == nil; i++ {
		var own []byte
		err = f.view(func() error {
			own = bytes.Clone(values[i])
			return nil
		})
		if err == nil {
			err = visit(keys[i], own)
		}
	}
	return err
}

// Stats counts each read as a transaction, which is all that bolt reports of a file
// that is open for reading.
func (f *File) Stats() bbolt.Stats { return bbolt.Stats{TxN: int(f.reads.Load())} }
