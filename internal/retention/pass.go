package retention

import (
	"cmp"
	"context"
	"time"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/internal/errs"
)

// goal is what the rules have decided for one pass.
type goal struct {
	Decision
	policy    *Policy
	diskShort bool // the disk has less room than MinFreeDisk
}

// unlimited permits a pass at any time and pace.
var unlimited = Permit{Periodic: true, InWindow: true, Allow: func(int64) bool { return true }}

// Purge runs a pass now that returns all the space it can. In a store that has a key, it
// then brings everything under the newest data key, and removes the plain copies beside it.
func (k *Keeper) Purge(ctx context.Context) error {
	_, err := k.pass(ctx, unlimited, true)
	if err != nil || k.store.Sealer() == nil {
		return err
	}
	k.chore.hurried.Store(k.store.Sealer().DataKeys() > 1)
	if k.choreDue() {
		if err := k.runChore(ctx, func() bool { return false }); err != nil {
			return err
		}
		if _, err := k.pass(ctx, unlimited, true); err != nil {
			return err
		}
	}
	return k.store.RemoveCopies(ctx, nil)
}

// Tick runs a periodic pass now, and then one step of the chore, if that is due. It stands
// in for the pool under ondisk.Env.Manual.
func (k *Keeper) Tick() error {
	_, err := k.pass(k.config.Life, unlimited, false)
	if err == nil {
		_, err = k.step(unlimited, true)
	}
	return err
}

// pooledPass is the pass that the pool runs.
func (k *Keeper) pooledPass(permit Permit) result {
	outcome, err := k.pass(k.config.Life, permit, false)
	switch {
	case k.journal.Writable() != nil:
		outcome.Quiet, outcome.Failed = true, k.journal.Err() != nil
	case err != nil:
		outcome.Quiet, outcome.Failed = false, true
		k.config.Logger.Warn("a cleaning pass failed", "error", err)
	default:
		k.wakeChore()
	}
	return outcome
}

// pass moves the mark, frees what lies below it, and asks for a snapshot if that is too little.
func (k *Keeper) pass(ctx context.Context, permit Permit, purge bool) (outcome result, err error) {
	k.passMu.Lock()
	defer k.passMu.Unlock()
	if err := cmp.Or(k.journal.Writable(), ctx.Err()); err != nil {
		return outcome, err
	}
	defer func(start time.Time) {
		var failure string
		if err != nil && ctx.Err() == nil {
			failure = err.Error()
		}
		k.passFailure.Store(failure)
		k.passes.Add(1)
		k.config.Metrics.Since("clean", start)
	}(time.Now())

	before := k.journal.Head().End
	g, err := k.moveMark()
	if err != nil {
		return outcome, err
	}
	idle := k.journal.Idle() >= g.policy.interval()
	if k.shortOfRoom(g) {
		permit.InWindow, permit.Allow = true, unlimited.Allow
	}
	if permit.InWindow {
		outcome.Freed, err = k.freeSpace(ctx, permit, g, idle || purge)
	}
	k.pursueCeiling(g.Decision, k.shortOfRoom(g), purge)
	k.journal.RetryIndexes() // one that found no room may find some now

	head := k.journal.Head()
	foundNothing := head.End == before && !head.HasDead()
	outcome.Quiet = foundNothing && idle && permit.Periodic && permit.InWindow && !k.mustWatch(g)
	return outcome, cmp.Or(err, k.journal.RecordFlush())
}

// mustWatch reports whether the rules may have work later though nothing is written. Entries
// age, and an install can overrun a hold without any call on the store.
func (k *Keeper) mustWatch(g goal) bool {
	return g.KeptBy != "" || g.policy.hasCeiling() || k.anyHoldBinds() && k.raft.Load() != nil
}

func (k *Keeper) shortOfRoom(g goal) bool {
	return k.noSpace.Load() || g.diskShort || g.policy.MaxBytes > 0 && k.journal.Space().Disk > g.policy.MaxBytes
}

// freeSpace recycles the dead segments, empties those that are worth it, and
// removes the files that are not needed as spares.
func (k *Keeper) freeSpace(ctx context.Context, permit Permit, g goal, idle bool) (freed int64, err error) {
	if idle {
		k.journal.Allocator.Resize(allocator.MinSize)
	}
	if err := k.journal.Recycle(); err != nil {
		return 0, err
	}
	// Moves wait until the pace has let the large spares go. Entries that were
	// moved into one of those would only have to be moved again.
	freed, refused, stuck := k.trim(ctx, permit, idle || g.diskShort)
	if refused || ctx.Err() != nil {
		return freed, cmp.Or(ctx.Err(), stuck)
	}

	need := spaceNeed{
		// Erasing copies up to a segment, so it is left to the periodic passes.
		Erase:   g.policy.Erase && permit.Periodic,
		Idle:    idle,
		Short:   k.shortOfRoom(g),
		Sliding: g.KeptBy != "" && g.Ceiling == "",
		MinSize: allocator.LeastSize(k.journal.Head().CheckpointSize(0)),
		MaxSize: g.policy.tighten(k.config.Limits).Size,
	}
	moved, moveErr := k.moveLive(ctx, need)
	if errs.OnlyFull(moveErr) && !need.Erase {
		moveErr = nil // moving saves space, and nothing was promised
	}
	if moved {
		err = k.journal.Recycle()
	}
	if moved && err == nil {
		var more int64
		more, _, stuck = k.trim(ctx, permit, idle)
		freed, err = freed+more, ctx.Err()
	}
	if err == nil && need.Erase {
		err = k.journal.FlushRemovals()
	}
	return freed, cmp.Or(moveErr, err, stuck)
}

// trim removes the files that are not needed as spares, or all spares, until permit refuses.
// stuck is about the files that cannot be removed, which stop no other.
func (k *Keeper) trim(ctx context.Context, permit Permit, all bool) (freed int64, refused bool, stuck error) {
	freed, stuck = k.journal.Allocator.Trim(all, func(bytes int64) bool {
		refused = ctx.Err() != nil || !permit.Allow(bytes)
		return !refused
	})
	k.freedBytes.Add(uint64(freed))
	return freed, refused, stuck
}
