//go:build linux || darwin || freebsd

package vfs

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// retry repeats a system call that a signal interrupted.
func retry(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func mmap(f *os.File, size int, writable bool) ([]byte, error) {
	prot := unix.PROT_READ
	if writable {
		prot |= unix.PROT_WRITE
	}
	return unix.Mmap(int(f.Fd()), 0, size, prot, unix.MAP_SHARED)
}

func munmap(view []byte) error { return unix.Munmap(view) }

func mlock(view []byte) error { return unix.Mlock(view) }

func rename(from, to string) error { return os.Rename(from, to) }

func syncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

func free(dir string) (int64, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return 0, err
	}
	return max(0, int64(st.Bavail)*int64(st.Bsize)), nil //nolint:unconvert // the types differ by platform
}

// dirLock is an flock on the directory itself. Unlike a lock file it needs no
// space and cannot be deleted by mistake, and unlike an fcntl lock it belongs
// to the descriptor, so it also keeps out a second Open in the same process.
type dirLock struct{ dir *os.File }

func lockDir(dir string, shared bool) (io.Closer, error) {
	d, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	how := unix.LOCK_EX
	if shared {
		how = unix.LOCK_SH
	}
	err = retry(func() error { return unix.Flock(int(d.Fd()), how|unix.LOCK_NB) })
	if errors.Is(err, unix.EWOULDBLOCK) || err == nil && !stillNamed(d) {
		err = ErrLocked
	}
	if err != nil {
		return nil, errors.Join(pathError("lock", dir, err), d.Close())
	}
	return dirLock{d}, nil
}

// stillNamed is false if the last holder swapped the directory away between
// our open and our flock.
func stillNamed(d *os.File) bool {
	held, err := d.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(d.Name())
	return err == nil && os.SameFile(held, named)
}

// Close unlocks explicitly, because a child between fork and exec shares the
// descriptor and would keep the lock alive.
func (l dirLock) Close() error {
	return errors.Join(unix.Flock(int(l.dir.Fd()), unix.LOCK_UN), l.dir.Close())
}
