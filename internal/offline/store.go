package offline

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// This file is the package's only door into an open store.

// openStore opens the store as it is stored, without a key or a lock.
func (f Files) openStore() (*Source, error) {
	if err := f.checkIsStore(); err != nil {
		return nil, err
	}
	return openStore(f.FS, f.Path, nil, true)
}

// OpenDecrypted locks the store at path against its node, and opens it with its keys, if it has any.
func OpenDecrypted(fsys vfs.FS, path string, keys seal.Wrapper) (*Source, error) {
	held, err := storedir.Lock(fsys, path, false)
	if err != nil {
		return nil, err
	}
	src, err := openStore(held.FS, path, keys, false)
	if err != nil {
		return nil, errors.Join(err, held.Close())
	}
	src.hold(held)
	return src, nil
}

func openStore(fsys vfs.FS, path string, keys seal.Wrapper, asStored bool) (*Source, error) {
	store, err := private.Open(path, lowtide.Options{ReadOnly: true, Keys: keys}, private.Env{FS: fsys, Keyless: asStored})
	if err != nil {
		return nil, err
	}
	src, files := stateSource(store.Log.Visible(), storeReader{store}), store.Log.Meta()
	src.Holds, src.Flags, src.KeyRing = files.Holds(), files.Flags(), files.KeyRing()
	src.closers = []io.Closer{store}
	return src, nil
}

func stateSource(state *logstate.State, r reader) *Source {
	return &Source{
		Format: StoreFormat, Bounds: Range{First: state.Log.First(), Last: state.Log.Last()},
		Entries: state.Log.Entries(), Summary: state.Summary, reader: r,
	}
}

// storeReader reads an open store as it is at each call.
type storeReader struct{ *private.Store }

func (r storeReader) Walk(within Range, visit func(Entry) error) error {
	return r.Store.Walk(within.First, within.Last, func(entry *raft.Log, stored time.Time) error {
		return visit(Entry{Log: entry, Stored: stored})
	})
}

func (r storeReader) EachKey(visit func(key string, value []byte) error) error {
	keys, err := r.Keys()
	if err != nil {
		return err
	}
	return eachOf(keys, visit)
}

// pinned is the Source of one state of a store, in its stored form. It passes a log of any size
// through little memory, and a node in this process frees none of it until Close.
type pinned struct {
	*Source
	store  *private.Store
	stored *private.Stored
}

func pin(store *private.Store) (pinned, error) {
	stored, err := store.Stored()
	if err != nil {
		return pinned{}, err
	}
	r := pinnedReader{stored}
	src := stateSource(stored.State, r)
	src.Flags, src.KeyRing, src.size = stored.Flags, stored.KeyRing, stored.Log.Weight()
	src.closers, src.concurrent = []io.Closer{r}, true
	return pinned{src, store, stored}, nil
}

// openPinned opens the store at path, and pins it.
func openPinned(fsys vfs.FS, path string) (pinned, error) {
	// It reads in large pieces, and what is mapped would only count as its memory.
	opts := lowtide.Options{ReadOnly: true, MaxMappedBytes: 1}
	store, err := private.Open(path, opts, private.Env{FS: fsys, Keyless: true})
	if err != nil {
		return pinned{}, err
	}
	p, err := pin(store)
	if err != nil {
		return pinned{}, errors.Join(err, store.Close())
	}
	p.closers = append(p.closers, store)
	return p, nil
}

// node returns what the pinned log and the present term say about the node.
func (p pinned) node() (logstate.Node, error) { return p.store.Log.Node(p.stored.State) }

type pinnedReader struct{ *private.Stored }

func (r pinnedReader) Walk(within Range, visit func(Entry) error) error {
	return r.Stream(within.First, func(entry *raft.Log, stored time.Time) error {
		return visit(Entry{Log: entry, Stored: stored})
	})
}

func (r pinnedReader) Close() error {
	r.Release()
	return nil
}

// BackupOf returns a backup of a node that runs in this process.
func BackupOf(store *private.Store, snapshots raft.SnapshotStore) *Backup {
	return &Backup{open: func() (pinned, error) { return pin(store) }, snapshots: snapshotsOf(snapshots)}
}

// StoreOutput makes a Build's copy a lowtide store.
type StoreOutput struct {
	// SegmentSize is zero for the default.
	SegmentSize int64
	// Keys, if set, encrypts a plain source. Without, what is sealed is copied as it is.
	Keys seal.Wrapper

	// survey reads every frame of the copy back, and not only its entries. lean reads it back
	// with one stable value in memory at a time.
	survey, lean bool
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
	opts := lowtide.Options{SegmentSize: o.SegmentSize, Keys: o.Keys}
	store, err := private.NewCopy(path, opts, private.Env{FS: fsys, Manual: true})
	if err != nil {
		return nil, err
	}
	if err := store.Adopt(b.From.Flags, b.From.KeyRing); err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return &storeWriter{Store: store, fs: fsys, path: path, holds: b.Holds, history: b.History}, nil
}

func (o StoreOutput) open(ctx context.Context, fsys vfs.FS, path string) (*Source, error) {
	switch {
	case o.survey:
		return Files{FS: fsys, Path: path}.OpenSurveyed(ctx)
	case o.lean:
		p, err := openPinned(fsys, path)
		return p.Source, err
	}
	return openStore(fsys, path, o.Keys, o.Keys == nil)
}

type storeWriter struct {
	*private.Store
	fs      vfs.FS
	path    string
	holds   []format.Hold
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
	if len(w.holds) > 0 {
		err = w.Journal.Meta().SetHolds(w.holds)
	}
	err = errors.Join(err, w.Close())
	if err != nil || w.history == nil {
		return err
	}
	return saveHistory(w.fs, w.path, *w.history)
}
