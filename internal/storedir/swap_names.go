package storedir

import (
	"errors"
	"io/fs"
	"syscall"

	"github.com/lowtide/lowtide/internal/vfs"
)

// kind is what a name holds.
type kind string

const (
	nothing   kind = ""
	file      kind = "file"
	directory kind = "directory"
)

// state is what a swap's path and its copy's name hold.
type state struct {
	path, copy kind
	// vacant is true if the path holds nothing, or an empty file or directory
	// such as a start-up script makes.
	vacant bool
}

func (s *Swap) survey() (now state, err error) {
	now.copy, err = look(s.fs, s.Copy)
	if err != nil {
		return state{}, err
	}
	info, err := s.fs.Stat(s.Path)
	switch {
	case isMissing(err):
		now.vacant, err = true, nil
	case err == nil && info.Dir:
		var names []vfs.Info
		names, err = s.fs.List(s.Path)
		now.path, now.vacant = directory, len(names) == 0
	default:
		now.path, now.vacant = file, info.Size == 0 && !info.Special
	}
	return now, err
}

func look(fsys vfs.FS, name string) (kind, error) {
	info, err := fsys.Stat(name)
	switch {
	case isMissing(err):
		return nothing, nil
	case err != nil:
		return nothing, err
	case info.Dir:
		return directory, nil
	}
	return file, nil
}

// isMissing counts a name that its suffix has made too long to exist.
func isMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENAMETOOLONG)
}
