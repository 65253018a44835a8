package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// fsync uses F_FULLFSYNC, because fsync on macOS stops at the drive's cache. A
// volume that lacks it, such as an SMB mount, gets fsync.
func fsync(f *os.File) error {
	return retry(func() error {
		_, err := unix.FcntlInt(f.Fd(), unix.F_FULLFSYNC, 0)
		if lacks(err) {
			return unix.Fsync(int(f.Fd()))
		}
		return err
	})
}

func allocate(f *os.File, old, size int64) error {
	if size <= old {
		return nil
	}
	store := unix.Fstore_t{Flags: unix.F_ALLOCATEALL, Posmode: unix.F_PEOFPOSMODE, Length: size - old}
	if err := unix.FcntlFstore(f.Fd(), unix.F_PREALLOCATE, &store); err != nil {
		return err
	}
	return f.Truncate(size)
}

func exchange(dirA int, a string, dirB int, b string) error {
	err := unix.RenameatxNp(dirA, a, dirB, b, unix.RENAME_SWAP)
	if lacks(err) {
		return errors.ErrUnsupported
	}
	return err
}
