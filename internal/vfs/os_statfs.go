//go:build darwin || dragonfly || freebsd

package vfs

import "golang.org/x/sys/unix"

func statVolume(fd int) (volume, error) {
	var st unix.Statfs_t
	err := unix.Fstatfs(fd, &st)
	//nolint:unconvert // the types differ by platform
	return volume{unit: int64(st.Bsize), total: uint64(st.Blocks), available: int64(st.Bavail)}, err
}
