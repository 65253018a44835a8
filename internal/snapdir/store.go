// Package snapdir keeps a directory of snapshots. [List] and [Read] describe them and a
// [Snapshot] reads one, beside any writer. A [Store] adds and removes them, and package
// snapstore is its public face. The state is in raft's plain layout, or in a container of
// blocks that are checked, and may be compressed and encrypted. One [Writer] makes either
// kind of [File], and one [Reader] checks it, whether it is on a disk or in a backup.
//
//  1. A directory with a snapshot's name holds a whole snapshot. One is built under
//     a temporary name, and takes another before its files are removed.
//  2. A snapshot is listed, and an older one goes, only once it is durable.
//  3. Whatever has a temporary name and no sink is removed by the next Open or Create.
//  4. No state reaches raft before its checksum has been found right.
//
// A sink's lock comes before the store's. The store's lock is held while names
// change, never while state is written, read or removed, nor while a key is wrapped.
package snapdir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/metrics"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/vfs"
)

const defaultRetain = 2

// Options are those of package snapstore, and one for tests.
type Options struct {
	Retain   int
	Compress bool
	Keys     seal.Wrapper
	Logger   hclog.Logger
	// BlockSize lets a small state take many blocks and many writes.
	BlockSize int
}

// Store is a raft.SnapshotStore.
type Store struct {
	outer  vfs.FS // what dir is looked up in
	dir    string
	held   atomic.Pointer[vfs.Dir]
	opts   Options
	closed atomic.Bool
	tried  atomic.Pointer[tried]

	life       context.Context // ends when Close begins
	endLife    context.CancelFunc
	background sync.WaitGroup
	turn       chan struct{} // is full while snapshots are being encrypted, or must not be

	mu       sync.Mutex
	writing  map[string]bool  // the IDs of the sinks that are open
	damaged  map[string]error // what reading has found, by ID
	reported map[string]bool  // the IDs whose problem has been logged
}

// Open opens the snapshots under base, in the directory that raft's store would use.
func Open(fsys vfs.FS, base string, opts Options) (*Store, error) {
	if opts.Retain < 0 {
		//nolint:staticcheck // a field's name
		return nil, fmt.Errorf("Retain is %d: at least one snapshot must be kept", opts.Retain)
	}
	opts.Retain = cmp.Or(opts.Retain, defaultRetain)
	opts.Logger = errs.LoggerOrStderr(opts.Logger)
	s := &Store{
		outer: fsys, dir: vfs.Absolute(fsys, filepath.Join(base, Dir)), opts: opts, turn: make(chan struct{}, 1),
		writing: map[string]bool{}, damaged: map[string]error{}, reported: map[string]bool{},
	}
	if err := s.hold(); err != nil {
		return nil, err
	}
	s.life, s.endLife = context.WithCancel(context.Background())
	if err := s.takeOver(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// takeOver clears up after the last process, and brings the keys up to date.
func (s *Store) takeOver() error {
	found, err := List(s.fs(), s.dir)
	if err != nil {
		return err
	}
	// Every key is tried before anything changes, so a wrong one changes nothing.
	envelopes, err := s.wrapAgain(found)
	if err != nil {
		return err
	}
	// Nothing is reaped yet, because raft has still to find out which snapshots restore.
	if err := s.tidy(func() error { return s.fs().SyncDir(s.dir, flushFound) }); err != nil {
		return err
	}
	if err := s.probe(); err != nil {
		return err
	}
	for i, snapshot := range found {
		if envelopes[i] != nil {
			// At any moment the key file opens with the old key or the current one.
			if err := meta.UpdatePair(keySpec(s.fs(), snapshot.Path), snapshot.Key, envelopes[i]); err != nil {
				return fmt.Errorf("storing the data key of snapshot %s under the current key: %w", snapshot.ID, err)
			}
		}
		strays, err := snapshot.strays()
		if len(strays) > 0 {
			err = s.locked(snapshot.ID, func(now Snapshot) error { return removeStrays(s.fs(), now) })
		}
		s.warnIf(err, "the remains of a snapshot's other layout could not be removed")
	}
	return nil
}

// wrapAgain returns a new envelope for each sealed snapshot, and nil for the others.
// It fails for what only the operator can put right.
func (s *Store) wrapAgain(found []Snapshot) ([][]byte, error) {
	envelopes := make([][]byte, len(found))
	for i, snapshot := range found {
		switch err := snapshot.Problem; {
		case errors.Is(err, errs.ErrNewerFormat), errors.Is(err, fs.ErrPermission):
			return nil, err
		case err != nil && !errors.Is(err, errs.ErrCorrupt) && s.opts.Keys != nil:
			// It may be sound, and would be lost with the previous key.
			return nil, fmt.Errorf("the key of snapshot %s cannot be checked: try again, or move %s away: %w",
				snapshot.ID, snapshot.Path, err)
		case err != nil, !snapshot.Sealed():
			continue
		}
		key, err := snapshot.DataKey(s.opts.Keys)
		if err == nil {
			envelopes[i], err = key.Wrap(s.opts.Keys)
		}
		if err != nil {
			return nil, err
		}
	}
	return envelopes, nil
}

// List implements raft.SnapshotStore.
func (s *Store) List() ([]*raft.SnapshotMeta, error) {
	if s.closed.Load() {
		return nil, errs.ErrClosed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	found, err := s.listLocked()
	if err != nil {
		return nil, err
	}
	var sound, unusable []*raft.SnapshotMeta
	for _, snapshot := range found {
		switch {
		case snapshot.Problem != nil:
			unusable = append(unusable, &snapshot.SnapshotMeta)
		case len(sound) < s.opts.Retain:
			sound = append(sound, &snapshot.SnapshotMeta)
		}
	}
	return append(sound, unusable...), nil
}

// listLocked is List with the damage that readers have found.
func (s *Store) listLocked() ([]Snapshot, error) {
	found, err := List(s.fs(), s.dir)
	for i := range found {
		snapshot := &found[i]
		snapshot.Problem = cmp.Or(snapshot.Problem, s.damaged[snapshot.ID])
		if snapshot.Problem != nil {
			s.reportLocked(snapshot.ID, snapshot.Problem)
		}
	}
	return found, err
}

func (s *Store) reportLocked(id string, problem error) {
	metrics.New("lowtide", "").Count("unusableSnapshots", 1)
	if !s.reported[id] {
		s.reported[id] = true
		s.opts.Logger.Error("a snapshot cannot be used and is listed last: take a new one", "id", id, "error", problem)
	}
}

// Open implements raft.SnapshotStore.
func (s *Store) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	snapshot, err := s.Read(id)
	if err != nil {
		return nil, nil, err
	}
	last := s.tried.Swap(nil)
	justTried := last != nil && last.id == id && time.Since(last.at) < triedFor
	state, err := snapshot.open(s.opts.Keys, !justTried)
	if errors.Is(err, errs.ErrChanged) { // which happens to a snapshot only once
		return s.Open(id)
	}
	if err != nil {
		return nil, nil, s.noteDamage(id, err)
	}
	snapshot.Size = state.file.Size
	return &snapshot.SnapshotMeta, reader{state, s, id, !justTried}, nil
}

// tried is the snapshot that has been vouched for, until the next Open.
type tried struct {
	id string
	at time.Time
}

// triedFor is how long that counts. It need only last from lowtide.Open to raft.NewRaft.
const triedFor = 10 * time.Second

// Vouch spares the next Open of the snapshot its check, if that comes soon. It is for a caller who
// has opened the snapshot only to try it. It reports false if this reader's Open was spared itself.
func (r reader) Vouch() bool {
	if r.checked {
		r.store.tried.Store(&tried{r.id, time.Now()})
	}
	return r.checked
}

// Read describes one snapshot.
func (s *Store) Read(id string) (Snapshot, error) {
	if s.closed.Load() {
		return Snapshot{}, errs.ErrClosed
	}
	return Read(s.fs(), s.dir, id)
}

// StoreOf returns the Store whose Open returned state, perhaps through a wrapper, or nil.
func StoreOf(state io.Reader) *Store {
	r, _ := state.(reader)
	return r.store
}

// noteDamage remembers err if it is damage, and returns it. Any other failure, such as
// a key service that is down, says nothing against the snapshot.
func (s *Store) noteDamage(id string, err error) error {
	if errors.Is(err, errs.ErrCorrupt) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.damaged[id] = err
		s.reportLocked(id, err)
	}
	return err
}

// reader tells the store of the damage that it meets.
type reader struct {
	io.ReadCloser
	store   *Store
	id      string
	checked bool // as a whole, by the Open that returned it
}

func (r reader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	return n, r.store.noteDamage(r.id, err)
}

func (s *Store) warnIf(err error, message string) {
	if err != nil {
		s.opts.Logger.Warn(message, "error", err)
	}
}
