package boltfile

import (
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide/internal/vfs"
)

// Writer makes a raft-boltdb file. It flushes nothing.
type Writer struct {
	db     *bbolt.DB
	handle *codec.MsgpackHandle
}

// Room is the most that an entry or a key with so many bytes of data takes in a
// file. Pages are not shared once they are half full.
func Room(data int) int64 {
	const framing = 128
	size := int64(data) + framing
	return size + min(size, int64(os.Getpagesize()))
}

// Create starts a file that holds keys. Its entries get msgpack's new time format
// with newTimes, and otherwise the old one.
func Create(fsys vfs.FS, path string, keys map[string][]byte, newTimes bool) (*Writer, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{
		NoSync: true, NoGrowSync: true,
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return vfs.CreateFile(fsys, path) },
	})
	if err != nil {
		return nil, err
	}
	w := &Writer{db, writing(newTimes)}
	if err := w.SetKeys(keys); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return w, nil
}

// SetKeys adds stable keys. The first call makes both buckets.
func (w *Writer) SetKeys(keys map[string][]byte) error {
	return w.db.Update(func(tx *bbolt.Tx) error {
		conf, err := tx.CreateBucketIfNotExists([]byte(confBucket))
		if err != nil {
			return err
		}
		// Bolt splits no page until the commit, so a Put out of order moves all later keys.
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			if err := conf.Put([]byte(key), keys[key]); err != nil {
				return err
			}
		}
		_, err = tx.CreateBucketIfNotExists([]byte(logsBucket))
		return err
	})
}

// Append adds entries, which follow all earlier ones.
func (w *Writer) Append(entries []*raft.Log) error {
	return w.db.Update(func(tx *bbolt.Tx) error {
		logs := tx.Bucket([]byte(logsBucket))
		logs.FillPercent = 1
		var value []byte
		encoder := codec.NewEncoderBytes(&value, w.handle)
		for _, entry := range entries {
			inUTC := *entry // the old time format cannot hold every zone
			inUTC.AppendedAt = entry.AppendedAt.UTC()
			value = make([]byte, 0, len(entry.Data)+len(entry.Extensions)+128)
			encoder.ResetBytes(&value)
			if err := encoder.Encode(&inUTC); err != nil {
				return err
			}
			if err := logs.Put(indexKey(entry.Index), value); err != nil {
				return err
			}
		}
		return nil
	})
}

// Close closes the file.
func (w *Writer) Close() error { return w.db.Close() }
