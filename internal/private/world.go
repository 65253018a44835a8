package private

import (
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/vfs"
)

// World is a transport, with all else that raftnode.Start reaches out to. Given a *World
// as its transport, Start runs in that world. Package nodetest makes one on another disk.
// The type parameters are the Store and the Options of packages lowtide and snapstore.
type World[Store, Options, Snapshots, SnapshotOptions any] struct {
	raft.Transport

	// FS is where Start looks at its directory.
	FS            vfs.FS
	OpenStore     func(path string, opts Options) (*Store, error)
	OpenSnapshots func(dir string, opts SnapshotOptions) (*Snapshots, error)
	NewRaft       func(*raft.Config, raft.FSM, raft.LogStore, raft.StableStore, raft.SnapshotStore,
		raft.Transport) (*raft.Raft, error)
}
