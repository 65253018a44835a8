package offline

import (
	"cmp"
	"errors"
	"io"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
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
