package vfs

import (
	"cmp"
	"errors"
	"io"
	"math"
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
func allocate(f *os.File, old, size int64) error {
	from := func(start int64) error {
		if start >= size {
			return nil
		}
		return retry(func() error { return unix.Fallocate(int(f.Fd()), 0, start, size-start) })
	}
	err := from(0)
	// XFS wants room for the whole range, even for the blocks that the file has.
	var st unix.Stat_t
	if isFull(err) && unix.Fstat(int(f.Fd()), &st) == nil && st.Blocks*512 >= old {
		return from(old)
	}
	if errors.Is(err, unix.EPERM) { // from a sandbox's filter
		return errors.ErrUnsupported
	}
	return err
}

// cache brings a file into memory, and maps none of it. For one that is there already that would take most
// of the time, and a page that is mapped for reading costs a fault of its own when it is written.
// It waits for each step, so that no append queues behind more than one.
func cache(f *os.File) error {
	const step = 128 << 10 // on some disks Linux reads no more ahead at once
	var last [1]byte
	for at := int64(0); ; at += step {
		_ = unix.Fadvise(int(f.Fd()), at, step, unix.FADV_WILLNEED) // else the pages come in when they are first used
		_, err := f.ReadAt(last[:], at+step-1)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// exchange counts EPERM, which is how a sandbox refuses a call that it does not
// know. If the cause is another, the renames that stand in report it.
func exchange(dirA int, a string, dirB int, b string) error {
	err := unix.Renameat2(dirA, a, dirB, b, unix.RENAME_EXCHANGE)
	if lacks(err) || errors.Is(err, unix.EPERM) {
		return errors.ErrUnsupported
	}
	return err
}

// identifyAt asks for no times. Since Linux 6.13, reading a file's times makes
// its next write update the inode, and NFS would ask its server for them.
func identifyAt(dir int, name string) (identity, error) {
	var st unix.Statx_t
	err := unix.Statx(dir, name, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &st)
	if lacks(err) || errors.Is(err, unix.EPERM) { // before Linux 4.11, or in a sandbox
		return identifyByStat(dir, name)
	}
	return identity{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino}, err
}

// statVolume counts in f_frsize. f_bsize is only the best size for a transfer,
// and on virtiofs is up to 256 times as much.
func statVolume(fd int) (volume, error) {
	var st unix.Statfs_t
	err := unix.Fstatfs(fd, &st)
	unit := int64(cmp.Or(st.Frsize, st.Bsize)) //nolint:unconvert // the type differs by architecture
	return volume{unit: unit, total: st.Blocks, available: int64(min(st.Bavail, math.MaxInt64))}, err
}

// Load implements pagedMapping. Unlike pread it needs no descriptor, and opening one would
// empty the file's cache on some file systems.
func (m osMapping) Load(from, to int64, likely bool) error {
	pages := m[from&^int64(os.Getpagesize()-1) : min(to, int64(len(m)))]
	// A long run is left to the kernel's own read-ahead, which is twice as fast. For a short
	// one, the faults below are to find their pages on their way, and read none around them.
	const longRun = 1 << 20
	if len(pages) < longRun && !likely {
		_ = unix.Madvise(pages, unix.MADV_WILLNEED)
	}
	err := retry(func() error { return unix.Madvise(pages, unix.MADV_POPULATE_READ) })
	switch {
	case errors.Is(err, unix.EFAULT):
		return ErrFault
	case errors.Is(err, unix.EINVAL): // before Linux 5.14
		// Under mlockall, unlocking only these pages would split the mapping at every load.
		return errors.Join(unix.Mlock(pages), unix.Munlock(m))
	}
	return err
}
