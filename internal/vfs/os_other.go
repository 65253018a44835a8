//go:build unix && !linux && !darwin

package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// These systems share the portable calls. Each adds statVolume.

func flush(f *os.File, written []byte) error {
	if len(written) > 0 {
		if err := unix.Msync(written, unix.MS_SYNC); err != nil {
			return err
		}
	}
	return fsync(f)
}

// allocate leaves the work to written zeros. Where posix_fallocate exists at all,
// the usual file systems refuse it.
func allocate(*os.File, int64, int64) error { return errors.ErrUnsupported }

func prefetch(view []byte) error { return unix.Madvise(view, unix.MADV_WILLNEED) }

func exchange(int, string, int, string) error { return errors.ErrUnsupported }

func identifyAt(dir int, name string) (identity, error) { return identifyByStat(dir, name) }

func startFlush(*os.File, int64, int64) {}
