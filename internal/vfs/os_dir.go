package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
)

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

// watch notices when an open file loses its name.
type watch struct {
	dir  *handle
	name identity // what the name led to when the file was opened
}

// watch returns nil for a file that is not in the directory.
func (h *handle) watch(name string) *watch {
	if _, inside := h.relative(name); !inside || !removesOpenFiles {
		return nil
	}
	id, _ := h.identify(name) // without it, check takes the slow way
	return &watch{dir: h, name: id}
}

// check costs one system call while all is well. It asks for the name and not
// for the count of links, which a backup by hard links keeps above zero, and
// which NFS keeps at one by renaming the file.
func (w *watch) check(file *os.File) error {
	if w == nil {
		return nil
	}
	if id, err := w.dir.identify(file.Name()); err == nil && id == w.name {
		return nil
	}
	// A file system may have renumbered the file, or refused the question.
	if err := w.dir.stillNames(file); errors.Is(err, ErrGone) {
		return err
	}
	return nil
}
