package offline

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Files says where a node's files are.
type Files struct {
	FS vfs.FS
	// Path is a store, a bolt file, raft-wal's directory or a backup.
	Path string
	// Stable is the store or the bolt file with raft's term and vote. It is empty if Path has them.
	Stable string
	// Snapshots is the directory that the node's snapshot store is given, or the one named
	// "snapshots" in it. It may be empty.
	Snapshots string
	// Stage, if set, is asked for a Progress as each long stage of some work starts.
	Stage func(name string) Progress
}

// Progress is told how much of some work is done.
type Progress func(done, total int64)

func (f Files) stage(name string) Progress {
	if f.Stage == nil {
		return func(int64, int64) {}
	}
	return f.Stage(name)
}

// StorePath returns a store's path in a form that stays valid when a directory at that
// path is replaced, by a file too. Shells complete "raft.db" to "raft.db/".
func StorePath(fsys vfs.FS, path string) string {
	for len(path) > len(filepath.VolumeName(path))+1 && os.IsPathSeparator(path[len(path)-1]) {
		path = path[:len(path)-1]
	}
	if base := filepath.Base(path); path != "" && (base == "." || base == "..") {
		return storedir.Absolute(fsys, path)
	}
	return path
}

// checkIsStore returns nil if the path holds a store, though perhaps a damaged one.
func (f Files) checkIsStore() error {
	err := storedir.Check(f.FS, f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no store at %s", f.Path)
	}
	return f.pointToStore(err)
}

// CheckConvertible refuses a path with no store, bolt file or raft-wal. One that an interrupted
// swap has left vacant is the migration's to finish.
func (f Files) CheckConvertible() error {
	if storedir.PendingSwap(f.FS, f.Path) != nil || f.isOldStore(f.Path) {
		return nil
	}
	err := storedir.Check(f.FS, f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no store and no bolt file at %s", f.Path)
	}
	return f.pointToStore(err)
}

// isOldStore reports whether path is what a migration starts from.
func (f Files) isOldStore(path string) bool {
	return storedir.IsBolt(f.FS, path) || storedir.IsWAL(f.FS, path)
}

// pointToStore adds, to the error for a path that is no store, the one that was
// probably meant: the store that the path is in, or those in the path.
func (f Files) pointToStore(err error) error {
	if !errors.Is(err, errs.ErrNotStore) || f.isOldStore(f.Path) {
		return err
	}
	if f.IsBackup() {
		return fmt.Errorf("%w. It is a backup: restore it first", err)
	}
	head := f.head()
	if head != nil && recognize(head) != "" {
		return fmt.Errorf("%w. Nor is it a backup: %s", err, recognize(head))
	}
	parent := filepath.Dir(f.Path)
	if storedir.Check(f.FS, parent) == nil {
		return fmt.Errorf("%w. It is inside one: give %s as PATH", err, errs.ShellWord(parent))
	}
	for _, pattern := range []string{StoreName, "*/" + StoreName, "*"} {
		const mostTried = 100
		names, _ := fs.Glob(os.DirFS(f.Path), pattern) // the patterns are well formed
		var stores []string
		for _, name := range names[:min(len(names), mostTried)] {
			inside := filepath.Join(f.Path, name)
			if storedir.Check(f.FS, inside) == nil || f.isOldStore(inside) {
				stores = append(stores, errs.ShellWord(inside))
			}
		}
		if len(stores) > 0 {
			return fmt.Errorf("%w. Give %s as PATH", err, strings.Join(stores, " or "))
		}
	}
	return err
}

// KeptName returns where a Build with that suffix would keep the store.
func (f Files) KeptName(suffix string) (string, error) {
	return storedir.KeptName(f.FS, f.Path, suffix)
}

// contains reports whether dir is the store's directory, or somewhere below it.
func (f Files) contains(dir string) bool {
	dir, err := filepath.Abs(storedir.Resolve(f.FS, dir))
	if err != nil {
		return false
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if isSameDir(dir, f.Path) {
			return true
		}
	}
	return false
}

// checkOutside refuses snapshots that would be set aside with the store.
func (f Files) checkOutside(dir, verb string) error {
	if !f.contains(dir) {
		return nil
	}
	return fmt.Errorf("%s is inside the store's directory, which is set aside: move it out, %s, and move it back",
		dir, verb)
}

func isSameDir(a, b string) bool {
	first, err1 := os.Stat(a)
	second, err2 := os.Stat(b)
	return err1 == nil && err2 == nil && os.SameFile(first, second)
}

// freeBytes returns -1 where a file system keeps no count.
func freeBytes(fsys vfs.FS, dir string) (int64, error) {
	free, err := fsys.Free(dir)
	if errors.Is(err, errors.ErrUnsupported) {
		return -1, nil
	}
	return free, err
}

// fileSize returns zero for a file that is not there, such as one that a running node has removed.
func fileSize(fsys vfs.FS, dir, name string) int64 {
	info, _ := fsys.Stat(filepath.Join(dir, name))
	return info.Size
}
