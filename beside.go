package lowtide

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"golang.org/x/time/rate"

	"github.com/lowtide/lowtide/internal/private"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// beside is what a store that has a key knows of the plain state in its node's directory: the
// snapshots, and the copies that tools have left. It removes a copy only
//
//  1. once the store has nothing plain itself, and all of it has just been verified;
//  2. if package storedir finds no reason to keep it;
//  3. while the store's path still leads to the store.
type beside struct {
	fs        vfs.FS  // in which the store's path is looked up
	dir       vfs.Dir // the store's, if it writes
	snapshots atomic.Pointer[raft.SnapshotStore]
	found     atomic.Pointer[plainFound]
	watching  sync.WaitGroup

	mu       sync.Mutex
	noCopies bool // tools need the store's lock, so none can be added beside it
}

type plainFound struct {
	snapshots int
	copies    []storedir.Copy
	unseen    bool // there are snapshots that cannot be looked at
}

const (
	firstLook, longestLook = 50 * time.Millisecond, 10 * time.Second
	// removeAgainAfter is long, since each try reads the whole log.
	removeAgainAfter = time.Hour
)

// addPlainBeside completes stats without I/O.
func (s *Store) addPlainBeside(stats *Stats) {
	found := cmp.Or(s.beside.found.Load(), &plainFound{})
	stats.PlainSnapshots, stats.PlainCopies = found.snapshots, len(found.copies)
	var kept []string
	for _, c := range found.copies {
		if c.KeptBecause != "" {
			kept = append(kept, fmt.Sprintf("%s (%s)", c.Path, c.KeptBecause))
		}
	}
	stats.CopiesKept = strings.Join(kept, ", ")
	stats.Encrypted = !stats.PlainFiles && found.snapshots == 0 && len(found.copies) == 0 && !found.unseen
}

// lookBeside brings Stats up to date, and returns the copies that can go.
func (s *Store) lookBeside() (useless []storedir.Copy) {
	b := &s.beside
	b.mu.Lock()
	defer b.mu.Unlock()
	state, snapshots := s.log.Visible(), *cmp.Or(b.snapshots.Load(), new(raft.SnapshotStore))
	node := storedir.Node{
		FS: b.fs, Path: s.path, ID: s.log.Meta().ID(), Reached: max(state.Log.Last(), max(state.Marks.Requested, 1)-1),
		Snapshots: cmp.Or(private.SnapshotsDir(snapshots), filepath.Join(filepath.Dir(s.path), storedir.SnapshotsDir)),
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
	before := cmp.Or(b.found.Swap(&plainFound{count, copies, unseen}), &plainFound{})
	for _, c := range copies {
		switch {
		case c.KeptBecause == "":
			useless = append(useless, c)
		case s.readOnly == nil && !slices.Contains(before.copies, c):
			s.logger.Warn("a copy of the node's state is plain, and is kept: remove it once you do not need it",
				"path", c.Path, "because", c.KeptBecause)
		}
	}
	return useless
}

// removeCopies removes the plain copies that can go now. pace may be nil.
func (s *Store) removeCopies(ctx context.Context, pace *rate.Limiter) error {
	if len(s.lookBeside()) == 0 || s.sealer.Load().Mixed {
		return nil
	}
	if err := s.verify(ctx, pace); err != nil {
		return fmt.Errorf("verifying the store before its plain copies are removed: %w", err)
	}
	if err := errors.Join(s.journal.Writable(), s.beside.dir.InPlace()); err != nil {
		return err
	}
	defer s.lookBeside()
	var failures error
	for _, c := range s.lookBeside() {
		err := c.Remove(s.beside.fs)
		if err == nil {
			s.logger.Info("removed a plain copy of the node's state", "path", c.Path)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// watchBeside goes on until Close, since a snapshot store without keys can add a plain snapshot at any time.
func (s *Store) watchBeside() {
	pace := rate.NewLimiter(pacedBytes, burstBytes)
	var failed time.Time
	for wait := firstLook; ; wait = min(wait+wait/4, longestLook) {
		select {
		case <-s.life.Done():
			return
		case <-time.After(wait):
		}
		if time.Since(failed) < removeAgainAfter {
			s.lookBeside()
			continue
		}
		err := s.removeCopies(s.life, pace)
		if err != nil && s.life.Err() == nil {
			failed = time.Now()
			s.logger.Warn("plain copies of the node's state stay for now", "path", s.path, "error", err)
		}
	}
}
