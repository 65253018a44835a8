//go:build unix && !linux && !darwin && !netbsd

package vfs

import "os"

func fsync(f *os.File) error { return f.Sync() }
