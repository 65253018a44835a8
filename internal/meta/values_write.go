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

// Append writes pairs after the file's length and flushes them. It returns a
// table of just those records. They count once the keys file has that table's
// length, and t shows them after merge.
func (t *valueTable) Append(pairs map[string][]byte) (added *valueTable, err error) {
	file, err := t.open(vfs.Write)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	w := newWriter(t.ValuesFile, file)
	if err := w.addAll(pairs); err != nil {
		return nil, err
	}
	return w.finish(format.FlushValues)
}

// rewrite makes the file of the next generation durable, with pairs and with the
// live records that are wanted and that pairs do not replace. It counts once the
// keys file names it. After an error no such file is left.
func (t *valueTable) rewrite(pairs map[string][]byte, wanted func(key string) bool) (*valueTable, error) {
	other := t.other()
	file, err := vfs.Recreate(t.FS, other.Path())
	if err != nil {
		return nil, err
	}
	next, err := t.copyTo(newWriter(other, file), pairs, wanted)
	err = errors.Join(err, file.Close())
	if err == nil {
		err = errs.Failed(t.FS.SyncDir(t.Dir, format.FlushValuesName))
	}
	if err != nil {
		return nil, errors.Join(err, vfs.Discard(t.FS, other.Path()))
	}
	return next, nil
}

func (t *valueTable) copyTo(w *writer, pairs map[string][]byte, wanted func(key string) bool) (*valueTable, error) {
	// On a disk without the room, this fails before anything is copied.
	if kept, added := t.sizesWith(pairs); kept > 0 {
		if err := w.file.Allocate(kept + added); err != nil {
			return nil, err
		}
	}
	err := t.each(func(key string) bool {
		_, replaced := pairs[key]
		return !replaced && wanted(key)
	}, w.add)
	if err == nil {
		err = w.addAll(pairs)
	}
	if err != nil {
		return nil, err
	}
	return w.finish(format.FlushNewValues)
}

// writer adds records to the end of a file, and notes their places.
type writer struct {
	table *valueTable
	file  vfs.File
	out   *bufio.Writer
}

func newWriter(f ValuesFile, file vfs.File) *writer {
	return &writer{table: newTable(f), file: file, out: bufio.NewWriterSize(io.NewOffsetWriter(file, f.Length), 64<<10)}
}

func (w *writer) add(key string, value []byte) error {
	t, head := w.table, format.HeadOf(key, value)
	if _, err := w.out.Write(head.Append(w.out.AvailableBuffer(), t.Seed(t.Store, t.Length))); err != nil {
		return err
	}
	t.put(key, place{t.Length, head.Size()})
	t.Length += head.Size()
	_, err := w.out.Write(value)
	return err
}

// addAll keeps to the order of the keys, so that the same calls make the same file.
func (w *writer) addAll(pairs map[string][]byte) error {
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		if err := w.add(key, pairs[key]); err != nil {
			return err
		}
	}
	return nil
}

// finish flushes the records. A failed write harms nothing that counts, but a
// failed flush is errs.ErrFailed here as in every other file.
func (w *writer) finish(why vfs.Flush) (*valueTable, error) {
	if err := w.out.Flush(); err != nil {
		return nil, err
	}
	if err := w.file.Sync(why); err != nil {
		return nil, errs.Failed(err)
	}
	return w.table, nil
}
