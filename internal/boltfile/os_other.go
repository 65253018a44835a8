//go:build !linux

package boltfile

import "os"

// openElsewhere has no way to tell.
func openElsewhere(*os.File) bool { return false }

// offerLock keeps the lock.
func offerLock(*os.File) (relock func() bool) { return nil }
