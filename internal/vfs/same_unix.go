//go:build unix

package vfs

import "os"

// IsSame reports whether two open files, pipes or devices are one. Either may be nil.
func IsSame(a, b *os.File) bool {
	first, _ := a.Stat()
	second, _ := b.Stat()
	return os.SameFile(first, second)
}

// LeadsTo reports whether path is a name of the open file, as /dev/stdout is of os.Stdout.
func LeadsTo(path string, file *os.File) bool {
	named, _ := os.Stat(path)
	open, _ := file.Stat()
	return os.SameFile(named, open)
}
