// Package meta keeps what must outlast any damage to one block and work on a
// full disk: the store's identity, the end of the log, the stable keys and the
// holds.
//
// The meta file has a fixed size and takes the log's end and raft's own keys.
// The keys file takes the rest and is replaced when it must grow. Reads come
// from memory and never wait for a flush.
package meta

import (
	"errors"
	"path/filepath"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/pair"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Files are a store's meta file and keys file.
type Files struct {
	id   uint64
	meta small[format.Meta]
	keys small[format.Keys]
}

func newFiles(fs vfs.FS, dir string) *Files {
	f := &Files{}
	f.meta.spec = pair.Spec{FS: fs, Path: filepath.Join(dir, format.MetaName), Magic: format.MetaMagic}
	f.keys.spec = pair.Spec{FS: fs, Path: filepath.Join(dir, format.KeysName), Magic: format.KeysMagic}
	f.meta.decode, f.keys.decode = format.DecodeMeta, format.DecodeKeys
	f.meta.value.Store(&format.Meta{})
	f.keys.value.Store(&format.Keys{})
	return f
}

// Create starts a store with the given ID in dir. The meta file comes first, so
// any other file without it is damage and never a new store.
func Create(fs vfs.FS, dir string, id uint64) (*Files, error) {
	f := newFiles(fs, dir)
	f.id = id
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
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Read returns the files' contents now, for reading only.
func Read(fs vfs.FS, dir string) (*Files, error) {
	f, _, _, err := read(fs, dir)
	return f, err
}

// Open opens the files for writing, once what they hold is durable.
func Open(fs vfs.FS, dir string) (*Files, error) {
	f, metaImage, keysImage, err := read(fs, dir)
	if err != nil {
		return nil, err
	}
	if f.meta.file, err = pair.Resume(f.meta.spec, metaImage); err != nil {
		return nil, err
	}
	if !f.meta.value.Load().Ready {
		return f.finishCreating()
	}
	if f.keys.file, err = pair.Resume(f.keys.spec, keysImage); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func read(fs vfs.FS, dir string) (f *Files, metaImage, keysImage pair.Image, err error) {
	f = newFiles(fs, dir)
	if metaImage, err = f.meta.read(); err != nil {
		return nil, metaImage, keysImage, err
	}
	f.id = metaImage.Store
	if !f.meta.value.Load().Ready {
		return f, metaImage, keysImage, nil
	}
	if keysImage, err = f.keys.read(); err == nil && keysImage.Store != f.id {
		err = f.blameStranger(keysImage.Store)
	}
	if err != nil {
		return nil, metaImage, keysImage, err
	}
	return f, metaImage, keysImage, nil
}

// blameStranger asks the configuration DB which of the two files comes from
// another store.
func (f *Files) blameStranger(keysID uint64) error {
	stranger, native := f.keys.spec, f.meta.spec
	witness := pair.Spec{FS: native.FS, Path: filepath.Join(filepath.Dir(native.Path), format.HistoryName), Magic: format.HistoryMagic}
	if image, err := pair.Read(witness); err == nil && image.Store == keysID {
		stranger, native = native, stranger
	}
	return errs.Corrupt(stranger.Path, 0, "it belongs to another store than "+native.Path)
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

// Size is the size of both files.
func (f *Files) Size() int64 { return f.meta.size() + f.keys.size() }

// Close waits for the updates in flight. Later ones give errs.ErrClosed.
func (f *Files) Close() error { return errors.Join(f.meta.close(), f.keys.close()) }
