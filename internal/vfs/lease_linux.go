package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// OpenElsewhere reports whether file is known to have another opener.
func OpenElsewhere(file *os.File) bool {
	open, known := askLease(file)
	return open && known
}

// OfferLock lets go of an exclusive lock on file if OpenElsewhere cannot tell, and returns a try
// to take it again. Otherwise it returns nil.
func OfferLock(file *os.File) (relock func() bool) {
	if _, known := askLease(file); known {
		return nil
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_UN); err != nil {
		return nil
	}
	return func() bool { return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil }
}

// askLease asks for a write lease, which Linux gives only to the sole opener of a file. It does
// not answer one who does not own the file, and network file systems refuse for reasons of their own.
func askLease(file *os.File) (openElsewhere, known bool) {
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK)
	if err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // else it ends at Close
		return false, true
	}
	var fs unix.Statfs_t
	if !errors.Is(err, unix.EAGAIN) || unix.Fstatfs(int(file.Fd()), &fs) != nil {
		return false, false
	}
	kind := uint32(fs.Type)
	return true, kind != unix.NFS_SUPER_MAGIC && kind != unix.CIFS_SUPER_MAGIC && kind != unix.SMB2_SUPER_MAGIC
}
