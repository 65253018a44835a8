package storedir

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/lowtide/lowtide/internal/vfs"
)

// WALMetaName is the bolt database in which raft-wal lists its segments and keeps the stable keys.
const WALMetaName = "wal-meta.db"

var walSegmentPattern = strings.Repeat("[0-9]", 20) + "-*.wal"

// FlushGuard keeps the bytes of the guard, since bolt makes a new database of an empty file.
const FlushGuard vfs.Flush = "guard against raft-wal"

// guard is known by its length, which no bolt database has. It must never change.
const guard = "This directory is now a lowtide store. Keep this file: without it raft-wal would start empty here.\n"

// GuardAgainstWAL gives a new store a file that makes raft-wal's Open fail. The caller flushes dir.
func GuardAgainstWAL(fsys vfs.FS, dir string) error {
	return vfs.WriteFile(fsys, filepath.Join(dir, WALMetaName), []byte(guard), FlushGuard)
}

// IsWAL reports whether path is raft-wal's directory, though perhaps a damaged one.
func IsWAL(fsys vfs.FS, path string) bool {
	is, _ := lookInside(fsys, path)
	return is == walDirectory
}

// IsOrWasWAL reports whether path is raft-wal's directory, or a store that was made from one.
func IsOrWasWAL(fsys vfs.FS, path string) bool {
	files, err := List(fsys, path)
	return err == nil && files.Guarded || IsWAL(fsys, path)
}

// BesideWAL names what raft-wal did not make in its directory.
func BesideWAL(fsys vfs.FS, path string) ([]string, error) {
	files, err := List(fsys, path)
	return slices.DeleteFunc(files.Others, func(name string) bool {
		return name == WALMetaName || name == WALMetaName+".tmp" || matchesAll([]string{name}, walSegmentPattern)
	}), err
}
