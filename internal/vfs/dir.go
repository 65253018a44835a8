package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
)

// ErrGone reports that a file or a directory that is in use no longer stands
// under its name.
var ErrGone = errors.New("it was removed or replaced while in use")

// Dir is a file system that holds one directory open. The names under the
// directory's path lead into that directory, even after it has been renamed and
// another has taken the path. Other names mean what they always do.
//
// A file that a Dir opened for writing must keep its name while it is open. If
// it loses it, Sync gives ErrGone, since nobody would find the flushed bytes.
type Dir interface {
	FS
	// InPlace gives ErrGone if the path no longer leads to the directory.
	InPlace() error
	// FlushesNames is false once SyncDir has found that the file system has no
	// way to flush a directory.
	FlushesNames() bool
	// Close lets go of the directory. Open files, mappings and locks stay valid.
	io.Closer
}

// DirOpener is a file system that can hold a directory open.
type DirOpener interface {
	// OpenDir is the function of that name. If self is a wrapper that embeds the
	// receiver, it gives errors.ErrUnsupported, because its Dir would bypass that
	// wrapper.
	OpenDir(self FS, path string) (Dir, error)
}

// OpenDir opens the directory at path, following symbolic links. A file system
// that cannot hold it open, such as a test's wrapper, goes on using its name.
func OpenDir(fsys FS, path string) (Dir, error) {
	if opener, ok := fsys.(DirOpener); ok {
		if dir, err := opener.OpenDir(fsys, path); !errors.Is(err, errors.ErrUnsupported) {
			return dir, err
		}
	}
	return namedDir{fsys}, nil
}

type namedDir struct{ FS }

func (namedDir) InPlace() error     { return nil }
func (namedDir) FlushesNames() bool { return true }
func (namedDir) Close() error       { return nil }

// osDir is a Dir on the real file system. Its OS has a handle.
type osDir struct{ OS }

// handle is an open directory. The platform's files give it a method for each
// system call that takes a name. A nil handle holds no name, so its methods go
// by the path.
//
// os.Root would not do, because it refuses a link that leads out of the directory.
type handle struct {
	file        *os.File
	path        string
	outer       *handle // what path was looked up through
	cannotFlush atomic.Bool
}

// relative returns name as seen from the directory, if it lies under its path.
func (h *handle) relative(name string) (rel string, inside bool) {
	if h == nil {
		return "", false
	}
	dir, base := filepath.Split(name)
	if len(dir) == len(h.path)+1 && strings.HasPrefix(dir, h.path) && filepath.IsLocal(base) {
		return base, true // the usual case, which every append has, without cleaning two paths
	}
	rel, err := filepath.Rel(h.path, name)
	return rel, err == nil && filepath.IsLocal(rel)
}

// asOS returns fsys if it is the real file system, and not a wrapper around it.
func asOS(fsys FS) (OS, bool) {
	if dir, ok := fsys.(osDir); ok {
		return dir.OS, true
	}
	o, ok := fsys.(OS)
	return o, ok
}

// OpenDir implements DirOpener.
func (OS) OpenDir(self FS, path string) (Dir, error) {
	o, ok := asOS(self)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	file, err := o.dir.open(path, openDirectory)
	if err != nil {
		return nil, pathError("open", path, err)
	}
	return o.holding(file), nil
}

// holding returns o with the open directory as its handle.
func (o OS) holding(dir *os.File) osDir {
	o.dir = &handle{file: dir, path: dir.Name(), outer: o.dir}
	return osDir{o}
}

func (d osDir) InPlace() error     { return d.dir.outer.stillNames(d.dir.file) }
func (d osDir) FlushesNames() bool { return !d.dir.cannotFlush.Load() }
func (d osDir) Close() error       { return d.dir.file.Close() }

// identity tells one file from all others that exist at the same time.
type identity struct{ device, number uint64 }

// InPlace gives ErrGone unless the path that file was opened by still leads to it.
func InPlace(file *os.File) error { return OS{}.dir.stillNames(file) }

// stillNames gives ErrGone unless the name that file was opened by leads to it.
func (h *handle) stillNames(file *os.File) error {
	held, err := identify(file)
	if err != nil {
		return pathError("stat", file.Name(), err)
	}
	named, err := h.identify(file.Name())
	if isGone(err) || err == nil && named != held {
		return &fs.PathError{Op: "use", Path: file.Name(), Err: ErrGone}
	}
	return pathError("stat", file.Name(), err)
}
