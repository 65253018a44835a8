package migrate

import (
	"cmp"
	"errors"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/private"
)

// target is a kind of store to copy into.
type target interface {
	// room is the most that an entry with so many bytes of data takes.
	room(data int) int64
	// slack is what the store takes besides, when its contents take so much and
	// its largest entry has so many bytes.
	slack(contents, largest int64) int64
	create(path string, keys map[string][]byte) (writer, error)
	open(path string) (source, error)
}

// keyCopies allows for bolt's branch pages, which repeat keys.
const keyCopies = 2

// writer fills a new store. What close leaves needs only the swap's flush.
type writer struct {
	append func(batch) error
	close  func() error
}

type storeTarget struct {
	*job
	newTimes bool
}

func (t storeTarget) room(data int) int64 {
	if t.opts.KeyWrapper != nil {
		data += format.SealOverhead
	}
	return int64(data) + format.RecordHeaderSize + format.IndexedSize
}

// slack allows for the unused ends of segments, the last of which may be as
// large as all before it, and for the small files.
func (t storeTarget) slack(contents, largest int64) int64 {
	const defaultSegment, smallFiles = 64 << 20, 1 << 20
	segment := cmp.Or(t.opts.SegmentSize, defaultSegment)
	ends := contents / max(1, segment/(batchBytes+largest)-1)
	return ends + min(2*contents, segment) + smallFiles
}

func (t storeTarget) create(path string, keys map[string][]byte) (writer, error) {
	store, err := private.NewCopy(path, lowtide.Options{SegmentSize: t.opts.SegmentSize, Keys: t.opts.KeyWrapper}, private.Env{FS: t.fs})
	if err != nil {
		return writer{}, err
	}
	err = store.SetKeys(keys)
	if err == nil && t.newTimes {
		err = store.RaiseFlags(format.FlagNewTimeFormat)
	}
	if err != nil {
		return writer{}, errors.Join(err, store.Close())
	}
	return writer{append: func(b batch) error { return store.AppendAt(b.entries, b.stored) }, close: store.Close}, nil
}

func (t storeTarget) open(path string) (source, error) {
	store, err := t.openForReading(t.fs, path)
	if err != nil {
		return source{}, err
	}
	src := storeSource(store)
	src.held = store
	return src, nil
}

type boltTarget struct {
	*job
	newTimes bool
}

func (boltTarget) room(data int) int64 { return boltfile.Room(data) }

// slack allows for the pages that each transaction frees as it rewrites the last
// leaf, which holds several entries however large they are.
func (boltTarget) slack(contents, largest int64) int64 {
	return contents/8 + min(16*largest, 4*contents) + 1<<20
}

func (t boltTarget) create(path string, keys map[string][]byte) (writer, error) {
	w, err := boltfile.Create(t.fs, path, keys, t.newTimes)
	if err != nil {
		return writer{}, err
	}
	return writer{append: func(b batch) error { return w.Append(b.entries) }, close: w.Close}, nil
}

func (boltTarget) open(path string) (source, error) {
	file, err := boltfile.Open(path, false)
	if err != nil {
		return source{}, err
	}
	src := boltSource(file)
	src.held = file
	return src, nil
}
