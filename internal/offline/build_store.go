package offline

import (
	"cmp"
	"context"
	"errors"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// StoreOutput makes a Build's copy a lowtide store.
type StoreOutput struct {
	// SegmentSize is zero for the default.
	SegmentSize int64
	// Keys, if set, encrypts a plain source. Without, what is sealed is copied as it is.
	Keys seal.Wrapper

	// survey reads every frame of the copy back, and not only its entries.
	survey bool
}

func (o StoreOutput) room(data int) int64 {
	if o.Keys != nil {
		data += format.SealOverhead
	}
	return int64(data) + format.RecordHeaderSize + format.IndexedSize
}

// smallFilesRoom is for the small files, the reserves and a first segment.
const smallFilesRoom = 1 << 20

// slack allows for the unused ends of segments, the last of which may be as large as all before it.
func (o StoreOutput) slack(contents, largest int64) int64 {
	const defaultSegment = 64 << 20
	segment := cmp.Or(o.SegmentSize, defaultSegment)
	ends := contents / max(1, segment/(batchBytes+largest)-1)
	return ends + min(2*contents, segment) + smallFilesRoom
}

func (o StoreOutput) create(fsys vfs.FS, path string, b *Build) (writer, error) {
	store, err := ondisk.Create(fsys, path, o.SegmentSize, o.Keys)
	if err != nil {
		return nil, err
	}
	err = store.Adopt(b.From.Flags, b.From.KeyRing)
	if err == nil && b.From.Flags.Has(format.FlagLittleEndian) {
		err = storedir.GuardAgainstWAL(fsys, path)
	}
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return &storeWriter{Store: store, fs: fsys, path: path, holds: b.Holds, marks: b.Marks, history: b.History}, nil
}

func (o StoreOutput) open(ctx context.Context, fsys vfs.FS, path string) (*Source, error) {
	copied := Files{FS: fsys, Path: path}
	switch {
	case o.survey:
		return copied.open(ctx, surveyStore)
	case o.Keys != nil:
		return copied.open(ctx, loadStore, decryptWith(o.Keys))
	}
	return copied.open(ctx, loadStore)
}

type storeWriter struct {
	*ondisk.Store
	fs      vfs.FS
	path    string
	holds   []format.Hold
	marks   format.Marks
	history *confdb.History
}

func (w *storeWriter) append(b *batch) error {
	if w.history != nil {
		for _, entry := range b.entries {
			*w.history = w.history.With(entry)
		}
	}
	w.Journal.StageCommitIndex(b.commit)
	err := w.AppendAt(b.entries, b.stored)
	w.Journal.SaveIndexes()
	return err
}

func (w *storeWriter) setKeys(keys map[string][]byte) error { return w.SetKeys(keys) }

func (w *storeWriter) finish() (err error) {
	if w.marks != (format.Marks{}) {
		onlyMarks := format.Deletion{From: 1, To: 0, Marks: w.marks}
		err = w.Journal.WriteAndAwait(func(tx journal.Tx) error { return tx.Delete(onlyMarks) })
	}
	if err == nil && len(w.holds) > 0 {
		err = w.Journal.Meta().SetHolds(w.holds)
	}
	err = errors.Join(err, w.Close())
	if err != nil || w.history == nil {
		return err
	}
	return saveHistory(w.fs, w.path, *w.history)
}
