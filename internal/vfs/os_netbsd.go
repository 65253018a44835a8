package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// fsync uses fsync_range, because NetBSD's fsync stops at the drive's cache.
func fsync(f *os.File) error {
	const fileSync, diskSync = 0x20, 0x40 // FFILESYNC and FDISKSYNC
	err := withDescriptor(f, func(fd int) error {
		// A start and a length of zero mean the whole file.
		if _, _, errno := unix.Syscall6(unix.SYS_FSYNC_RANGE, uintptr(fd), fileSync|diskSync, 0, 0, 0, 0); errno != 0 {
			return errno
		}
		return nil
	})
	if lacks(err) || errors.Is(err, unix.EBADF) { // unlike fsync, it needs the file open for writing
		return f.Sync()
	}
	return err
}
