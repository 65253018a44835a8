//go:build unix && !linux && !darwin

package vfs

import (
	"errors"
	"os"
)

// allocate leaves the work to written zeros. Where posix_fallocate exists at all,
// the usual file systems refuse it.
func allocate(*os.File, int64, int64) error { return errors.ErrUnsupported }

func exchange(int, string, int, string) error { return errors.ErrUnsupported }
