package vfs

import "golang.org/x/sys/unix"

func statVolume(fd int) (volume, error) {
	var st unix.Statfs_t
	err := unix.Fstatfs(fd, &st)
	return volume{unit: int64(st.F_bsize), total: st.F_blocks, available: st.F_bavail}, err
}
