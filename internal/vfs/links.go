package vfs

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// linked is a file system that has symbolic links.
type linked interface{ follow(name string) string }

// Follow returns the name under which what name leads to stands in its own
// directory. That is name itself unless it is a symbolic link, which is followed
// even if nothing is at its end. Whatever removes or replaces a file calls it
// first, so that the link stays.
func Follow(fsys FS, name string) string {
	if links, ok := fsys.(linked); ok {
		return links.follow(name)
	}
	return name
}

// Absolute cleans path, and on the real file system makes it independent of the
// working directory.
func Absolute(fsys FS, path string) string {
	byTheLetter, err := filepath.Abs(path)
	if _, ok := fsys.(linked); !ok || err != nil {
		return filepath.Clean(path)
	}
	if actual, ok := climb(path); ok {
		return actual
	}
	return byTheLetter
}

// climb returns an absolute path with every ".." taken as Unix takes it: after a link,
// it leads to the parent of the link's target. filepath.Abs drops the link instead, also
// one in $PWD. ok is false if there is no "..", or the way to the last one is broken.
func climb(path string) (actual string, ok bool) {
	parts := strings.Split(path, "/")
	if runtime.GOOS == "windows" || !slices.Contains(parts, "..") {
		return "", false
	}
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return "", false
		}
		parts = slices.Insert(parts, 0, dir)
	}
	end := len(parts)
	for parts[end-1] != ".." {
		end--
	}
	dir, err := filepath.EvalSymlinks(strings.Join(parts[:end], "/"))
	return filepath.Join(dir, filepath.Join(parts[end:]...)), err == nil
}

// follow leaves errors to the first call that uses the name.
func (o OS) follow(name string) string {
	const maxLinks = 40
	for range maxLinks {
		target, err := o.dir.readlink(name)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			dir := filepath.Dir(name)
			// Join takes ".." by the letter, so dir must hold no link.
			if actual, err := filepath.EvalSymlinks(dir); err == nil && !filepath.IsLocal(target) {
				dir = actual
			}
			target = filepath.Join(dir, target)
		}
		name = filepath.Clean(target)
	}
	return name
}
