package vfs

import (
	"os"
	"path/filepath"
)

// Resolve returns the name under which what path leads to stands in its own
// directory. It follows a symbolic link even if nothing is at its end.
func Resolve(fsys FS, path string) string {
	if linked, ok := fsys.(interface{ resolve(string) string }); ok {
		return linked.resolve(path)
	}
	return filepath.Clean(path)
}

// resolve leaves errors to the first call that uses the name.
func (OS) resolve(path string) string {
	const maxLinks = 40
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil && !filepath.IsAbs(target) {
			target = filepath.Join(dir, target)
		}
		path = filepath.Clean(target)
	}
	return path
}

// MatchOwner gives name, and all under it, to the owner of model, if the process
// is root's and the file system has owners.
func MatchOwner(fsys FS, name, model string) error {
	if owned, ok := fsys.(interface{ matchOwner(_, _ string) error }); ok {
		return owned.matchOwner(name, model)
	}
	return nil
}
