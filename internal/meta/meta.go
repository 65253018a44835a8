// Package meta keeps what must outlast any damage to one block and work on a
// full disk: the store's identity, the end of the log, the stable keys and the
// holds.
//
// A stable key is in the first of these three files that has it:
//
//   - The meta file has a fixed size, and takes the log's end and raft's own keys.
//   - The keys file takes the holds and the keys that were set most recently. In a
//     store with a few small keys, that is all of them.
//   - The values file takes the recent keys whenever they grow too many. It is made
//     the first time that happens, under format.FlagValues.
//
// The first two are each a [Pair] and are kept in memory. The keys file says
// how much of which values file counts, so each change of a key takes effect with one
// update of a small file. A read never waits for a flush, and neither a vote nor a
// hold waits for the values file.
//
// Invariants:
//
//  1. Once an update of a Pair has returned, neither a torn write nor one bad block can
//     roll it back: see pair.go.
//  2. Within the length that the keys file gives the values file, a record that does not
//     check out is damage. Beyond it nothing is read, so a torn write needs no recovery.
//  3. Bytes within that length never change. To reclaim space, the live records are written
//     to a file of the next generation.
//  4. Only the writer keeps the values file open between calls, so a reader in another
//     process never keeps a replaced one from being freed.
//
// Lock order: setting, then showing or a small file's lock.
package meta

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Files are a store's meta file, keys file and values file.
type Files struct {
	fs       vfs.FS
	dir      string
	id       uint64
	writable bool
	meta     small[format.Meta]
	keys     small[format.Keys]

	valuesSize atomic.Int64

	// setting is held while a key outside the meta file is set.
	setting sync.Mutex

	// showing guards table, which changes in one step once a change is durable.
	// A writer changes it only under setting too, and so may read it under either.
	showing  sync.RWMutex
	table    *table
	mappings *vfs.MapCache
}

// Create starts a store with the given ID in dir. The meta file comes first, so
// any other file without it is damage and never a new store.
func Create(fs vfs.FS, dir string, id uint64) (*Files, error) {
	file, err := CreatePair(SpecOf(fs, dir, format.MetaName), id, format.BlockSize, format.Meta{}.Append(nil))
	if err != nil {
		return nil, err
	}
	f, err := Read(fs, dir)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	f.meta.file, f.writable = file, true // not resumed, since both of its sides are known to be durable
	if err := errors.Join(f.table.load(), f.finishCreating()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// writeSmall makes a small file of the least size, or replaces it.
func writeSmall(spec PairSpec, store uint64, payload []byte) error {
	file, err := CreatePair(spec, store, format.BlockSize, payload)
	if err != nil {
		return err
	}
	return file.Close()
}

// MarkUnready takes back the last step of Create, so that the other files may be missing.
func MarkUnready(fs vfs.FS, dir string) error {
	spec := SpecOf(fs, dir, format.MetaName)
	image, err := ReadPair(spec)
	if err != nil {
		return err
	}
	return UpdatePair(spec, image, format.Meta{}.Append(nil))
}

// Read returns the files' contents now, for reading only. It reads only the two
// small files, and the result needs no Close.
func Read(fs vfs.FS, dir string) (*Files, error) {
	f := &Files{fs: fs, dir: dir}
	if err := f.meta.read(SpecOf(fs, dir, format.MetaName), format.DecodeMeta); err != nil {
		return nil, err
	}
	f.id = f.meta.file.now.Store
	if err := f.readKeys(); err != nil {
		return nil, err
	}
	keys := f.keys.value.Load()
	f.table = &table{ValuesFile: ValuesFile{FS: fs, Dir: dir, Store: f.id, ValuesRef: keys.Values}, recent: keys.Keys}
	f.valuesSize.Store(keys.Values.Length)
	return f, nil
}

func (f *Files) readKeys() error {
	spec := SpecOf(f.fs, f.dir, format.KeysName)
	if !f.meta.value.Load().Ready {
		f.keys.file = readOnlyPair(spec, Image{})
		f.keys.value.Store(&format.Keys{})
		return nil
	}
	err := f.keys.read(spec, format.DecodeKeys)
	if err != nil || f.keys.file.now.Store == f.id {
		return err
	}
	// The configuration DB may tell which of the two files comes from another store.
	foreign, native := spec.Path, f.meta.file.spec.Path
	witness, err := ReadPair(SpecOf(f.fs, f.dir, format.HistoryName))
	if err == nil && witness.Store == f.keys.file.now.Store {
		foreign, native = native, foreign
	}
	return errs.Corrupt(foreign, 0, "it belongs to another store than "+native)
}

// Open opens the files for writing, once what they hold is durable.
func Open(fs vfs.FS, dir string) (*Files, error) {
	return OpenIf(fs, dir, func([]byte) error { return nil })
}

// OpenIf is Open, unless accept refuses the store's KeyRing. It has then written nothing.
func OpenIf(fs vfs.FS, dir string, accept func(ring []byte) error) (*Files, error) {
	f, err := Read(fs, dir)
	if err != nil {
		return nil, err
	}
	if err := accept(f.KeyRing()); err != nil {
		return nil, err
	}
	f.writable = true
	if err := f.resume(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *Files) resume() error {
	if err := f.table.open(vfs.Write); err != nil {
		return err
	}
	f.valuesSize.Store(f.table.size)
	if err := errors.Join(f.table.load(), f.meta.resume()); err != nil {
		return err
	}
	if !f.meta.value.Load().Ready {
		return f.finishCreating()
	}
	if err := f.keys.resume(); err != nil {
		return err
	}
	// A key can be read, and relied on, without an update. After a clean close the meta file
	// can wait, since the first write to the log updates it, and raft sets its term as it starts.
	hasValues := f.Flags().Has(format.FlagValues)
	err := f.keys.file.Level()
	if err == nil && (hasValues || !f.End().Clean) {
		err = f.meta.file.Level()
	}
	if err != nil || !hasValues {
		return err
	}
	// A crash may have left a values file beside the one in use. The keys file that does
	// without it may have a name that is not yet flushed.
	if err := f.fs.SyncDir(f.dir, format.FlushOpen); err != nil {
		return err
	}
	_ = f.discardOtherLocked() // it only takes room, and the next rewrite tries again
	return nil
}

func (f *Files) finishCreating() error {
	file, err := CreatePair(f.keys.file.spec, f.id, format.BlockSize, format.Keys{}.Append(nil))
	if err != nil {
		return err
	}
	f.keys.file = file
	return f.meta.update(0, func(m *format.Meta) { m.Ready = true })
}

// ID is the store's identity, which all of its files carry.
func (f *Files) ID() uint64 { return f.id }

// End returns what is recorded about the active segment.
func (f *Files) End() format.LogEnd { return f.meta.value.Load().End }

// UpdateEnd makes change's result durable.
func (f *Files) UpdateEnd(change func(*format.LogEnd)) error {
	return f.meta.update(0, func(m *format.Meta) { change(&m.End) })
}

// Flags returns the store's feature flags.
func (f *Files) Flags() format.Flags { return format.Flags(f.meta.flags.Load()) }

// RaiseFlags durably adds to the store's feature flags. It needs no space. Once a
// required one is raised, a release that does not know it refuses the store.
func (f *Files) RaiseFlags(flags format.Flags) error {
	return f.meta.update(flags, func(*format.Meta) {})
}

// Holds returns the holds, sorted by name. The caller must not change them.
func (f *Files) Holds() []format.Hold { return f.keys.value.Load().Holds }

// SetHolds makes holds, sorted by name, the store's durable holds. It needs no
// space unless it adds one.
func (f *Files) SetHolds(holds []format.Hold) error {
	return f.keys.update(0, func(k *format.Keys) { k.Holds = holds })
}

// Size is the size of the files.
func (f *Files) Size() int64 { return f.meta.file.Size() + f.keys.file.Size() + f.valuesSize.Load() }

// Close waits for the calls in flight. Later updates give errs.ErrClosed, as does a read of the values file.
func (f *Files) Close() error {
	f.setting.Lock()
	defer f.setting.Unlock()
	err := errors.Join(f.meta.do((*Pair).Close), f.keys.do((*Pair).Close))
	f.showing.Lock()
	defer f.showing.Unlock()
	return errors.Join(err, f.table.close())
}
