package lowtide

import (
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/retention"
)

// Retention says which entries the log keeps. With the zero value the store
// compacts exactly what raft asks it to, when raft asks.
//
// A floor keeps entries that raft asked to delete. A ceiling overrules the floors,
// and if that is not enough it asks raft for an early snapshot. No setting makes the
// store delete an entry that raft did not ask it to, so raft's TrailingLogs is the
// hard minimum.
type Retention struct {
	// Snapshots is the store that raft keeps its snapshots in. Floors and holds
	// need it, to tell which entries may never have been committed. With it, Open
	// gives ErrCorrupt for a node that raft would start on an older state than it has
	// acknowledged, as when its newest snapshot is damaged or its store was deleted.
	Snapshots raft.SnapshotStore
	// KeepForSnapshots is a floor at the oldest listed snapshot's own entry, so
	// that raft can start from that one if the newest is damaged.
	KeepForSnapshots bool
	// MinEntries is a floor that keeps this many of the newest entries.
	MinEntries uint64
	// MinAge is a floor that keeps the entries stored less than this long ago.
	MinAge time.Duration
	// KeepForFollowers is a floor, on the leader, that keeps the entries that any member
	// still needs, unless that member has not been heard from for this long. A
	// follower that is restoring a snapshot can then go on from the log. It needs
	// Transport and AttachRaft.
	KeepForFollowers time.Duration

	// MaxAge is a ceiling on how long ago an entry was stored.
	MaxAge time.Duration
	// MaxBytes is a ceiling on the size of all of the store's files, at least
	// 512 KiB. Like every ceiling, it never refuses an append.
	MaxBytes int64
	// MinFreeDisk is a ceiling that applies while the disk has less room than this.
	MinFreeDisk int64

	// Erase makes each periodic cleaning pass, and Purge, remove every file that
	// holds bytes of a deleted entry. Copies in ConfigurationHistory stay.
	Erase bool
	// CheckInterval is the time between cleaning passes. The default is 15 s.
	CheckInterval time.Duration
}

// SetRetention replaces the policy of a live store. It takes effect with the
// next DeleteRange or cleaning pass; call Purge to apply it at once. Floors need
// Snapshots to be set in r. Holds do not: while there is one that is not lost, a
// nil Snapshots leaves the present one in place. A store that gets its Snapshots
// here, before its log has changed, refuses the nodes that Open would.
func (s *Store) SetRetention(r Retention) error {
	if err := (*retention.Policy)(&r).Validate(); err != nil {
		return errs.Wrap(err)
	}
	return s.write(func() error { return s.setRetention(r) })
}

func (s *Store) setRetention(r Retention) error {
	if err := s.contents.SetSnapshots(r.Snapshots); err != nil {
		return err
	}
	return s.retention.SetPolicy(retention.Policy(r))
}

// AttachRaft gives the store the raft that runs on it. Ceilings need that to ask for
// snapshots, and so do Transport and Committed. Call it as soon as raft.NewRaft has
// returned. It refuses a raft that has another store's log or Transport, and one whose
// TrailingLogs is 0 while a floor or a hold is set.
func (s *Store) AttachRaft(r *raft.Raft) error {
	if r == nil {
		return errs.Wrap(errors.New("AttachRaft needs a raft"))
	}
	return s.write(func() error {
		attachment, err := s.replication.Identify(r)
		if err != nil {
			return err
		}
		if err := s.retention.Attach(r, attachment.Wrapped()); err != nil {
			return err
		}
		return s.replication.Attach(attachment, s.retention.Supersede)
	})
}
