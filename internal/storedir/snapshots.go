package storedir

import (
	"bytes"
	"encoding/json"
	"path/filepath"

	"github.com/lowtide/lowtide/internal/vfs"
)

// The names in a directory of snapshots. They are here, and not in package snapdir, because the
// store looks for plain snapshots and must not link a decompressor.
const (
	SnapshotsDir      = "snapshots"
	SnapshotMeta      = "meta.json"
	SnapshotPlain     = "state.bin"         // raft's layout
	SnapshotContainer = "state.lowtide"     // another name, so that no other tool takes it for state
	SnapshotKey       = "key"               // beside a sealed container
	SnapshotNext      = "state.lowtide.new" // a sealed container that is to replace a plain state
)

// PlainSnapshot reports whether the snapshot in the directory at path may have a file with plain
// state, whole or not. One that has been removed has none.
func PlainSnapshot(fsys vfs.FS, path string) bool {
	has := func(name string) bool {
		is, err := look(fsys, filepath.Join(path, name))
		return is != nothing || err != nil
	}
	if has(SnapshotPlain) {
		return true
	}
	if !has(SnapshotContainer) {
		return false
	}
	var described struct{ Lowtide struct{ Sealed bool } }
	described.Lowtide.Sealed = has(SnapshotKey) // all there is to go by in one that is unfinished or damaged
	const largest = 4 << 20
	description, _ := vfs.ReadStart(fsys, filepath.Join(path, SnapshotMeta), largest)
	_ = json.NewDecoder(bytes.NewReader(description)).Decode(&described)
	return !described.Lowtide.Sealed || has(SnapshotNext)
}
