package vfs

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// Windows neither renames nor removes an open file or directory, or a directory
// above one. So a handle keeps its path valid, and every call can go by name.
//
// The exception is a file whose openers all allow it. Readers do, so that one in
// another process does not stand in the writer's way.

const (
	openDirectory    = -1 // no combination of os.OpenFile's flags
	removesOpenFiles = false
)

func (*handle) open(name string, flag int) (*os.File, error) {
	switch flag {
	case openDirectory:
		return os.Open(name)
	case os.O_RDONLY:
		return openHandle(name, windows.GENERIC_READ, shareAll, windows.OPEN_EXISTING, windows.FILE_ATTRIBUTE_NORMAL)
	}
	return os.OpenFile(name, flag, privateFile)
}

func (*handle) stat(name string, follow bool) (Info, error) {
	stat := os.Lstat
	if follow {
		stat = os.Stat
	}
	info, err := stat(name)
	if err != nil {
		return Info{}, err
	}
	return Info{
		Name: info.Name(), Size: info.Size(),
		Dir: info.IsDir(), Special: !info.IsDir() && !info.Mode().IsRegular(),
	}, nil
}

func (*handle) identify(name string) (identity, error) {
	file, err := openHandle(name, 0, shareAll, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS)
	if err != nil {
		return identity{}, err
	}
	defer file.Close()
	return identify(file)
}

func identify(file *os.File) (identity, error) {
	var info windows.ByHandleFileInformation
	err := windows.GetFileInformationByHandle(windows.Handle(file.Fd()), &info)
	return identity{uint64(info.VolumeSerialNumber), uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow)}, err
}

func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) }

func (*handle) readlink(name string) (string, error) { return os.Readlink(name) }

func (*handle) mkdir(name string) error { return os.Mkdir(name, privateDir) }

// remove frees the name at once, as Unix does, even if readers have the file open or
// mapped. Windows would refuse, or keep the name until the last of them has gone. So
// the file first gets a name that nobody needs.
func (h *handle) remove(name string) error {
	if info, err := h.stat(name, false); err != nil || info.Dir || info.Special {
		return asRefusal(os.Remove(name))
	}
	aside := filepath.Join(filepath.Dir(name), rand.Text()+RemovedSuffix)
	err := Patiently(func() error { return move(name, aside, 0) })
	if isFull(err) {
		return asRefusal(os.Remove(name))
	}
	if err != nil {
		return err
	}
	// Unlike DeleteFile, this works on a mapped file. It does not on a read-only one.
	doomed, err := openHandle(aside, windows.DELETE, shareAll, windows.OPEN_EXISTING, windows.FILE_FLAG_DELETE_ON_CLOSE)
	if err == nil {
		return doomed.Close()
	}
	err = os.Remove(aside)
	if err != nil {
		_ = move(aside, name, 0) // so that the caller can try again
	}
	return asRefusal(err)
}

// asRefusal gives one meaning to the two ways in which Windows says that a file is in use.
func asRefusal(err error) error {
	if errors.Is(err, windows.ERROR_SHARING_VIOLATION) {
		return fmt.Errorf("%w: %w", fs.ErrPermission, cause(err))
	}
	return err
}

func (h *handle) rename(from, to string) error {
	if info, err := h.stat(from, false); err == nil && info.Dir { // as on Unix, a directory replaces no file
		return move(from, to, windows.MOVEFILE_WRITE_THROUGH)
	}
	return move(from, to, windows.MOVEFILE_REPLACE_EXISTING|windows.MOVEFILE_WRITE_THROUGH)
}

func move(from, to string, flags uint32) error {
	source, err := windows.UTF16PtrFromString(from)
	if err != nil {
		return err
	}
	target, err := windows.UTF16PtrFromString(to)
	if err != nil {
		return err
	}
	return asRefusal(windows.MoveFileEx(source, target, flags))
}

func (*handle) exchange(string, string) error { return errors.ErrUnsupported }

// syncDir needs a handle with write access, which os.Open does not give.
func (*handle) syncDir(name string) error {
	dir, err := openHandle(name, windows.GENERIC_WRITE, shareAll, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Sync(); !lacks(err) {
		return err
	}
	return errors.ErrUnsupported
}

func (*handle) free(name string) (int64, error) {
	dir, err := windows.UTF16PtrFromString(name)
	if err != nil {
		return 0, err
	}
	var available, total uint64
	if err := windows.GetDiskFreeSpaceEx(dir, &available, &total, nil); err != nil {
		return 0, err
	}
	return volume{unit: 1, total: total, available: int64(available)}.free()
}

const shareAll = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE

func openHandle(path string, access, share, create, flags uint32) (*os.File, error) {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	handle, err := windows.CreateFile(name, access, share, nil, create, flags, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(handle), path), nil
}
