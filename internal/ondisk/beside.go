package ondisk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"golang.org/x/time/rate"

	"github.com/lowtide/lowtide/internal/storedir"
)

// beside is what a store that has a key knows of the plain state in its node's directory: the
// snapshots, and the copies that tools have left. It removes a copy only
//
//  1. once the store has nothing plain itself, and all of it has just been verified;
//  2. if package storedir finds no reason to keep it;
//  3. while the store's path still leads to the store.
type beside struct {
	found atomic.Pointer[Plain]

	mu       sync.Mutex
	noCopies bool // tools need the store's lock, so none can be added beside it
}

// Plain is the plain state that was last seen beside a store.
type Plain struct {
	Snapshots int
	Copies    []storedir.Copy
	Unseen    bool // there are snapshots that cannot be looked at
}

const (
	firstLook, longestLook = 50 * time.Millisecond, 10 * time.Second
	// removeAgainAfter is long, since each try reads the whole log.
	removeAgainAfter = time.Hour
)

// PlainBeside does no I/O.
func (s *Store) PlainBeside() Plain { return *cmp.Or(s.beside.found.Load(), &Plain{}) }

// LookBeside brings PlainBeside up to date, and returns the copies that can go.
func (s *Store) LookBeside() (useless []storedir.Copy) {
	b := &s.beside
	b.mu.Lock()
	defer b.mu.Unlock()
	state, snapshots := s.Log.Visible(), *s.snapshots.Load()
	node := storedir.Node{
		FS: s.Config.FS, Path: s.Config.Dir, Snapshots: filepath.Join(filepath.Dir(s.Config.Dir), storedir.SnapshotsDir),
		ID: s.Log.Meta().ID(), Reached: max(state.Log.Last(), max(state.Marks.Requested, 1)-1),
	}
	if own := Behind(snapshots); own != nil {
		node.Snapshots = own.Dir()
	}
	count, copies, err := node.PlainSnapshots()
	_, inMemory := snapshots.(*raft.InmemSnapshotStore)
	unseen := err != nil || !inMemory && node.MissesSnapshots(state.Marks.Requested)
	if !b.noCopies {
		// A directory that cannot be listed is one in which no tool can have worked for this user.
		stores, err := node.PlainCopies()
		b.noCopies, copies = err == nil && len(stores) == 0, append(stores, copies...)
	}
	if rafts, ok := snapshots.(*raft.FileSnapshotStore); ok && count == 0 { // its directory may be elsewhere
		listed, _ := rafts.List()
		count = len(listed)
	}
	before := s.PlainBeside()
	b.found.Store(&Plain{count, copies, unseen})
	for _, c := range copies {
		switch {
		case c.KeptBecause == "":
			useless = append(useless, c)
		case s.readOnly == nil && !slices.Contains(before.Copies, c):
			s.Config.Logger.Warn("a copy of the node's state is plain, and is kept: remove it once you do not need it",
				"path", c.Path, "because", c.KeptBecause)
		}
	}
	return useless
}

// RemoveCopies removes the plain copies that can go now. pace may be nil.
func (s *Store) RemoveCopies(ctx context.Context, pace *rate.Limiter) error {
	if len(s.LookBeside()) == 0 || s.Sealer().Mixed {
		return nil
	}
	if err := s.verify(ctx, pace); err != nil {
		return fmt.Errorf("verifying the store before its plain copies are removed: %w", err)
	}
	if err := errors.Join(s.Journal.Writable(), s.dir.InPlace()); err != nil {
		return err
	}
	defer s.LookBeside()
	var failures error
	for _, c := range s.LookBeside() {
		err := c.Remove(s.Config.FS)
		if err == nil {
			s.Config.Logger.Info("removed a plain copy of the node's state", "path", c.Path)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// WatchBeside removes plain copies in the background. It goes on looking until Stop, since a
// snapshot store without keys can add a plain snapshot at any time.
func (s *Store) WatchBeside() { s.background.Go(s.watchBeside) }

func (s *Store) watchBeside() {
	pace := rate.NewLimiter(pacedBytes, burstBytes)
	var failed time.Time
	for wait := firstLook; s.pause(wait); wait = min(wait+wait/4, longestLook) {
		if time.Since(failed) < removeAgainAfter {
			s.LookBeside()
			continue
		}
		err := s.RemoveCopies(s.Config.Life, pace)
		if err != nil && s.Log.Closed() == nil {
			failed = time.Now()
			s.Config.Logger.Warn("plain copies of the node's state stay for now", "path", s.Config.Dir, "error", err)
		}
	}
}
