package lowtide

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/internal/retention"
)

// Retention is the policy for the low water mark. With the zero value the store
// deletes exactly what raft asks it to, when raft asks.
//
// Floors keep entries that raft asked to delete. Ceilings take that back, and
// then ask raft for an early snapshot. Nothing makes the store delete an entry
// that raft has not given up, so raft's TrailingLogs is the hard minimum.
type Retention struct {
	// Snapshots is the store that raft keeps its snapshots in. Floors and holds
	// need it, to tell which entries may never have been committed.
	Snapshots raft.SnapshotStore
	// KeepForSnapshots is a floor at the oldest listed snapshot's own entry, so
	// that raft can start from that one if the newest is damaged.
	KeepForSnapshots bool
	// MinEntries is a floor under the newest so many entries.
	MinEntries uint64
	// MinAge is a floor under the entries stored less than this long ago.
	MinAge time.Duration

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

const (
	defaultCheckInterval = 15 * time.Second
	leastMaxBytes        = 512 << 10
	// segmentsPerCeiling keeps segments small beside MaxBytes, since space
	// returns a segment at a time.
	segmentsPerCeiling = 16
)

var errNoTrailing = errors.New("floors and holds need raft's TrailingLogs above 0: with none, every snapshot wipes the log")

func (r *Retention) rules() retention.Policy {
	return retention.Policy{
		KeepForSnapshots: r.KeepForSnapshots, MinEntries: r.MinEntries, MinAge: r.MinAge,
		MaxAge: r.MaxAge, MaxBytes: r.MaxBytes, MinFreeDisk: r.MinFreeDisk,
	}
}

func (r *Retention) interval() time.Duration { return cmp.Or(r.CheckInterval, defaultCheckInterval) }

func (r *Retention) validate() error {
	switch {
	case r.MinAge < 0 || r.MaxAge < 0 || r.MaxBytes < 0 || r.MinFreeDisk < 0 || r.CheckInterval < 0:
		return errors.New("Retention has a negative duration or size")
	case r.interval() < time.Millisecond:
		return fmt.Errorf("CheckInterval is %v, and the least is 1ms", r.CheckInterval)
	case r.rules().HasFloor() && r.Snapshots == nil:
		return errors.New("floors need Retention.Snapshots, to tell which entries may be uncommitted")
	case r.MaxAge > 0 && r.MinAge > r.MaxAge:
		return fmt.Errorf("MinAge %v is above MaxAge %v, so it could never be kept", r.MinAge, r.MaxAge)
	case r.MaxBytes > 0 && r.MaxBytes < leastMaxBytes:
		return fmt.Errorf("MaxBytes is %d, and a store in use needs 512 KiB", r.MaxBytes)
	}
	return nil
}

// SetRetention replaces the policy of a live store. It takes effect with the
// next DeleteRange or cleaning pass; call Purge to apply it at once. While a
// hold binds, a nil Snapshots leaves the present one in place; floors still
// need it set.
func (s *Store) SetRetention(r Retention) error {
	if err := cmp.Or(s.writable(), r.validate()); err != nil {
		return wrap(err)
	}
	if r.rules().HasFloor() && !keepsTrailing(s.requester.attached()) {
		return wrap(errNoTrailing)
	}
	s.passMu.Lock()
	defer s.passMu.Unlock()
	if r.Snapshots == nil && s.anyHoldBinds() {
		r.Snapshots = s.policy.Load().Snapshots
	}
	s.policy.Store(&r)
	s.snapshots.forget()
	s.allocator.SetLimits(s.allocatorLimits())
	s.member.SetInterval(r.interval())
	return wrap(s.settleRetention())
}

// AttachRaft gives the store the raft that runs on it, so that ceilings can ask
// for snapshots. Call it after raft.NewRaft. It refuses a raft whose
// TrailingLogs is 0 while a floor or a hold is set.
func (s *Store) AttachRaft(r *raft.Raft) error {
	if err := s.writable(); err != nil {
		return wrap(err)
	}
	if r == nil {
		return wrap(errors.New("AttachRaft needs a raft"))
	}
	if (s.policy.Load().rules().HasFloor() || s.anyHoldBinds()) && !keepsTrailing(r) {
		return wrap(errNoTrailing)
	}
	s.requester.attach(r)
	s.member.Stir()
	return nil
}

func keepsTrailing(r *raft.Raft) bool { return r == nil || r.ReloadableConfig().TrailingLogs > 0 }

func (s *Store) allocatorLimits() allocator.Limits {
	policy := s.policy.Load()
	limits := allocator.Limits{Size: s.opts.SegmentSize, Spares: s.opts.Spares, Erase: policy.Erase}
	if policy.MaxBytes > 0 {
		limits.Size = max(allocator.MinSize, min(limits.Size, policy.MaxBytes/segmentsPerCeiling))
		limits.Spares = min(limits.Spares, 1)
	}
	return limits
}
