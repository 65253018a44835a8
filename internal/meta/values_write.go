package meta

import (
	"bufio"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

const (
	// A small file may be mostly dead, so that it is not written afresh every few calls.
	minWaste, maxWaste = 256 << 10, 8 << 20
	wasteFor           = 128 // calls of the same size

	// A flush that grows a file takes about three times as long as one that does not. So records that
	// grow it carry zeros for those after them, unless the zeros would cost as much as they save.
	zerosFor   = 32 // appends of the same size
	maxZeros   = 1 << 20
	maxCarrier = maxZeros / 4
)

// wasteful reports whether, with pairs set, the file would have more dead bytes
// than live ones. Writing it afresh only then costs at most one more write of
// each byte that is set.
func (t *table) wasteful(pairs map[string][]byte) bool {
	kept, added := t.sizesWith(pairs)
	return t.Length-kept > max(kept+added, minWaste, min(wasteFor*added, maxWaste))
}

// sizesWith returns the size of the live records that pairs do not replace, and
// the size of the records for pairs.
func (t *table) sizesWith(pairs map[string][]byte) (kept, added int64) {
	kept = t.live
	for key, value := range pairs {
		kept -= t.places[key].size
		added += format.ValueHeaderSize + int64(len(key)+len(value))
	}
	return kept, added
}

// sequel returns a table of the same file with no key, to collect a change in.
func (t *table) sequel() *table {
	return &table{ValuesFile: t.ValuesFile, file: t.file, size: t.size, places: map[string]place{}}
}

// merge takes in the change that a sequel has collected.
func (t *table) merge(sequel *table) {
	t.ValuesFile, t.size, t.recent = sequel.ValuesFile, sequel.size, sequel.recent
	for key, at := range sequel.places {
		t.put(key, at)
	}
	for key := range t.recent {
		t.forget(key)
	}
}

// append makes pairs durable after the file's length. They count once the keys file has the new length.
func (t *table) append(pairs map[string][]byte) error {
	_, added := t.sizesWith(pairs)
	if err := t.writer(added).addAll(pairs); err != nil {
		return err
	}
	if t.size < t.Length && added <= maxCarrier {
		t.size = t.Length + min(zerosFor*added, maxZeros)
		if vfs.Zero(t.file, t.Length, t.size) != nil { // they are for speed, and a full disk goes without
			t.size, _ = t.file.Size() // the length stands in for a size that is not known
		}
	}
	t.size = max(t.size, t.Length)
	// A failed write harms nothing that counts, but a failed flush is errs.ErrFailed as in every other file.
	return errs.Failed(t.file.Sync(format.FlushValues))
}

// rewrite makes the file of the next generation durable, with pairs and with the live records of
// the keys that are not in drop, which includes pairs. It counts once the keys file names it.
// After an error no such file is left.
func (t *table) rewrite(pairs, drop map[string][]byte) (next *table, err error) {
	next = &table{ValuesFile: t.other(), places: make(map[string]place, len(t.places)+len(pairs))}
	next.file, err = vfs.Recreate(t.FS, next.Path())
	if err != nil {
		return nil, err
	}
	if err := t.copyTo(next, pairs, drop); err != nil {
		return nil, errors.Join(err, next.close(), vfs.Discard(t.FS, next.Path()))
	}
	return next, nil
}

func (t *table) copyTo(next *table, pairs, drop map[string][]byte) error {
	kept, added := t.sizesWith(pairs)
	next.size = kept + added
	if kept > 0 { // on a disk without the room, this fails before anything is copied
		if err := next.file.Allocate(next.size); err != nil {
			return err
		}
	}
	w := next.writer(next.size)
	if err := t.eachRecord(drop, w.add); err != nil {
		return err
	}
	if err := w.addAll(pairs); err != nil {
		return err
	}
	if err := next.file.Sync(format.FlushNewValues); err != nil {
		return errs.Failed(err)
	}
	return errs.Failed(t.FS.SyncDir(t.Dir, format.FlushValuesName))
}

// writer adds records to the end of a table.
type writer struct {
	*table
	out *bufio.Writer
}

// writer returns one for about size bytes.
func (t *table) writer(size int64) writer {
	return writer{t, bufio.NewWriterSize(io.NewOffsetWriter(t.file, t.Length), int(min(size, 1<<20)))}
}

func (w writer) add(key string, value []byte) error {
	head := format.HeadOf(key, value)
	_, _ = w.out.Write(head.Append(w.out.AvailableBuffer(), w.Seed(w.Store, w.Length))) // the next write gives its error
	w.put(key, place{w.Length, head.Size()})
	w.Length += head.Size()
	_, err := w.out.Write(value)
	return err
}

// addAll adds pairs and empties the buffer. It keeps to the order of the keys, so that the same
// calls make the same file.
func (w writer) addAll(pairs map[string][]byte) error {
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		if err := w.add(key, pairs[key]); err != nil {
			return err
		}
	}
	return w.out.Flush()
}
