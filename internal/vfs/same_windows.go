package vfs

import (
	"os"

	"golang.org/x/sys/windows"
)

// Windows gives pipes and devices no file ID, so os.SameFile takes any two of them for one.

var compareObjectHandles = windows.NewLazySystemDLL("kernelbase.dll").NewProc("CompareObjectHandles")

// IsSame reports whether two open files, pipes or devices are one. Either may be nil.
func IsSame(a, b *os.File) bool {
	if a == nil || b == nil {
		return false
	}
	same, _, _ := compareObjectHandles.Call(a.Fd(), b.Fd())
	return uint32(same) != 0 || LeadsTo(a.Name(), b)
}

// LeadsTo reports whether path is a name of the open file.
func LeadsTo(path string, file *os.File) bool {
	named, _ := os.Stat(path)
	open, _ := file.Stat()
	return os.SameFile(named, open) && open.Mode().IsRegular()
}
