package retention

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/internal/ondisk"
)

// snapshotList is what Policy.Snapshots last listed.
type snapshotList struct {
	listed []logstate.Snapshot // oldest first
	// oldest is the index that KeepForSnapshots keeps from, and retains how many
	// snapshots the store is taken to retain.
	oldest  uint64
	retains int
	// shortFor counts the new snapshots since the list was last that long.
	shortFor int

	failed bool
	seen   uint64 // the attached raft's latest snapshot at the time
}

// with returns the list after List has answered. A list that has become shorter may
// only have left out a snapshot that it could not read this time, so oldest stays.
// By the time more snapshots have been taken than the store retained, that one would
// be gone anyway, and the shorter list is believed.
func (l snapshotList) with(metas []*raft.SnapshotMeta) snapshotList {
	before := l.listed
	l.listed = ondisk.SnapshotsOf(metas)
	if len(l.listed) == 0 {
		return l
	}
	slices.SortFunc(l.listed, func(a, b logstate.Snapshot) int { return cmp.Compare(a.Index, b.Index) })
	if len(before) == 0 || before[len(before)-1] != l.listed[len(l.listed)-1] {
		l.shortFor++
	}
	if len(l.listed) >= l.retains || l.shortFor > l.retains {
		l.oldest, l.retains, l.shortFor = l.listed[0].Index, len(l.listed), 0
	}
	return l
}

func (l snapshotList) isShort() bool { return len(l.listed) < l.retains }

// barrier returns the barrier that the snapshots call for, or zero. A snapshot that
// is past the log, or disagrees with it in term, came from another node. The entries
// up to it are then this node's own, and may never have been committed. A damaged
// entry counts as disagreeing, so that it cannot block its own deletion.
func (l snapshotList) barrier(s *logstate.State) (barrier uint64, err error) {
	for _, snapshot := range l.listed {
		if snapshot.Index < max(s.Marks.Barrier, s.Log.First()) || snapshot.Abandoned(l.listed) {
			continue
		}
		fit, err := s.Fit(snapshot)
		if fit == logstate.Unreadable {
			return 0, err
		}
		if fit != logstate.Agrees {
			barrier = max(snapshot.Index, snapshot.Index+1) // the sum may overflow
		}
	}
	return barrier, nil
}

// marksAfterWipe returns the marks of a log that has been emptied for the newest snapshot.
// Should that be lost, only they show that the node must not start from an older one.
func (l snapshotList) marksAfterWipe() format.Marks {
	covered := logstate.Covered(l.listed)
	if covered == 0 {
		return format.Marks{}
	}
	return format.Marks{Requested: covered + 1, Effective: covered + 1}
}

// listSnapshotsLocked refreshes the list. It is not called on a timer, because raft's
// file store logs a warning for each odd directory every time.
func (k *Keeper) listSnapshotsLocked() {
	p, before := k.policy.Load(), k.snapshots
	if p.Snapshots == nil {
		return
	}
	metas, err := ondisk.ListSnapshots(p.Snapshots)
	k.snapshots.failed = err != nil
	if err != nil {
		k.config.Logger.Warn("the snapshots cannot be listed", "error", err)
		return
	}
	k.snapshots = k.snapshots.with(metas)
	if p.KeepForSnapshots && k.snapshots.isShort() && !before.isShort() {
		k.config.Logger.Warn("fewer snapshots are listed than before: "+
			"KeepForSnapshots keeps the log for a few more snapshots, in case the missing ones come back",
			"listed", len(metas), "before", before.retains, "index", before.oldest)
	}
}

// listNewSnapshotsLocked refreshes the list if the last try failed, or the attached
// raft has taken or installed a snapshot since.
func (k *Keeper) listNewSnapshotsLocked() {
	var latest uint64
	if r := k.raft.Load(); r != nil && k.policy.Load().Snapshots != nil {
		latest = attachedSnapshot(r)
	}
	if k.snapshots.failed || k.snapshots.seen != latest {
		k.snapshots.seen = latest
		k.listSnapshotsLocked()
	}
}

// newestSnapshotLocked returns the index of the snapshot that raft goes on from, or zero
// if that cannot be known.
func (k *Keeper) newestSnapshotLocked() uint64 {
	if r := k.raft.Load(); r != nil {
		return attachedSnapshot(r)
	}
	k.listSnapshotsLocked()
	if k.snapshots.failed || len(k.snapshots.listed) == 0 {
		return 0
	}
	return k.snapshots.listed[len(k.snapshots.listed)-1].Index
}

func attachedSnapshot(r *raft.Raft) uint64 {
	index, _ := strconv.ParseUint(r.Stats()["last_snapshot_index"], 10, 64) // zero means none
	return index
}
