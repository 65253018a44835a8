// Package snapstore keeps raft's snapshots in files. It takes the place of
// raft.FileSnapshotStore, in the same directory, and can compress and encrypt:
//
//	snapshots, err := snapstore.Open(dir, snapstore.Options{Compress: true})
//
// It reads what raft's store wrote, and with neither Compress nor Keys it writes what
// raft's store reads. With either it writes a container of checked blocks, on which
// raft's store fails with an error; "lowtide export" turns that back.
//
// A snapshot that is cancelled, fails or is cut short by a crash leaves nothing behind.
// An older one is removed only once the newer is durable. One that is found damaged is
// logged and listed last, so that a leader stops sending it.
//
// Errors match lowtide.ErrCorrupt, ErrWrongKey, ErrNoSpace and ErrNewerFormat where
// those apply. It works with any log store.
package snapstore

import (
	"fmt"
	"io"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/snapdir"
)

// Options configures a Store. Every field may change from one Open to the next, but
// an encrypted snapshot needs its key for as long as it is kept.
type Options struct {
	// Retain is how many snapshots are kept. The default is 2.
	Retain int
	// Compress compresses the state of new snapshots with zstd.
	Compress bool
	// Keys encrypts the state of new snapshots, each with a data key of its own. Their
	// index, term, size and membership stay readable. Snapshots that were taken without
	// Keys are encrypted in the background, and keep their IDs.
	Keys lowtide.KeyWrapper
	// Logger receives warnings and errors. With nil they go to standard error, where
	// raft's go by default. hclog.NewNullLogger silences them.
	Logger hclog.Logger
}

// Store is a raft.SnapshotStore. It is safe for concurrent use.
type Store struct {
	door
	dir *snapdir.Store
}

// door is how packages lowtide, backup and raftnode get from a Store to its directory.
type door = ondisk.SnapshotsDoor

var _ raft.SnapshotStore = (*Store)(nil)

// Open opens the snapshots in the directory "snapshots" under dir, which is the dir
// that raft.NewFileSnapshotStore takes. It makes both if need be. Only one Store should
// have them at a time: Open removes unfinished snapshots, so another's would fail.
//
// Open wraps the data key of each encrypted snapshot again with the current key. That
// needs no free space. If Keys does not unwrap them all, Open changes nothing and
// returns lowtide.ErrWrongKey.
func Open(dir string, opts Options) (*Store, error) {
	env := ondisk.EnvOf(opts.Logger)
	store, err := snapdir.Open(env.FS, dir, snapdir.Options{
		Retain: opts.Retain, Compress: opts.Compress, Keys: opts.Keys, Logger: opts.Logger, BlockSize: env.BlockSize,
	})
	if err != nil {
		return nil, wrap(err)
	}
	store.Start()
	s := &Store{dir: store}
	s.door = ondisk.NewSnapshotsDoor(s, store)
	return s, nil
}

// Create begins a snapshot. It exists, durably, once the sink's Close has returned nil.
// After a failed Write or a Cancel, Close always returns an error, so raft never
// compacts the log for a snapshot that was not stored.
//
// It refuses a snapshot that follows one of a later term, as a node takes whose store was
// deleted. Raft would list that behind the older one, and compact the log for it all the same.
func (s *Store) Create(version raft.SnapshotVersion, index, term uint64, configuration raft.Configuration,
	configurationIndex uint64, transport raft.Transport,
) (raft.SnapshotSink, error) {
	sink, err := s.dir.Create(version, index, term, configuration, configurationIndex, transport)
	return sink, wrap(err)
}

// List returns up to Retain snapshots, newest first, and after them any that are known
// to be damaged or that cannot be read. Damage to the state is known once Open or its
// reader has met it. Size is the length of the state, not of its file.
func (s *Store) List() ([]*raft.SnapshotMeta, error) {
	listed, err := s.dir.List()
	return listed, wrap(err)
}

// Open returns a snapshot's description and its state. It first reads the whole file, and
// fails if that is damaged, as raft's store does.
func (s *Store) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	meta, state, err := s.dir.Open(id)
	return meta, state, wrap(err)
}

// Close stops encrypting plain snapshots, which goes on at the next Open. It also
// lets go of the directory, which the Store holds open so that it keeps to its own
// snapshots even if the path comes to mean another. Call it after raft has shut down.
// A Store that is never closed loses nothing, and the garbage collector lets go for it.
func (s *Store) Close() error { return wrap(s.dir.Close()) }

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("snapstore: %w", err)
}
