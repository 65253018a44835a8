package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// flush needs no msync: Linux tracks pages dirtied through a mapping in the
// page cache, and fdatasync writes them with the rest.
func flush(f *os.File, _ []byte) error {
	return retry(func() error { return unix.Fdatasync(int(f.Fd())) })
}

// startFlush does not wait, and so leaves any error for flush to report.
func startFlush(f *os.File, off, n int64) {
	_ = unix.SyncFileRange(int(f.Fd()), off, n, unix.SYNC_FILE_RANGE_WRITE)
}

// allocate starts at zero, so that it also fills holes that a copy left.
func allocate(f *os.File, _, size int64) error {
	return retry(func() error { return unix.Fallocate(int(f.Fd()), 0, 0, size) })
}

func prefetch(view []byte) error {
	err := unix.Madvise(view, unix.MADV_POPULATE_READ)
	if errors.Is(err, unix.EINVAL) { // before Linux 5.14
		return unix.Madvise(view, unix.MADV_WILLNEED)
	}
	return err
}

func exchange(a, b string) error {
	err := unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.EINVAL) { // how a file system without it answers
		return errors.ErrUnsupported
	}
	return err
}
