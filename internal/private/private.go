// Package private is the one door through which this module's tools and tests reach into a
// lowtide.Store. No other program can import it. It gives them:
//
//   - a store in another environment, such as a simulated disk ([Open], [Env]);
//   - the parts of a store, and its contents in their stored form ([Store], [Stored]);
//   - the building of a copy ([NewCopy]).
//
// Package lowtide imports this one and sets the three functions. So they cannot name its
// types: opts is always a lowtide.Options, and store a *lowtide.Store.
package private

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"io"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/retention"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/vfs"
)

var (
	// Open is lowtide.Open in env. A nil Logger is silent, and errors have no prefix.
	Open func(path string, opts any, env Env) (*Store, error)
	// NewCopy is Open for a new store that a tool fills. Nothing depends on that before
	// Close, so it flushes only then. It has no spares, which would have everything
	// written twice. With Keys, it seals what it is given under a new data key.
	NewCopy func(path string, opts any, env Env) (*Store, error)
	// Of returns the inside of an open store.
	Of func(store raft.LogStore) *Store
	// SnapshotsDir returns the directory of a snapstore.Store, whose package sets it, and nothing
	// for any other store or for nil.
	SnapshotsDir = func(raft.SnapshotStore) string { return "" }
)

// Backend returns what a raftboltdb.BoltStore stands on, and any other store as it is. That
// package sets it, since it imports those that ask.
var Backend = func(store any) any { return store }

// Env is the world around a store. A zero field means the real thing.
type Env struct {
	FS     vfs.FS
	Now    func() time.Time
	Random func() uint64
	// Halt stands in for the end of the process, and does not return.
	Halt func(error)
	// Manual starts no background work and no timer. The owner does that work, so
	// a run with a seeded Random replays exactly.
	Manual bool

	// Keyless opens an encrypted store without its key. Entries and values are then read
	// and written in their stored form: see Stored.
	Keyless bool
	// Eager starts large writes on their way to the disk at once, whatever the sync policy.
	Eager bool
}

// Filled returns e with the real disk, clock and random numbers where it has none.
func (e Env) Filled() Env {
	e.FS = cmp.Or[vfs.FS](e.FS, vfs.OS{})
	if e.Now == nil {
		e.Now = time.Now
	}
	if e.Random == nil {
		e.Random = random
	}
	return e
}

func random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	return binary.LittleEndian.Uint64(b[:])
}

// API is a *lowtide.Store.
type API interface {
	raft.LogStore
	raft.StableStore
	io.Closer
}

// Store is an open store from the inside.
type Store struct {
	API
	Logger hclog.Logger
	// Log reads the entries in their stored form, and leads to the stable keys and the holds.
	Log *journal.Reader
	// Journal and Retention are nil in a read-only store. KeyRingAtOpen is the key ring that
	// such a store found.
	Journal       *journal.Journal
	Retention     *retention.Keeper
	KeyRingAtOpen []byte
	// KeyWrapper is Options.Keys.
	KeyWrapper seal.Wrapper

	// Read is GetLog, but also finds what that hides from raft.
	Read func(index uint64, entry *raft.Log) error
	// Walk visits the entries from from to to of the log as it is now, each with the time
	// at which it was stored. It sees that one log to the end, or gives an error.
	Walk func(from, to uint64, visit func(entry *raft.Log, stored time.Time) error) error
	// EachKey visits the stable keys in order. The values are visit's to keep.
	EachKey func(visit func(key string, value []byte) error) error

	// AppendAt stores entries as of the given time, so that they keep their ages. The time
	// is raised to that of the previous write, and capped at now. The store must be writable.
	AppendAt func(entries []*raft.Log, stored time.Time) error
	// SetKeys is Set for many keys, with about as few flushes as for one.
	SetKeys func(pairs map[string][]byte) error
	// PromiseAttach makes other nodes' requests wait for AttachRaft however long that takes.
	// The store must be writable.
	PromiseAttach func()
}

// RaiseFlags durably adds to a writable store's feature flags.
func (s *Store) RaiseFlags(flags format.Flags) error {
	return s.Journal.StopIfFailed(s.Log.Meta().RaiseFlags(flags))
}
