package offline

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/confdb"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/snapdir"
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
	files := store.Log.Meta()
	corrections, err := files.Corrections()
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	src := stateSource(store.Log.Visible(), storeReader{store, corrections})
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
type storeReader struct {
	*private.Store
	corrections format.Corrections
}

func (r storeReader) Walk(within Range, visit func(Entry) error) error {
	return r.Store.Walk(within.First, within.Last, func(entry *raft.Log, stored time.Time) error {
		return visit(Entry{Log: entry, Stored: r.corrections.Real(stored)})
	})
}

func (r storeReader) EachKey(visit func(key string, value []byte) error) error {
	return r.Store.EachKey(visit)
}

// pinned is the Source of one state of a store, in its stored form. It passes a log of any size
// through little memory, and a node in this process frees none of it until Close.
type pinned struct {
	*Source
	// own returns what the pinned log and the present term in its own store say about the node.
	own func() (logstate.Node, error)
	// store is nil for a raft-wal.
	store *private.Store
}

func pin(store *private.Store) (pinned, error) {
	corrections, err := store.Log.Meta().Corrections()
	if err != nil {
		return pinned{}, cmp.Or(store.Log.Closed(), err)
	}
	stored, err := store.Stored()
	if err != nil {
		return pinned{}, err
	}
	r := pinnedReader{stored, corrections}
	src := stateSource(stored.State, r)
	src.Flags, src.KeyRing, src.size = stored.Flags, stored.KeyRing, stored.Log.Weight()
	src.closers, src.concurrent = []io.Closer{r}, true
	own := func() (logstate.Node, error) { return store.Log.Node(stored.State) }
	return pinned{Source: src, own: own, store: store}, nil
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
func (p pinned) node() (logstate.Node, error) {
	node, err := p.own()
	if err == nil && p.Apart != nil {
		node.Term, node.HasTerm, err = p.Apart.term()
	}
	return node, err
}

// pinStable adds the stable store that lies apart, to be read one value at a time.
func (p pinned) pinStable(f Files) (err error) {
	stable := Files{FS: f.FS, Path: f.Stable}
	if storedir.IsBolt(f.FS, f.Stable) {
		p.Apart, err = stable.openStableBolt(false)
	} else if err = stable.checkIsStore(); err == nil {
		var apart pinned
		apart, err = openPinned(f.FS, f.Stable)
		p.Apart = apart.Source
	}
	if err == nil {
		p.closers = append(p.closers, p.Apart)
	}
	return err
}

type pinnedReader struct {
	*private.Stored
	corrections format.Corrections
}

func (r pinnedReader) Walk(within Range, visit func(Entry) error) error {
	return r.Stream(within.First, func(entry *raft.Log, stored time.Time) error {
		return visit(Entry{Log: entry, Stored: r.corrections.Real(stored)})
	})
}

func (r pinnedReader) Close() error {
	r.Release()
	return nil
}

// BackupOf returns a backup of a node that runs in this process.
func BackupOf(store *private.Store, snapshots raft.SnapshotStore) *Backup {
	path := store.Log.Path()
	dir := cmp.Or(dirOf(snapshots), filepath.Join(filepath.Dir(path), snapdir.Dir))
	var keys seal.Wrapper
	if store.Log.Meta().KeyRing() != nil {
		keys = store.KeyWrapper
	}
	return &Backup{
		Keys: keys, open: func() (pinned, error) { return pin(store) }, snapshots: snapshotsOf(snapshots),
		files: Files{FS: vfs.OS{}, Path: path, Snapshots: dir},
	}
}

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
	opts := lowtide.Options{SegmentSize: o.SegmentSize, Keys: o.Keys}
	store, err := private.NewCopy(path, opts, private.Env{FS: fsys, Manual: true})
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
	if o.survey {
		return Files{FS: fsys, Path: path}.OpenSurveyed(ctx)
	}
	p, err := openPinned(fsys, path)
	if err != nil || o.Keys == nil {
		return p.Source, err
	}
	opener, err := seal.Unlock(p.KeyRing, o.Keys)
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	p.reader = decryptingReader{p.reader, opener}
	return p.Source, nil
}

type decryptingReader struct {
	stored reader
	opener seal.Opener
}

func (r decryptingReader) Walk(within Range, visit func(Entry) error) error {
	return r.stored.Walk(within, func(entry Entry) error {
		if err := r.opener.OpenEntry(entry.Log); err != nil {
			return err
		}
		return visit(entry)
	})
}

func (r decryptingReader) EachKey(visit func(key string, value []byte) error) error {
	return r.stored.EachKey(func(key string, stored []byte) error {
		value, err := r.opener.OpenValue(key, stored)
		if err != nil {
			return err
		}
		return visit(key, value)
	})
}

type storeWriter struct {
	*private.Store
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
