// Package bridge carries what the migration, the operator's tool and the
// simulator need from package lowtide without its being exported. Package
// lowtide fills it in; everything else uses package inside.
package bridge

import (
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Env is the world around a store. A zero field means the real thing.
type Env struct {
	FS     vfs.FS
	Now    func() time.Time
	Random func() uint64
	// Manual starts no background work and no timer. The owner calls Chores,
	// Tick and Sync, so a run with a seeded Random replays exactly.
	Manual bool
}

// Segment describes one segment.
type Segment struct {
	format.SegmentRef
	Size    int64 // of the file
	Active  bool
	Extents []format.ExtentRef // its live entries
}

// Internals are the unexported abilities of a store.
type Internals interface {
	// Walk visits the live entries from from to to in order, each with the time
	// by the store's clock at which it was stored.
	Walk(from, to uint64, visit func(entry *raft.Log, stored time.Time) error) error
	// AppendAt is StoreLogs with the time to count as stored at. It is raised to
	// that of the previous write and capped at now.
	AppendAt(entries []*raft.Log, stored time.Time) error
	// Keys returns every stable key with a copy of its value.
	Keys() map[string][]byte
	// RestoreHolds replaces the holds, whatever the options.
	RestoreHolds(holds []format.Hold) error
	// Segments lists the segments, oldest first.
	Segments() []Segment
	// Chores does the background work that is not cleaning: it prepares a spare
	// and saves index files.
	Chores()
	// Tick runs a periodic cleaning pass.
	Tick() error
}

// Open opens a store in env. opts is a lowtide.Options and the store a
// *lowtide.Store, types that this package lies below.
var Open func(path string, opts any, env Env) (raft.LogStore, Internals, error)
