package vfs

import (
	"errors"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/windows"
)

func isFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL)
}

// lacks reports whether err is how a file system says that it does not have a call.
func lacks(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, windows.ERROR_INVALID_FUNCTION)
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

// prefetch touches every page. The compiler would drop a read whose result is not used.
func prefetch(view []byte) error {
	return Guard(func() {
		var sum byte
		for off := 0; off < len(view); off += os.Getpagesize() {
			sum += view[off]
		}
		runtime.KeepAlive(sum)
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

func startFlush(*os.File, int64, int64) {}

// owner is never set on Windows, where a new file inherits its directory's
// access list.
type owner struct{}

func (*handle) ownerOf([]string) *owner { return nil }

func (*handle) ownerFor(string, *owner) *owner { return nil }

func (*owner) give(*os.File) error { return nil }

const openNewDirectory = openDirectory
