//go:build netbsd || solaris

package vfs

import "golang.org/x/sys/unix"

func statVolume(fd int) (volume, error) {
	var st unix.Statvfs_t
	err := unix.Fstatvfs(fd, &st)
	return volume{unit: int64(st.Frsize), total: st.Blocks, available: int64(st.Bavail)}, err
}
