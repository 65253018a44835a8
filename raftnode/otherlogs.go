package raftnode

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/offline"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// A log under another name matters while raft.db lacks a term or has never had an entry: the
// other log may then have them. Once raft.db has both, what lies beside it is only a copy,
// such as the source of a migration, and must not keep the node from starting.

// findLog returns the path of the node's log. That is raft.db, unless the node has none and has
// come from raft-wal. Its store then stays where raft-wal was, so that an old build fails on it.
func findLog(fsys vfs.FS, dir string) string {
	path, wals := filepath.Join(dir, logName), walsIn(fsys, dir)
	vacant, _ := storedir.Vacant(fsys, path) // opening it will say what is wrong
	if len(wals) == 1 && vacant && storedir.PendingSwap(fsys, path) == nil {
		return wals[0]
	}
	return path
}

// walsIn returns the paths in dir that are raft-wal's or were. One that an interrupted swap
// has left vacant is known by its copy.
func walsIn(fsys vfs.FS, dir string) (paths []string) {
	infos, _ := fsys.List(dir) // refuseOtherLogs reports it
	for _, info := range infos {
		name := strings.TrimSuffix(info.Name, storedir.CopySuffix)
		path := filepath.Join(dir, name)
		if info.Dir && !offline.CopySuffixes.MatchString(name) && !slices.Contains(paths, path) &&
			storedir.IsOrWasWAL(fsys, filepath.Join(dir, info.Name)) {
			paths = append(paths, path)
		}
	}
	return paths
}

// checkBeforeOpen judges a log that is no store yet, so that a refusal changes nothing.
func checkBeforeOpen(fsys vfs.FS, path string) error {
	// A program that has moved to raft-wal may have left its bolt file behind.
	if storedir.IsBolt(fsys, path) && len(walsIn(fsys, filepath.Dir(path))) == 0 {
		contents, err := boltfile.Peek(fsys, path)
		if err == nil && contents.Term && contents.Entries {
			return nil
		}
	}
	err := storedir.Check(fsys, path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, lowtide.ErrNotStore) {
		return refuseOtherLogs(fsys, path)
	}
	return nil // it is a store, or opening it will say what is wrong
}

// checkAfterOpen judges a log that is a store.
func checkAfterOpen(fsys vfs.FS, path string, store *lowtide.Store) error {
	stats := store.Stats()
	history, _ := store.ConfigurationHistory() // which outlives a wipe of the log
	if termOf(store) > 0 && (stats.LastIndex > 0 || stats.RequestedMark > 0 || len(history) > 0) {
		return nil
	}
	return refuseOtherLogs(fsys, path)
}

func refuseOtherLogs(fsys vfs.FS, path string) error {
	dir := filepath.Dir(path)
	found, err := storedir.Survey(fsys, dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var logs []string
	for _, f := range found {
		name, _ := filepath.Rel(dir, f.Path) // it is in dir
		if name == "." && f.Kind == storedir.Snapshots {
			return fmt.Errorf("%s, and the node would start empty there: start it in the directory above", f)
		}
		what := offline.DescribeLog(fsys, f)
		if what != "" && offline.CopySuffixes.ReplaceAllString(name, "") != filepath.Base(path) {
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
		path, strings.Join(logs, "; "))
}
