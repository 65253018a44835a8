package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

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
