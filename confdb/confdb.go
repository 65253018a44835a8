// Package confdb is the configuration DB: a copy of the log's membership
// entries that outlives compaction, so that an operator can read the cluster's
// history.
//
// It has a fixed size and evicts its oldest items. It is not on the commit's
// path to the disk: it is saved only before a checkpoint takes its entries out
// of replay, and if it is lost it is rebuilt from what the log still has.
//
// It is a part of lowtide, not an API: other modules cannot construct it.
package confdb

import (
	"errors"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/vfs"
)

const (
	capacity = 32 << 10
	// maxRecord keeps one entry from evicting more than half of the history.
	maxRecord = capacity / 2
	// FileSize is the size of the DB's file.
	FileSize = 2 * capacity
)

// DB is the history's file. Its calls are made one at a time.
type DB struct {
	spec  meta.PairSpec
	store uint64
	image *meta.Image // what Read found, until Resume
	file  *meta.Pair
	saved format.Position
}

// Read returns the DB of the given store and its history. found is false if the
// file is missing, damaged or another store's. It writes nothing.
func Read(fs vfs.FS, dir string, store uint64) (db *DB, history History, found bool, err error) {
	db = &DB{spec: meta.SpecOf(fs, dir, format.HistoryName), store: store}
	image, err := meta.ReadPair(db.spec)
	if errors.Is(err, errs.ErrCorrupt) || err == nil && image.Store != store {
		return db, History{}, false, nil
	}
	if err != nil {
		return nil, History{}, false, err
	}
	decoded, err := format.DecodeHistory(image.Payload)
	if err != nil {
		return db, History{}, false, nil
	}
	db.image, db.saved = &image, decoded.Changed
	return db, History(decoded), true, nil
}

// Resume makes what Read found durable, and prepares the file for Save.
func (db *DB) Resume() (err error) {
	if db.image != nil {
		db.file, err = meta.ResumePair(db.spec, *db.image)
		db.image = nil
	}
	return err
}

// Level makes both of the file's images durable, which a crash may have prevented.
func (db *DB) Level() error {
	if db.file == nil {
		return nil
	}
	return db.file.Level()
}

// Save makes history durable, unless it is already. The frames that led to it
// must be durable. With no file and no room for one it does nothing, and the
// next Open rebuilds the history.
func (db *DB) Save(history History) (err error) {
	switch {
	case db.file == nil:
		db.file, err = meta.CreatePair(db.spec, db.store, capacity, format.History(history).Append(nil))
		if errs.OnlyFull(err) {
			return nil
		}
	case history.Changed != db.saved:
		err = db.file.Update(format.History(history).Append(nil))
	}
	if err == nil {
		db.saved = history.Changed
	}
	return err
}

// Close flushes nothing.
func (db *DB) Close() error {
	if db.file == nil {
		return nil
	}
	return db.file.Close()
}
