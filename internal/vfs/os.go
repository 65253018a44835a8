package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
)

// OS is the real file system.
type OS struct{}

// Open implements FS.
func (OS) Open(name string, mode Mode) (File, error) {
	flag := os.O_RDONLY
	switch mode & Create {
	case Write:
		flag = os.O_RDWR
	case Create:
		flag = os.O_RDWR | os.O_CREATE | os.O_EXCL
	}
	f, err := os.OpenFile(name, flag, 0o600)
	if err != nil {
		return nil, classify(err)
	}
	return &osFile{file: f, mapWrites: mode&Mapped != 0, eager: mode&Eager != 0}, nil
}

// Map implements FS.
func (OS) Map(name string) (Mapping, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return mapWhole(f, false)
}

// Stat implements FS.
func (OS) Stat(name string) (Info, error) {
	info, err := os.Stat(name)
	if err != nil {
		return Info{}, err
	}
	return describe(info), nil
}

// List implements FS.
func (OS) List(dir string) ([]Info, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	infos := make([]Info, 0, len(entries))
	for _, entry := range entries {
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue // removed since the directory was read
		}
		if err != nil {
			return nil, err
		}
		infos = append(infos, describe(info))
	}
	return infos, nil
}

// Mkdir implements FS.
func (OS) Mkdir(name string) error { return classify(os.Mkdir(name, 0o700)) }

// Remove implements FS.
func (OS) Remove(name string) error { return classify(os.Remove(name)) }

// Rename implements FS.
func (OS) Rename(from, to string) error { return classify(rename(from, to)) }

// Exchange implements FS.
func (OS) Exchange(a, b string) error { return pathError("exchange", a, exchange(a, b)) }

// SyncDir implements FS.
func (OS) SyncDir(dir string, _ Flush) error { return classify(syncDir(dir)) }

// Lock implements FS.
func (OS) Lock(dir string, shared bool) (io.Closer, error) { return lockDir(dir, shared) }

// Free implements FS.
func (OS) Free(dir string) (int64, error) {
	n, err := free(dir)
	return n, pathError("statfs", dir, err)
}

func describe(info fs.FileInfo) Info {
	return Info{Name: info.Name(), Size: info.Size(), Dir: info.IsDir(), Special: !info.IsDir() && !info.Mode().IsRegular()}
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
	return classify(&fs.PathError{Op: op, Path: name, Err: err})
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
