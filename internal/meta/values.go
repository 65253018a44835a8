package meta

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"path/filepath"
	"slices"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// What can be wrong with a values file.
const (
	cutShort = "the file is cut short"
	badHead  = "a key does not check out"
	badValue = "a value does not check out"
)

// ValuesFile says which values file is meant, and how much of it. It is a run of records,
// each a key with its value, and the last one for a key counts. With no length it need not exist.
type ValuesFile struct {
	FS    vfs.FS
	Dir   string
	Store uint64 // the store's ID
	format.ValuesRef
}

// Path is the file's path.
func (f ValuesFile) Path() string { return filepath.Join(f.Dir, f.Name()) }

// other is the file with the other name: the next generation, still empty. What
// is found at its path is left over from the one before, or from a crash.
func (f ValuesFile) other() ValuesFile {
	f.ValuesRef = format.ValuesRef{Generation: f.Generation + 1}
	return f
}

// blame turns format.ErrInvalid into the damage that it means.
func (f ValuesFile) blame(err error, offset int64, problem string) error {
	if errors.Is(err, format.ErrInvalid) {
		return errs.Corrupt(f.Path(), offset, problem)
	}
	return err
}

// place is where a record lies.
type place struct{ offset, size int64 }

// table has the stable keys outside the meta file. It leaves those in the values file on the
// disk, and holds the place of each one's live record.
type table struct {
	ValuesFile
	file   vfs.File          // nil while it is closed, or empty
	size   int64             // of file, with what lies beyond the length
	recent map[string][]byte // the keys in the keys file; immutable
	places map[string]place  // of the others; nil until load
	live   int64             // the sum of their sizes

	mapped  *vfs.MappedFile // nil in a reader
	mayGrow int64           // the size that mapped was given
}

func (t *table) open(mode vfs.Mode) (err error) {
	if t.Length == 0 {
		return nil
	}
	t.file, t.size, err = openStored(t.FS, t.Path(), mode)
	if err == nil && t.size < t.Length {
		return errors.Join(errs.Corrupt(t.Path(), t.size, cutShort), t.close())
	}
	return err
}

func (t *table) close() error {
	file := t.file
	t.file = nil
	t.unmap()
	if file == nil {
		return nil
	}
	return file.Close()
}

// load reads and checks every key in the file, and no value, unless it has already.
func (t *table) load() error {
	if t.places != nil {
		return nil
	}
	t.places, t.live = map[string]place{}, 0
	end, err := t.reader(scanAhead).scan(0, func(at place, head format.ValueHead) error {
		if _, dead := t.recent[head.Key]; !dead {
			t.put(head.Key, at)
		}
		return nil
	})
	if err != nil {
		t.places = nil
	}
	return t.blame(err, end, badHead)
}

func (t *table) put(key string, at place) {
	t.live += at.size - t.places[key].size
	t.places[key] = at
}

func (t *table) forget(key string) {
	t.live -= t.places[key].size
	delete(t.places, key)
}

// names returns the table's keys and those of more, sorted.
func (t *table) names(more map[string][]byte) []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(t.places)), maps.Keys(t.recent))
	names = slices.AppendSeq(names, maps.Keys(more))
	slices.Sort(names)
	return slices.Compact(names)
}

// How much a reader asks for at once.
const (
	scanAhead = 4 * format.MaxValueHead // to go through the file
	nearAhead = format.BlockSize        // to go through the keys, which may lie in any order
)

// reader reads a table's records through a buffer.
type reader struct {
	*table
	ahead int64
	buf   []byte
	start int64 // of buf in the file
}

func (t *table) reader(ahead int64) *reader { return &reader{table: t, ahead: ahead} }

// bytes returns n bytes at offset, or as many as lie within the length. They are
// valid until the next call.
func (r *reader) bytes(offset, n int64) ([]byte, error) {
	n = min(n, r.Length-offset)
	if r.file == nil {
		return nil, errs.ErrClosed
	}
	if offset < r.start || offset+n > r.start+int64(len(r.buf)) {
		size := int(min(max(n, r.ahead), r.Length-offset))
		if cap(r.buf) < size {
			r.buf = make([]byte, size)
		}
		got, err := r.file.ReadAt(r.buf[:size], offset)
		r.buf, r.start = r.buf[:got], offset
		if got < size {
			if errors.Is(err, io.EOF) {
				err = errs.Corrupt(r.Path(), offset+int64(got), cutShort)
			}
			return nil, err
		}
	}
	return r.buf[offset-r.start:][:n:n], nil
}

// head reads the head of the record at offset, which has at most limit bytes. It
// gives format.ErrInvalid if there is none.
func (r *reader) head(offset, limit int64) (format.ValueHead, error) {
	b, err := r.bytes(offset, limit)
	if err != nil {
		return format.ValueHead{}, err
	}
	head, err := format.DecodeValueHead(b, r.Seed(r.Store, offset))
	if err == nil && head.Size() > r.Length-offset {
		err = format.ErrInvalid
	}
	return head, err
}

// value reads and checks the value of the record at offset. It is valid until the next call.
func (r *reader) value(offset int64, head format.ValueHead) ([]byte, error) {
	value, err := r.bytes(offset+head.ValueOffset(), head.Length)
	if err == nil && !head.Matches(value) {
		return nil, errs.Corrupt(r.Path(), offset, badValue)
	}
	return value, err
}

// get returns key's value, from newer if that has one, or errs.ErrKeyNotFound. It is the
// caller's own if r is not used again.
func (r *reader) get(key string, newer map[string][]byte) ([]byte, error) {
	value, found := newer[key]
	if !found {
		value, found = r.recent[key]
	}
	if found {
		return bytes.Clone(value), nil
	}
	at, found := r.places[key]
	if !found {
		return nil, errs.ErrKeyNotFound
	}
	head, err := r.head(at.offset, at.size)
	if err == nil && head.Key != key {
		err = format.ErrInvalid
	}
	if err != nil {
		return nil, r.blame(err, at.offset, badHead)
	}
	return r.value(at.offset, head)
}

// scan visits the head of every record from offset on, live or dead, and returns where it stopped.
// It gives format.ErrInvalid if no record starts there.
func (r *reader) scan(offset int64, visit func(at place, head format.ValueHead) error) (int64, error) {
	for offset < r.Length {
		head, err := r.head(offset, format.MaxValueHead)
		if err == nil {
			err = visit(place{offset, head.Size()}, head)
		}
		if err != nil {
			return offset, err
		}
		offset += head.Size()
	}
	return offset, nil
}

// eachRecord visits the live records in the file's order, except those of the keys in skip.
// The values are checked, and last only as long as the visit.
func (t *table) eachRecord(skip map[string][]byte, visit func(key string, value []byte) error) error {
	r := t.reader(scanAhead)
	end, err := r.scan(0, func(at place, head format.ValueHead) error {
		if _, skipped := skip[head.Key]; skipped || t.places[head.Key] != at {
			return nil
		}
		value, err := r.value(at.offset, head)
		if err != nil {
			return err
		}
		return visit(head.Key, value)
	})
	return t.blame(err, end, badHead)
}
