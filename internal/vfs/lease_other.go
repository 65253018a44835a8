//go:build !linux

package vfs

import "os"

// OpenElsewhere has no way to tell.
func OpenElsewhere(*os.File) bool { return false }

// OfferLock keeps the lock.
func OfferLock(*os.File) (relock func() bool) { return nil }
