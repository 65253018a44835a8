package snapdir

import "github.com/lowtide/lowtide/internal/vfs"

// The purpose of each flush. The tests leave each out in turn, and a power cut must
// then do harm. A key file's flushes are package meta's.
const (
	// flushParent keeps the directory of snapshots, and any parent made for it.
	flushParent vfs.Flush = "parent of the snapshots"
	// flushFound keeps the names that a crashed process left unflushed, before raft
	// relies on them.
	flushFound vfs.Flush = "snapshots as found"
	// flushState and flushMeta fill a snapshot's files before they count.
	flushState vfs.Flush = "state of a snapshot"
	flushMeta  vfs.Flush = "description of a snapshot"
	// flushFiles keeps the names of those files.
	flushFiles vfs.Flush = "files of a snapshot"
	// flushPublished keeps the snapshot's name, before raft compacts the log.
	flushPublished vfs.Flush = "name of a snapshot"
	// flushRetired keeps a snapshot from coming back without some of its files.
	flushRetired vfs.Flush = "name of a removed snapshot"
	// flushNextState keeps the name of a state in another layout before meta.json refers to it.
	flushNextState vfs.Flush = "name of a rewritten state"
	// flushNextMeta keeps the new meta.json before the state in the old layout is removed.
	flushNextMeta vfs.Flush = "name of a rewritten description"
)
