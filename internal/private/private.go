// Package private is the door through which this module's tests reach into
// package raftnode. No other program can import it.
package private

import (
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/snapstore"
)

// World is a transport, with all else that raftnode.Start reaches out to. Given a *World
// as its transport, Start runs in that world. Package nodetest makes one on another disk.
type World struct {
	raft.Transport

	// FS is where Start looks at its directory.
	FS            vfs.FS
	OpenStore     func(path string, opts lowtide.Options) (*lowtide.Store, error)
	OpenSnapshots func(dir string, opts snapstore.Options) (*snapstore.Store, error)
	NewRaft       func(*raft.Config, raft.FSM, raft.LogStore, raft.StableStore, raft.SnapshotStore,
		raft.Transport) (*raft.Raft, error)
}

// WorldOf returns transport if it is a World, and otherwise the real world around it.
func WorldOf(transport raft.Transport) *World {
	if world, ok := transport.(*World); ok {
		return world
	}
	return &World{
		Transport: transport, FS: vfs.OS{},
		OpenStore: lowtide.Open, OpenSnapshots: snapstore.Open, NewRaft: raft.NewRaft,
	}
}
