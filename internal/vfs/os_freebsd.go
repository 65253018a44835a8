package vfs

import "golang.org/x/sys/unix"

func statVolume(fd int) (volume, error) {
	var st unix.Statfs_t
	err := unix.Fstatfs(fd, &st)
	return volume{unit: int64(st.Bsize), total: st.Blocks, available: st.Bavail}, err
}
