package storedir

import (
	"cmp"
	"errors"
	"fmt"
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
	// walDirectory is raft-wal's. Only lookInside tells it from any other.
	walDirectory kind = "raft-wal"
)

// look gives nothing with an error.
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

func lookInside(fsys vfs.FS, name string) (kind, error) {
	if is, err := look(fsys, name); is != directory {
		return is, err
	}
	files, err := List(fsys, name)
	if !files.Any && engineOf(files.Others) == RaftWAL {
		return walDirectory, nil
	}
	return directory, err
}

// isMissing counts a name that its suffix has made too long to exist.
func isMissing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENAMETOOLONG)
}

// Vacant reports whether path holds nothing, or an empty file or directory such as a start-up script makes.
func Vacant(fsys vfs.FS, path string) (bool, error) {
	info, err := fsys.Stat(path)
	if isMissing(err) {
		return true, nil
	}
	if err != nil || !info.Dir {
		return err == nil && info.Size == 0 && !info.Special, err
	}
	names, err := fsys.List(path)
	return err == nil && len(names) == 0, err
}

// state is what a swap's path and its copy's name hold.
type state struct {
	path, copy kind
	vacant     bool // the path
}

func (s *Swap) survey() (state, error) {
	path, pathErr := lookInside(s.fs, s.Path)
	copied, copyErr := lookInside(s.fs, s.Copy)
	vacant, err := Vacant(s.fs, s.Path)
	return state{path, copied, vacant}, cmp.Or(pathErr, copyErr, err)
}

// KeptName returns where Commit would keep what is at path.
func KeptName(fsys vfs.FS, path, suffix string) (string, error) {
	return FreeName(fsys, Resolve(fsys, path)+suffix, "")
}

// FreeName returns stem and end, with a number between them if that name is taken.
func FreeName(fsys vfs.FS, stem, end string) (string, error) {
	for name, n := stem+end, 2; ; name, n = fmt.Sprintf("%s.%d%s", stem, n, end), n+1 {
		if is, err := look(fsys, name); is == nothing {
			return name, err
		}
	}
}
