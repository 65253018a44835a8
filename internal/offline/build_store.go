package offline

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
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

// smallFilesRoom is for the small files, the reserves and a first segment.
const smallFilesRoom = 1 << 20

// room allows for the unused ends of segments, the last of which may be as large as all before it.
func (o StoreOutput) room(contents size) int64 {
	const defaultSegment = 64 << 20
	used := contents.bytes + contents.items*(format.RecordHeaderSize+format.IndexedSize)
	if o.Keys != nil {
		used += contents.items * format.SealOverhead
	}
	segment := cmp.Or(o.SegmentSize, defaultSegment)
	ends := used / max(1, segment/(batchBytes+contents.largest)-1)
	return used + ends + min(2*used, segment) + smallFilesRoom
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
	inLog := func(item format.Membership) bool {
		return b.Entries > 0 && item.Index >= max(b.Keep.First, b.From.Bounds.First)
	}
	w := &storeWriter{Store: store, fs: fsys, path: path, build: b}
	if earlier := slices.DeleteFunc(slices.Clone(b.History), inLog); len(earlier) > 0 {
		w.history = &confdb.History{Items: earlier}
	}
	return w, nil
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
	fs    vfs.FS
	path  string
	build *Build
	frame []*raft.Log
	// history, if it has memberships from before the entries, replaces the one that the store makes.
	history *confdb.History
}

func (w *storeWriter) append(b *batch) error {
	defer w.Journal.SaveIndexes()
	for rest := b.entries; len(rest) > 0; rest = rest[len(w.frame):] {
		n, stored := nextFrame(rest, w.build.Grain)
		w.frame = w.frame[:0]
		for i := range n {
			w.frame = append(w.frame, &rest[i].Log)
			if w.history != nil {
				*w.history = w.history.With(&rest[i].Log)
			}
		}
		w.Journal.StageCommitIndex(min(b.commit, rest[n-1].Index))
		if err := w.AppendAt(w.frame, stored); err != nil {
			return err
		}
	}
	if len(b.keys) == 0 {
		return nil
	}
	return w.SetKeys(b.keys)
}

// nextFrame says how many of the entries go into one frame. It counts as stored when its latest
// entry was, so that no floor lets go of an entry early. It has no gap, as raft's batches have
// none: a repair relies on that to tell which entries a damaged one held.
func nextFrame(entries []batched, grain time.Duration) (n int, stored time.Time) {
	stored = entries[0].stored
	latest := stored.Add(grain)
	for n = 1; n < len(entries) && entries[n].Index == entries[n-1].Index+1 && !entries[n].stored.After(latest); n++ {
		if entries[n].stored.After(stored) {
			stored = entries[n].stored
		}
	}
	return n, stored
}

// finish gives the store what is neither an entry nor a key.
func (w *storeWriter) finish() (err error) {
	b := w.build
	if b.Marks != (format.Marks{}) {
		err = w.SetMarks(b.Marks)
	}
	if err == nil && len(b.Holds) > 0 {
		err = w.Journal.Meta().SetHolds(b.Holds)
	}
	err = errors.Join(err, w.Close())
	if err != nil || w.history == nil {
		return err
	}
	return saveHistory(w.fs, w.path, *w.history)
}

// saveHistory replaces the history of the closed store at path.
func saveHistory(fs vfs.FS, path string, history confdb.History) error {
	files, err := meta.Read(fs, path)
	if err != nil {
		return err
	}
	history.Changed = files.End().Flushed
	spec := meta.SpecOf(fs, path, format.HistoryName)
	file, err := meta.CreatePair(spec, files.ID(), confdb.FileSize/2, format.History(history).Append(nil))
	if err != nil {
		return err
	}
	return file.Close()
}
