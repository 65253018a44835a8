package lowtide

import (
	"cmp"
	"slices"
	"sync"

	"github.com/hashicorp/raft"
)

// snapshotList is what Retention.Snapshots last listed.
type snapshotList struct {
	listing sync.Mutex // held across List, so that an old answer cannot replace a newer

	mu      sync.Mutex
	listed  []*raft.SnapshotMeta
	longest int
	// oldest is the index of the oldest snapshot in the latest list that was as
	// long as any. A shorter list may have omitted one that it could not read.
	oldest uint64
	failed bool
	seen   string // the attached raft's latest snapshot at the time
}

// listSnapshots refreshes the list. It is not called on a timer, because raft's
// file store logs a warning for each odd directory every time.
func (s *Store) listSnapshots() {
	store := s.policy.Load().Snapshots
	if store == nil {
		return
	}
	l := &s.snapshots
	l.listing.Lock()
	defer l.listing.Unlock()
	listed, err := store.List()

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failed = err != nil; l.failed {
		s.opts.Logger.Warn("the snapshots cannot be listed", "error", err)
		return
	}
	l.listed = nil
	for _, snapshot := range listed {
		if snapshot != nil {
			l.listed = append(l.listed, &raft.SnapshotMeta{Index: snapshot.Index, Term: snapshot.Term})
		}
	}
	if len(l.listed) > 0 && len(l.listed) >= l.longest {
		l.longest = len(l.listed)
		l.oldest = slices.MinFunc(l.listed, func(a, b *raft.SnapshotMeta) int { return cmp.Compare(a.Index, b.Index) }).Index
	}
}

// listSnapshotsIfChanged refreshes the list if the last try failed, or the
// attached raft has taken or installed a snapshot since.
func (s *Store) listSnapshotsIfChanged() {
	if s.policy.Load().Snapshots == nil {
		return
	}
	var latest string
	if r := s.requester.attached(); r != nil {
		latest = r.Stats()["last_snapshot_index"]
	}
	l := &s.snapshots
	l.mu.Lock()
	changed := l.failed || l.seen != latest
	l.seen = latest
	l.mu.Unlock()
	if changed {
		s.listSnapshots()
	}
}

func (l *snapshotList) current() (listed []*raft.SnapshotMeta, oldest uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.listed, l.oldest
}

// forget starts again, for a policy that may name another snapshot store.
func (l *snapshotList) forget() {
	l.listing.Lock()
	defer l.listing.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listed, l.longest, l.oldest = nil, 0, 0
}
