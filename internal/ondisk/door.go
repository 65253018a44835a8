package ondisk

import "github.com/hashicorp/raft"

// Door is a field of lowtide.Store. It has nothing exported, so only this module can go through it.
type Door struct{ store *Store }

// Door returns a door that leads to s.
func (s *Store) Door() Door { return Door{s} }

func (d Door) inside() *Store { return d.store }

// Of returns the contents of a *lowtide.Store.
func Of(store interface{ inside() *Store }) *Store { return store.inside() }

// Snapshots is a *snapdir.Store. It is not imported, so that a program without snapstore does not link zstd.
type Snapshots interface {
	raft.SnapshotStore
	Dir() string
}

// SnapshotsDoor is to snapstore.Store what Door is to lowtide.Store.
type SnapshotsDoor struct {
	outer raft.SnapshotStore
	inner Snapshots
}

// NewSnapshotsDoor returns a door that leads from outer to inner.
func NewSnapshotsDoor(outer raft.SnapshotStore, inner Snapshots) SnapshotsDoor {
	return SnapshotsDoor{outer, inner}
}

func (d SnapshotsDoor) snapshotsDoor() SnapshotsDoor { return d }

// Behind returns the contents of a *snapstore.Store, and nil for any other store. A user's type
// that embeds one is another store, since it may change what is read and written.
func Behind(store raft.SnapshotStore) Snapshots {
	s, ok := store.(interface{ snapshotsDoor() SnapshotsDoor })
	if !ok || s.snapshotsDoor().outer != store {
		return nil
	}
	return s.snapshotsDoor().inner
}
