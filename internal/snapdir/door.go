package snapdir

import "github.com/hashicorp/raft"

// The door to package snapstore, which sets both as it is initialized. It is not in package
// private, which every user of the log links, and who would then link zstd too.
// Behind returns the Store in a snapstore.Store, and nil for any other.
var Behind = func(raft.SnapshotStore) *Store { return nil }
