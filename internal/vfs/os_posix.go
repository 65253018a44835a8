//go:build unix && !linux

package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

// These systems share the portable calls. Each adds fsync and statVolume.

func flush(f *os.File, written []byte) error {
	if len(written) > 0 {
		if err := unix.Msync(written, unix.MS_SYNC); err != nil {
			return err
		}
	}
	return fsync(f)
}

func prefetch(view []byte) error { return unix.Madvise(view, unix.MADV_WILLNEED) }

func identifyAt(dir int, name string) (identity, error) { return identifyByStat(dir, name) }

func startFlush(*os.File, int64, int64) {}
