// Package retention decides which entries the log keeps. The rules are pure
// functions (rules.go, remedy.go, belief.go). A [Keeper] gathers the facts for them and has the
// journal record the outcome (mark.go). It owns the policy, the holds, the list of
// raft's snapshots, and the requests for new ones.
//
// The Keeper's lock covers every change that can take entries away from a hold, and
// every change of the holds. It comes before the journal's commit lock, so an
// ordinary append never waits for it. The lock of the requests is never held across
// I/O.
package retention

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/internal/cleaner"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Config is what a Keeper keeps for life.
type Config struct {
	// Cleaner is told when a pass has work to do. The Keeper works on its journal, and
	// shares its logger and pool.
	Cleaner *cleaner.Cleaner
	Cluster Cluster
	// Limits are those on files, before a policy tightens them.
	Limits allocator.Limits
	// FreeDisk returns the room on the store's disk.
	FreeDisk func() (int64, error)
}

// Cluster is what the transport wrapper knows.
type Cluster interface {
	// Neediest returns the member that needs the oldest entry, of those that have been
	// heard from within patience. The ID is empty if there is none.
	Neediest(patience time.Duration) (id string, index uint64)
}

// Keeper applies a policy and the holds to one store's log.
type Keeper struct {
	config   Config
	cleaner  *cleaner.Cleaner
	journal  *journal.Journal
	policy   atomic.Pointer[Policy]
	raft     atomic.Pointer[raft.Raft]
	keptBy   atomic.Pointer[Reason]
	belief   atomic.Pointer[belief]
	requests requests

	lastAtOpen uint64 // the log's last index

	mu          vfs.FairMutex
	snapshots   snapshotList
	warnedOfOne bool // of a hold that keeps entry 1
}

var errNoTrailing = errors.New("floors and holds need raft's TrailingLogs above 0: with none, every snapshot wipes the log")

// New returns a Keeper. Call SetPolicy before anything else.
func New(config Config) *Keeper {
	k := &Keeper{config: config, cleaner: config.Cleaner, journal: config.Cleaner.Journal, mu: vfs.NewFairMutex()}
	k.lastAtOpen = k.journal.Visible().Log.Last()
	k.policy.Store(&Policy{})
	k.keptBy.Store(&Reason{})
	k.belief.Store(&belief{})
	k.belief.Store(k.beliefAtOpen())
	return k
}

// SetPolicy replaces the policy, which must be valid. The mark follows with the next
// deletion or cleaning pass.
func (k *Keeper) SetPolicy(p Policy) error {
	if p.hasFloor() && !keepsTrailing(k.raft.Load()) {
		return errNoTrailing
	}
	return k.commit(func() {
		if p.Snapshots == nil && k.anyHoldBinds() {
			p.Snapshots = k.policy.Load().Snapshots
		}
		k.policy.Store(&p)
		k.journal.Allocator.SetLimits(p.tighten(k.config.Limits))
		k.cleaner.Schedule(p.Interval(), p.hasCeiling())
		k.snapshots = snapshotList{} // the policy may name another snapshot store
		k.listSnapshotsLocked()
		k.warnOfOneLocked()
	}, k.settleLocked)
}

// Attach gives the Keeper the raft that runs on the store. wrapped says whether that has the wrapper.
func (k *Keeper) Attach(r *raft.Raft, wrapped bool) error {
	if (k.policy.Load().hasFloor() || k.anyHoldBinds()) && !keepsTrailing(r) {
		return errNoTrailing
	}
	if k.policy.Load().KeepForFollowers > 0 && !wrapped {
		k.cleaner.Logger.Warn("KeepForFollowers keeps nothing: raft's transport did not come from Store.Transport")
	}
	k.raft.Store(r)
	k.requests.forgetPast()
	k.cleaner.Changed()
	return nil
}

func keepsTrailing(r *raft.Raft) bool { return r == nil || r.ReloadableConfig().TrailingLogs > 0 }

// Status is what stands between the log and its policy.
type Status struct {
	KeptBy           Reason
	CeilingUnmet     string
	SnapshotFailure  string
	SnapshotRequests uint64
}

// Status waits for no I/O.
func (k *Keeper) Status() Status {
	q := &k.requests
	q.mu.Lock()
	defer q.mu.Unlock()
	status := Status{SnapshotFailure: q.failure, SnapshotRequests: q.count}
	if q.obstacle.Cause != "" {
		status.CeilingUnmet = string(q.ceiling) + ": " + q.obstacle.String()
	}
	if marks := k.journal.Visible().Marks; marks.Effective < marks.Requested {
		status.KeptBy = *k.keptBy.Load()
	}
	return status
}
