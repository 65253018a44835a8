package storedir

import (
	"path/filepath"
	"strings"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Absolute is vfs.Absolute for a path from a user that may be a store's. Some stores were made
// with ".." taken by the letter, and must still be found.
func Absolute(fsys vfs.FS, path string) string {
	byTheLetter, err := filepath.Abs(path)
	if err == nil && strings.Contains(path, "..") {
		if _, err := fsys.Stat(filepath.Join(byTheLetter, format.MetaName)); err == nil {
			return byTheLetter
		}
	}
	return vfs.Absolute(fsys, path)
}

// Resolve is Absolute, and follows a symbolic link at the path.
func Resolve(fsys vfs.FS, path string) string { return vfs.Follow(fsys, Absolute(fsys, path)) }

// Like is vfs.Like for a path that may be a store's. The meta file stands for the store, since
// the directory may be a mount point that root owns.
func Like(fsys vfs.FS, path string) vfs.FS {
	return vfs.Like(fsys, path, filepath.Join(path, format.MetaName))
}
