package vfs

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/windows"
)

func isFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL)
}

func address(view []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(view))) }

func mmap(f *os.File, size int, writable bool) ([]byte, error) {
	protect, access := uint32(windows.PAGE_READONLY), uint32(windows.FILE_MAP_READ)
	if writable {
		protect, access = windows.PAGE_READWRITE, windows.FILE_MAP_WRITE
	}
	section, err := windows.CreateFileMapping(windows.Handle(f.Fd()), nil, protect, 0, 0, nil)
	if err != nil {
		return nil, err
	}
	defer windows.CloseHandle(section) //nolint:errcheck // the view keeps the section alive
	addr, err := windows.MapViewOfFile(section, access, 0, 0, uintptr(size))
	if err != nil {
		return nil, err
	}
	// The view is outside Go's heap, so its address is a valid pointer.
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&addr)), size), nil
}

func munmap(view []byte) error { return windows.UnmapViewOfFile(address(view)) }

func mlock(view []byte) error { return windows.VirtualLock(address(view), uintptr(len(view))) }

// prefetch touches every page.
func prefetch(view []byte) error {
	return Guard(func() {
		var page [1]byte
		for off := 0; off < len(view); off += os.Getpagesize() {
			copy(page[:], view[off:])
		}
	})
}

func flush(f *os.File, written []byte) error {
	if len(written) > 0 {
		if err := windows.FlushViewOfFile(address(written), 0); err != nil {
			return err
		}
	}
	return f.Sync()
}

// allocate sets the end of the file, which on NTFS reserves its clusters.
func allocate(f *os.File, old, size int64) error {
	if size <= old {
		return nil
	}
	return f.Truncate(size)
}

func rename(from, to string) error {
	source, err := windows.UTF16PtrFromString(from)
	if err != nil {
		return pathError("rename", from, err)
	}
	target, err := windows.UTF16PtrFromString(to)
	if err != nil {
		return pathError("rename", to, err)
	}
	err = windows.MoveFileEx(source, target, windows.MOVEFILE_REPLACE_EXISTING|windows.MOVEFILE_WRITE_THROUGH)
	return pathError("rename", from, err)
}

func exchange(string, string) error { return errors.ErrUnsupported }

// syncDir needs a handle with write access, which os.Open does not give.
func syncDir(dir string) error {
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	d, err := openHandle(dir, windows.GENERIC_WRITE, share, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS)
	if err != nil {
		return pathError("open", dir, err)
	}
	return errors.Join(d.Sync(), d.Close())
}

func free(dir string) (int64, error) {
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return 0, err
	}
	var available uint64
	err = windows.GetDiskFreeSpaceEx(name, &available, nil, nil)
	return int64(available), err
}

// lockDir holds a file in dir open with a share mode that keeps others out:
// Windows cannot lock a directory.
func lockDir(dir string, shared bool) (io.Closer, error) {
	var share uint32
	if shared {
		share = windows.FILE_SHARE_READ
	}
	f, err := openHandle(filepath.Join(dir, ".lock"), windows.GENERIC_READ, share, windows.OPEN_ALWAYS, windows.FILE_ATTRIBUTE_NORMAL)
	if errors.Is(err, windows.ERROR_SHARING_VIOLATION) {
		err = ErrLocked
	}
	if err != nil {
		return nil, pathError("lock", dir, err)
	}
	return f, nil
}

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

func startFlush(*os.File, int64, int64) {}
