//go:build !linux

package vfs

import (
	"errors"
	"os"
)

// cache brings a file into memory, where its pages stay without the mapping. If that cannot
// be done, they come in when they are first used.
func cache(f *os.File) error {
	if !coherentMappings {
		return nil
	}
	view, _ := mapWhole(f, false)
	if len(view) == 0 {
		return nil
	}
	err := prefetch(view)
	if lacks(err) {
		err = nil
	}
	return errors.Join(pathError("madvise", f.Name(), err), view.Close())
}
