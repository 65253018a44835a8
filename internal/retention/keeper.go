// Package retention decides which entries the log keeps, and then frees the space of the rest.
//
//   - The rules are pure functions (rules.go, remedy.go, belief.go). A [Keeper] gathers the facts
//     for them, and has the journal record the mark (mark.go, install.go, change.go). It owns the policy,
//     the holds, the list of raft's snapshots, and the requests for new ones.
//   - A cleaning pass (pass.go) moves the mark in the same way. Then it recycles, moves and
//     removes what lies below it. A [Pool] decides when, for one store or for many.
//   - Between the passes, the pool runs the steps of one long chore (chore.go). That rids the
//     store of what is plain or under an older data key (reseal.go).
//
// The locks, in the order in which they are taken:
//
//  1. The pass lock lets one pass run at a time.
//  2. The Keeper's lock covers every change that can take entries away from a hold, and every
//     change of the holds. An ordinary append never waits for it.
//  3. The journal's locks.
//  4. The locks of the requests and of the pool, which are never held across I/O.
package retention

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/replication"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Cluster is what the Keeper asks of the layer below it.
type Cluster interface {
	// Neediest returns the member that needs the oldest entry, of those that have been
	// heard from within patience. The ID is empty if there is none.
	Neediest(patience time.Duration) (id string, index uint64)
}

var _ Cluster = (*replication.Node)(nil)

// Keeper applies a policy and the holds to one store's log, and cleans the store.
type Keeper struct {
	store   *ondisk.Store
	config  *ondisk.Config   // the store's
	journal *journal.Journal // the store's
	cluster Cluster
	pool    *Pool

	policy atomic.Pointer[Policy]
	raft   atomic.Pointer[raft.Raft]
	belief atomic.Pointer[belief]
	// checkedTerm is that of the last batch which passed CheckTerm, and raftsTerm the last that was set since Open.
	checkedTerm, raftsTerm atomic.Uint64
	requests               requests

	mu          vfs.FairMutex
	snapshots   snapshotList
	warnedOfOne bool // of a hold that keeps entry 1

	passMu  vfs.FairMutex
	member  *member
	seenSeq atomic.Uint64 // the segment that the last append went to
	noSpace atomic.Bool   // that append found the disk full
	chore   chore

	passes, freedBytes  atomic.Uint64
	keptBy, passFailure text
}

// text is a string that is safe for concurrent use.
type text struct{ value atomic.Value }

func (t *text) Store(s string) { t.value.Store(s) }

func (t *text) Load() string {
	s, _ := t.value.Load().(string)
	return s
}

var errNoTrailing = errors.New("floors and holds need raft's TrailingLogs above 0: with none, every snapshot wipes the log")

// New returns a Keeper. Call SetPolicy before anything else.
func New(store *ondisk.Store, cluster Cluster, pool *Pool) *Keeper {
	k := &Keeper{
		store: store, config: &store.Config, journal: store.Journal, cluster: cluster, pool: pool,
		mu: vfs.NewFairMutex(), passMu: vfs.NewFairMutex(),
	}
	k.member = &member{pool: pool, clean: k.pooledPass, reclaimable: func() int64 { return k.journal.Space().Reclaimable() }}
	k.chore.member = &member{pool: pool, clean: k.pooledStep, reclaimable: func() int64 { return 0 }, isChore: true}
	k.policy.Store(&Policy{})
	k.belief.Store(k.beliefAtOpen())
	return k
}

// SetPolicy replaces the policy, which must be valid. The mark follows with the next
// deletion or cleaning pass.
func (k *Keeper) SetPolicy(p Policy) error {
	if p.hasFloor() && !keepsTrailing(k.raft.Load()) {
		return errNoTrailing
	}
	c := k.begin()
	if p.Snapshots == nil && k.anyHoldBinds() {
		p.Snapshots = k.policy.Load().Snapshots
	}
	k.policy.Store(&p)
	k.journal.Allocator.SetLimits(p.tighten(k.config.Limits))
	k.member.SetInterval(p.interval())
	k.chore.member.SetInterval(p.interval())
	k.snapshots = snapshotList{} // the policy may name another snapshot store
	k.listSnapshotsLocked()
	k.warnOfOneLocked()
	for c.attempt() {
		c.err = c.settle()
	}
	return c.finish()
}

// Attach gives the Keeper the raft that runs on the store. wrapped says whether that has the wrapper.
func (k *Keeper) Attach(r *raft.Raft, wrapped bool) error {
	if (k.policy.Load().hasFloor() || k.anyHoldBinds()) && !keepsTrailing(r) {
		return errNoTrailing
	}
	if k.policy.Load().KeepForFollowers > 0 && !wrapped {
		k.config.Logger.Warn("KeepForFollowers keeps nothing: raft's transport did not come from Store.Transport")
	}
	k.raft.Store(r)
	k.requests.forgetPast()
	k.member.Changed()
	return nil
}

func keepsTrailing(r *raft.Raft) bool { return r == nil || r.ReloadableConfig().TrailingLogs > 0 }

// Status is how retention and cleaning are going. lowtide.Stats documents the fields.
type Status struct {
	KeptBy, CeilingUnmet, SnapshotFailure, PassFailure string
	SnapshotRequests, Passes, FreedBytes               uint64
	NoSpace                                            bool
}

// Status waits for no I/O.
func (k *Keeper) Status() Status {
	q := &k.requests
	q.mu.Lock()
	defer q.mu.Unlock()
	status := Status{
		CeilingUnmet: q.unmet, SnapshotFailure: q.failure, SnapshotRequests: q.count,
		Passes: k.passes.Load(), FreedBytes: k.freedBytes.Load(), NoSpace: k.noSpace.Load(),
		PassFailure: cmp.Or(k.passFailure.Load(), k.chore.failure.Load()),
	}
	if marks := k.journal.Visible().Marks; marks.Effective < marks.Requested {
		status.KeptBy = k.keptBy.Load()
	}
	return status
}
