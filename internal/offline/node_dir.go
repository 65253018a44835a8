package offline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// A log under another name matters while raft.db lacks a term or has never had an entry: the
// other log may then have them. Once raft.db has both, what lies beside it is only a copy,
// such as the source of a migration, and must not keep the node from starting.

// FindNode returns the files of the node that is to run in dir. Its log is raft.db, unless it has none
// and has come from raft-wal. Its store then stays where raft-wal was, so that an old build fails on it.
// A log that is no store yet is judged here, so that a refusal changes nothing.
func FindNode(fsys vfs.FS, dir string) (Files, error) {
	f, wals := Files{FS: fsys, Path: filepath.Join(dir, StoreName)}, walsIn(fsys, dir)
	vacant, _ := storedir.Vacant(fsys, f.Path) // opening it will say what is wrong
	if len(wals) == 1 && vacant && storedir.PendingSwap(fsys, f.Path) == nil {
		f.Path = wals[0]
	}
	// A program that has moved to raft-wal may have left its bolt file behind.
	if len(wals) == 0 && f.IsBolt() {
		contents, err := boltfile.Peek(fsys, f.Path)
		if err == nil && contents.Term && contents.Entries {
			return f, nil
		}
	}
	err := storedir.Check(fsys, f.Path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errs.ErrNotStore) {
		return f, f.CheckNoOtherLog()
	}
	return f, nil // it is a store, or opening it will say what is wrong
}

// walsIn returns the paths in dir that are raft-wal's or were. One that an interrupted swap
// has left vacant is known by its copy.
func walsIn(fsys vfs.FS, dir string) (paths []string) {
	infos, _ := fsys.List(dir) // CheckNoOtherLog reports it
	for _, info := range infos {
		name := strings.TrimSuffix(info.Name, storedir.CopySuffix)
		path := filepath.Join(dir, name)
		if info.Dir && !CopySuffixes.MatchString(name) && !slices.Contains(paths, path) &&
			storedir.IsOrWasWAL(fsys, filepath.Join(dir, info.Name)) {
			paths = append(paths, path)
		}
	}
	return paths
}

// CheckNoOtherLog refuses a log beside the path. It is for one that lacks a term or has never had an entry.
func (f Files) CheckNoOtherLog() error {
	dir := filepath.Dir(f.Path)
	found, err := storedir.Survey(f.FS, dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var logs []string
	for _, other := range found {
		name, _ := filepath.Rel(dir, other.Path) // it is in dir
		if name == "." && other.Kind == storedir.Snapshots {
			return fmt.Errorf("%s, and the node would start empty there: start it in the directory above", other)
		}
		what := DescribeLog(f.FS, other)
		if what != "" && CopySuffixes.ReplaceAllString(name, "") != filepath.Base(f.Path) {
			logs = append(logs, what)
		}
	}
	if len(logs) == 0 {
		return err
	}
	return fmt.Errorf("the node's log must be %s, and it would start without what is in another: %s. "+
		"If the node has one raft-boltdb file or lowtide store, rename it, or start in the directory where it is raft.db. "+
		`If it has a log and a stable store, first merge them: "lowtide migrate LOG --stable STORE". `+
		"A raft-wal needs a directory of its own, directly in the node's, and no raft.db beside it. "+
		"Copy any other log and stable store with migrate.FromStores. "+
		"Move away what is not this node's",
		f.Path, strings.Join(logs, "; "))
}

// KeepNodeOut takes, shared, the lock that a node holds while it runs on the log, whatever its format.
func (f Files) KeepNodeOut(timeout time.Duration) (lock io.Closer, err error) {
	err = storedir.Await(context.Background(), timeout, func() (err error) {
		path := f.Path
		if f.IsWAL() {
			path = filepath.Join(path, storedir.WALMetaName)
		}
		lock, err = storedir.Like(f.FS, path).Lock(path, true)
		return err
	})
	return lock, err
}
