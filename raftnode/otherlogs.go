package raftnode

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// A log under another name matters while raft.db lacks a term or has never had an entry: the
// other log may then have them. Once raft.db has both, what lies beside it is only a copy,
// such as the source of a migration, and must not keep the node from starting.

// checkBeforeOpen judges a raft.db that is no store yet, so that a refusal changes nothing.
func checkBeforeOpen(fsys vfs.FS, dir string) error {
	path := filepath.Join(dir, logName)
	if storedir.IsBolt(fsys, path) {
		contents, err := boltfile.Peek(fsys, path)
		if err == nil && contents.Term && contents.Entries {
			return nil
		}
	}
	err := storedir.Check(fsys, path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, lowtide.ErrNotStore) {
		return refuseOtherLogs(fsys, dir)
	}
	return nil // it is a store, or opening it will say what is wrong
}

// checkAfterOpen judges a raft.db that is a store.
func checkAfterOpen(fsys vfs.FS, dir string, store *lowtide.Store) error {
	stats := store.Stats()
	history, _ := store.ConfigurationHistory() // which outlives a wipe of the log
	if termOf(store) > 0 && (stats.LastIndex > 0 || stats.RequestedMark > 0 || len(history) > 0) {
		return nil
	}
	return refuseOtherLogs(fsys, dir)
}

// ownName matches raft.db, and the copies that a migration, a repair or a recovery of it leaves.
var ownName = regexp.MustCompile(`^raft\.db($|\.(stale-|lowtide-|damaged|before-recover))`)

func refuseOtherLogs(fsys vfs.FS, dir string) error {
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
		what := describeLog(fsys, f)
		if what != "" && !ownName.MatchString(name) {
			logs = append(logs, what)
		}
	}
	if len(logs) == 0 {
		return err
	}
	return fmt.Errorf("the node's log must be %s, and it would start without what is in another: %s. "+
		"If the node has one raft-boltdb file or lowtide store, rename it, or start in the directory where it is raft.db. "+
		"Copy any other log and stable store with migrate.FromStores. "+
		"Move away what is not this node's",
		filepath.Join(dir, logName), strings.Join(logs, "; "))
}

// describeLog is empty for what is not raft's log or stable store. A program may keep its own
// state beside raft's in any database, so one counts only if its contents or its name say raft.
func describeLog(fsys vfs.FS, f storedir.Found) string {
	namedRaft := strings.Contains(strings.ToLower(filepath.Base(f.Path)), "raft")
	switch {
	case f.Kind == storedir.Bolt:
		return describeBolt(fsys, f)
	case f.Kind == storedir.Store, f.Kind == storedir.RaftWAL, namedRaft:
		return f.String()
	}
	return ""
}

func describeBolt(fsys vfs.FS, f storedir.Found) string {
	contents, err := boltfile.Peek(fsys, f.Path)
	switch {
	case err != nil:
		return fmt.Sprintf("%s that cannot be read (%v), and may be raft-boltdb's", f, err)
	case contents.Term || contents.Entries:
		return f.Path + " is a raft-boltdb file"
	}
	return ""
}
