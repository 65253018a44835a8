//go:build unix

package boltfile

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/lowtide/lowtide/internal/vfs"
)

// lock takes bolt's lock. Bolt then makes an exclusive one shared, which still
// keeps out writers and the next exclusive taker.
func lock(file *os.File, exclusive bool) error {
	how := unix.LOCK_SH
	if exclusive {
		how = unix.LOCK_EX
	}
	if err := unix.Flock(int(file.Fd()), how|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return vfs.ErrLocked
	} else if err != nil {
		return err
	}
	held, err := file.Stat()
	if err != nil {
		return err
	}
	if named, err := os.Stat(file.Name()); err != nil || !os.SameFile(held, named) {
		return vfs.ErrLocked // the last holder swapped it away
	}
	return nil
}

// unlock is explicit, because a child between fork and exec shares the
// descriptor and would keep the lock alive.
func unlock(file *os.File) { _ = unix.Flock(int(file.Fd()), unix.LOCK_UN) }
