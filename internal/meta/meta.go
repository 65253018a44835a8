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
//  1. An update of a Pair writes and flushes one image, then the other. So one is always
//     whole, and once the update has returned, neither a torn write nor one bad block can
//     roll it back.
//  2. Within the length that the keys file gives the values file, a record that does not
//     check out is damage. Beyond it nothing is read, so a torn write needs no recovery.
//  3. Bytes within that length never change. To reclaim space, the live records are written
//     to a file of the next generation.
//  4. No descriptor of the values file outlives a call, so a reader in another process never
//     keeps a replaced one from being freed.
//
// Lock order: setting, then showing or a small file's lock.
package meta

import (
	"errors"
	"sync"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Files are a store's meta file, keys file and values file.
type Files struct {
	id   uint64
	dir  string
	meta small[format.Meta]
	keys small[format.Keys]

	// setting is held while a key outside the meta file is set.
	setting sync.Mutex

	// showing guards the rest, which changes in one step once a change is durable.
	// A writer changes it only under setting too, and so may read it under either.
	showing sync.RWMutex
	recent  map[string][]byte // the keys in the keys file; immutable
	table   *valueTable       // the others; nil until a reader needs them
	named   ValuesFile        // what table is loaded from
}

func newFiles(fs vfs.FS, dir string) *Files {
	f := &Files{dir: dir}
	f.meta.spec = SpecOf(fs, dir, format.MetaName)
	f.keys.spec = SpecOf(fs, dir, format.KeysName)
	f.meta.decode, f.keys.decode = format.DecodeMeta, format.DecodeKeys
	f.meta.value.Store(&format.Meta{})
	f.keys.value.Store(&format.Keys{})
	return f
}

func (f *Files) identify(id uint64) {
	f.id, f.named = id, ValuesFile{FS: f.meta.spec.FS, Dir: f.dir, Store: id}
}

// Create starts a store with the given ID in dir. The meta file comes first, so
// any other file without it is damage and never a new store.
func Create(fs vfs.FS, dir string, id uint64) (*Files, error) {
	f := newFiles(fs, dir)
	f.identify(id)
	if err := f.meta.create(id); err != nil {
		return nil, err
	}
	return f.finishCreating()
}

func (f *Files) finishCreating() (*Files, error) {
	err := f.keys.create(f.id)
	if err == nil {
		err = f.meta.update(func(m *format.Meta) bool { m.Ready = true; return true })
	}
	if err == nil {
		err = f.loadLocked()
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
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
	f, _, _, err := read(fs, dir)
	return f, err
}

// Open opens the files for writing, once what they hold is durable.
func Open(fs vfs.FS, dir string) (*Files, error) {
	return OpenIf(fs, dir, func([]byte) error { return nil })
}

// OpenIf is Open, unless accept refuses the store's KeyRing. It has then written nothing.
func OpenIf(fs vfs.FS, dir string, accept func(ring []byte) error) (*Files, error) {
	f, metaImage, keysImage, err := read(fs, dir)
	if err == nil {
		err = accept(f.KeyRing())
	}
	if err != nil {
		return nil, err
	}
	f.meta.file, err = ResumePair(f.meta.spec, metaImage)
	if err != nil {
		return nil, err
	}
	if !f.meta.value.Load().Ready {
		return f.finishCreating()
	}
	f.keys.file, err = ResumePair(f.keys.spec, keysImage)
	if err == nil {
		err = f.loadLocked()
	}
	// A key can be read, and relied on, without an update. After a clean close the meta file
	// can wait, since the first write to the log updates it, and raft sets its term as it starts.
	if err == nil {
		err = f.keys.level()
	}
	if err == nil && (!f.End().Clean || f.Flags().Has(format.FlagValues)) {
		err = f.meta.level()
	}
	if err == nil {
		err = f.removeLeftover()
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// removeLeftover removes a values file that a crash left beside the one in use.
func (f *Files) removeLeftover() error {
	if !f.Flags().Has(format.FlagValues) {
		return nil
	}
	// The keys file that does without it may have a name that is not yet flushed.
	if err := f.table.FS.SyncDir(f.dir, format.FlushOpen); err != nil {
		return err
	}
	_ = f.discardOtherLocked() // it only takes room, and the next rewrite tries again
	return nil
}

func read(fs vfs.FS, dir string) (f *Files, metaImage, keysImage Image, err error) {
	f = newFiles(fs, dir)
	metaImage, err = f.meta.read()
	if err != nil {
		return nil, metaImage, keysImage, err
	}
	f.identify(metaImage.Store)
	if !f.meta.value.Load().Ready {
		return f, metaImage, keysImage, nil
	}
	keysImage, err = f.keys.read()
	if err == nil && keysImage.Store != f.id {
		err = f.blameForeign(keysImage.Store)
	}
	if err != nil {
		return nil, metaImage, keysImage, err
	}
	keys := f.keys.value.Load()
	f.recent, f.named.ValuesRef = keys.Keys, keys.Values
	return f, metaImage, keysImage, nil
}

// blameForeign asks the configuration DB which of the two files comes from
// another store.
func (f *Files) blameForeign(keysID uint64) error {
	foreign, native := f.keys.spec, f.meta.spec
	witness := SpecOf(native.FS, f.dir, format.HistoryName)
	if image, err := ReadPair(witness); err == nil && image.Store == keysID {
		foreign, native = native, foreign
	}
	return errs.Corrupt(foreign.Path, 0, "it belongs to another store than "+native.Path)
}

// ID is the store's identity, which all of its files carry.
func (f *Files) ID() uint64 { return f.id }

// End returns what is recorded about the active segment.
func (f *Files) End() format.LogEnd { return f.meta.value.Load().End }

// UpdateEnd makes change's result durable, unless it changes nothing.
func (f *Files) UpdateEnd(change func(*format.LogEnd)) error {
	return f.meta.update(func(m *format.Meta) bool {
		before := m.End
		change(&m.End)
		return m.End != before
	})
}

// Flags returns the store's feature flags.
func (f *Files) Flags() format.Flags { return format.Flags(f.meta.flags.Load()) }

// RaiseFlags durably adds to the store's feature flags. It needs no space. Once a
// required one is raised, a release that does not know it refuses the store.
func (f *Files) RaiseFlags(flags format.Flags) error { return f.meta.raise(flags) }

// Holds returns the holds, sorted by name. The caller must not change them.
func (f *Files) Holds() []format.Hold { return f.keys.value.Load().Holds }

// SetHolds makes holds, sorted by name, the store's durable holds. It needs no
// space unless it adds one.
func (f *Files) SetHolds(holds []format.Hold) error {
	return f.keys.update(func(k *format.Keys) bool { k.Holds = holds; return true })
}

// Size is the size of the files.
func (f *Files) Size() int64 {
	return f.meta.size() + f.keys.size() + f.keys.value.Load().Values.Length
}

// Close waits for the updates in flight. Later ones give errs.ErrClosed.
func (f *Files) Close() error {
	f.setting.Lock()
	defer f.setting.Unlock()
	return errors.Join(f.meta.close(), f.keys.close())
}
