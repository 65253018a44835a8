package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

const privateFile, privateDir = 0o600, 0o700

// OS is the real file system. The zero value goes by path, and what it creates
// belongs to the process. OpenDir and Like give the others.
//
// A platform adds these to it:
//
//	handle_*.go     the calls that take a name
//	readlink_*.go   one of those, which not every Unix has
//	lock_*.go       the lock
//	owner_unix.go   owners
//	os_*.go         the calls on an open file, and what their errors mean
//
// The build tag "portable" makes any Unix do without flock and readlinkat, so that
// the code for the systems that lack them can be tested.
type OS struct {
	dir   *handle
	owner *owner
}

// Open implements FS.
func (o OS) Open(name string, mode Mode) (File, error) {
	f := &osFile{mapWrites: mode&Mapped != 0, eager: mode&Eager != 0}
	var err error
	switch mode & Create {
	case Create:
		f.file, err = o.create(name)
	case Write:
		f.file, err = o.dir.open(name, os.O_RDWR)
	default:
		f.file, err = o.dir.open(name, os.O_RDONLY)
	}
	if err != nil {
		return nil, pathError("open", name, err)
	}
	if _, inside := o.dir.relative(name); inside && mode&Write != 0 && removesOpenFiles {
		f.dir = o.dir
		f.named, _ = o.dir.identify(name) // without it, checkName takes the slow way
	}
	return f, nil
}

// CreateFile creates a file on the real file system for a library that needs an
// *os.File. It goes through the directory and gives it the owner that fsys has.
func CreateFile(fsys FS, name string) (*os.File, error) {
	o, _ := asOS(fsys)
	file, err := o.create(name)
	return file, pathError("open", name, err)
}

func (o OS) create(name string) (*os.File, error) {
	o.owner = o.dir.ownerFor(name, o.owner)
	file, err := o.dir.open(name, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil || o.owner == nil {
		return file, err
	}
	if err := o.owner.give(file); err != nil {
		_, _ = file.Close(), o.dir.remove(name) // err is the one to report
		return nil, err
	}
	return file, nil
}

// coherentMappings is false on OpenBSD, which caches a mapped file apart from what is
// read and written, so that neither is sure to show a change made through the other.
const coherentMappings = runtime.GOOS != "openbsd"

// Map implements FS.
func (o OS) Map(name string) (Mapping, error) {
	if !coherentMappings {
		return nil, pathError("mmap", name, errors.ErrUnsupported)
	}
	f, err := o.dir.open(name, os.O_RDONLY)
	if err != nil {
		return nil, pathError("open", name, err)
	}
	defer closeFile(f) //nolint:errcheck // nothing was written
	return MapFile(f)
}

// mapOpen is fsys.Map for a file that may be open already, and then needs no descriptor.
// file may be nil.
func mapOpen(fsys FS, name string, file File) (Mapping, error) {
	if f, ok := file.(*osFile); ok && coherentMappings {
		return MapFile(f.file)
	}
	return fsys.Map(name)
}

// MapFile maps the whole of an open file for reading. Not every platform shows
// later writes there.
func MapFile(f *os.File) (Mapping, error) { return mapWhole(f, false) }

// Stat implements FS.
func (o OS) Stat(name string) (Info, error) {
	info, err := o.dir.stat(name, true)
	return info, pathError("stat", name, err)
}

// List implements FS.
func (o OS) List(dir string) ([]Info, error) {
	d, err := o.dir.open(dir, openDirectory)
	if err != nil {
		return nil, pathError("open", dir, err)
	}
	defer d.Close()
	names, err := d.Readdirnames(-1)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	infos := make([]Info, 0, len(names))
	for _, base := range names {
		name := filepath.Join(dir, base)
		info, err := o.dir.stat(name, true)
		if err != nil { // it may be a link that leads nowhere
			info, err = o.dir.stat(name, false)
			info.Size = 0
		}
		if isGone(err) || err != nil && strings.HasSuffix(base, RemovedSuffix) {
			continue // removed since the directory was read, or as good as removed
		}
		if err != nil {
			return nil, pathError("stat", name, err)
		}
		infos = append(infos, info)
	}
	return infos, nil
}

// Mkdir implements FS.
func (o OS) Mkdir(name string) error {
	o.owner = o.dir.ownerFor(name, o.owner)
	err := o.dir.mkdir(name)
	if err != nil || o.owner == nil {
		return pathError("mkdir", name, err)
	}
	dir, err := o.dir.open(name, openNewDirectory)
	if err == nil {
		err = o.owner.give(dir)
		_ = dir.Close() // nothing was written
	}
	if err != nil {
		_ = o.dir.remove(name) // err is the one to report
	}
	return pathError("mkdir", name, err)
}

// Remove implements FS.
func (o OS) Remove(name string) error { return pathError("remove", name, o.dir.remove(name)) }

// Rename implements FS.
func (o OS) Rename(from, to string) error {
	if err := o.dir.rename(from, to); err != nil {
		return classify(&os.LinkError{Op: "rename", Old: from, New: to, Err: err})
	}
	return nil
}

// Exchange implements FS.
func (o OS) Exchange(a, b string) error { return pathError("exchange", a, o.dir.exchange(a, b)) }

// SyncDir implements FS.
func (o OS) SyncDir(dir string, _ Flush) error {
	err := o.dir.syncDir(dir)
	if !errors.Is(err, errors.ErrUnsupported) {
		return pathError("flush", dir, err)
	}
	if _, inside := o.dir.relative(dir); inside {
		o.dir.cannotFlush.Store(true)
	}
	return nil
}

// Free implements FS.
func (o OS) Free(dir string) (int64, error) {
	n, err := o.dir.free(dir)
	return n, pathError("statfs", dir, err)
}

// volume is what a file system says of its size, in units of so many bytes.
type volume struct {
	unit      int64
	total     uint64
	available int64 // negative where the BSDs are using root's share
}

// free takes a volume of no size for one that keeps no count, such as ramfs.
func (v volume) free() (int64, error) {
	if v.total == 0 || v.unit <= 0 {
		return 0, errors.ErrUnsupported
	}
	// Object stores claim exabytes, and callers add to the result.
	const most = math.MaxInt64 / 2
	return min(max(0, v.available), most/v.unit) * v.unit, nil
}

// classify makes the platform's ways of saying "full" match ErrNoSpace.
func classify(err error) error {
	if err != nil && isFull(err) {
		return fmt.Errorf("%w: %w", ErrNoSpace, err)
	}
	return err
}

func pathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return classify(&fs.PathError{Op: op, Path: name, Err: cause(err)})
}

// cause strips the name that package os puts on an error.
func cause(err error) error {
	if named, ok := errors.AsType[*fs.PathError](err); ok {
		return named.Err
	}
	return err
}

// osMapping is empty for an empty file, which no platform maps.
type osMapping []byte

func mapWhole(f *os.File, writable bool) (osMapping, error) {
	info, err := f.Stat()
	if err != nil || info.Size() == 0 {
		return nil, err
	}
	if info.Size() > math.MaxInt {
		return nil, pathError("mmap", f.Name(), errors.New("file is larger than the address space"))
	}
	data, err := mmap(f, int(info.Size()), writable)
	return data, pathError("mmap", f.Name(), err)
}

func (m osMapping) Bytes() []byte { return m }

func (m osMapping) Close() error {
	if len(m) == 0 {
		return nil
	}
	return munmap(m)
}

// Like returns fsys with one difference: what it creates gets the owner, the
// group and the permissions that a model has now, as far as the process may give
// them. Otherwise a command that root runs on a service's store would shut the
// service out.
//
// If several are given, the last that exists is the model. But root, who needs no rights, gives
// way to an earlier one's owner. If none exists, or fsys already came from Like, nothing changes.
func Like(fsys FS, models ...string) FS {
	if o, ok := asOS(fsys); ok {
		return o.like(models...)
	}
	return fsys
}

func (o OS) like(models ...string) OS {
	if o.owner == nil {
		o.owner = o.dir.ownerOf(models)
	}
	return o
}
