package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

// flush uses F_FULLFSYNC, because fsync on macOS stops at the drive's cache.
func flush(f *os.File, written []byte) error {
	if len(written) > 0 {
		if err := unix.Msync(written, unix.MS_SYNC); err != nil {
			return err
		}
	}
	return retry(func() error {
		_, err := unix.FcntlInt(f.Fd(), unix.F_FULLFSYNC, 0)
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

func prefetch(view []byte) error { return unix.Madvise(view, unix.MADV_WILLNEED) }

func exchange(a, b string) error { return unix.RenamexNp(a, b, unix.RENAME_SWAP) }

func startFlush(*os.File, int64, int64) {}
