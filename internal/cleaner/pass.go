package cleaner

import (
	"cmp"
	"context"
	"time"

	"github.com/lowtide/lowtide/allocator"
	"github.com/lowtide/lowtide/internal/errs"
)

// Goal is what a Policy wants of one pass.
type Goal struct {
	// IdleAfter is how long without an append makes the store idle.
	IdleAfter time.Duration
	// MaxBytes limits the size of the store's files, unless it is zero, and
	// SegmentSize that of a regular segment.
	MaxBytes, SegmentSize int64
	// DiskShort is set if the disk has less room than it should.
	DiskShort bool
	// Erase and Sliding are as in Effort.
	Erase, Sliding bool
	// Watch is set if the policy may have work later even if nothing is written.
	Watch bool
	// Review is the last step of the pass. short says whether the store is still
	// short of room, and urgent that the user asked for this pass.
	Review func(short, urgent bool)
}

// unlimited permits a pass at any time and pace.
var unlimited = Permit{Periodic: true, InWindow: true, Allow: func(int64) bool { return true }}

// Purge runs a pass now that returns all the space it can.
func (c *Cleaner) Purge(ctx context.Context) error {
	_, err := c.pass(ctx, unlimited, true)
	return err
}

// Tick runs a periodic pass now.
func (c *Cleaner) Tick() error {
	_, err := c.pass(c.Life, unlimited, false)
	return err
}

// pooledPass is the pass that the pool runs.
func (c *Cleaner) pooledPass(permit Permit) result {
	outcome, err := c.pass(c.Life, permit, false)
	switch {
	case c.Journal.Writable() != nil:
		outcome.Quiet, outcome.Failed = true, c.Journal.Err() != nil
	case err != nil:
		outcome.Quiet, outcome.Failed = false, true
		c.Logger.Warn("a cleaning pass failed", "error", err)
	}
	return outcome
}

// pass applies the policy, and returns the space that the log no longer needs.
func (c *Cleaner) pass(ctx context.Context, permit Permit, purge bool) (outcome result, err error) {
	c.passMu.Lock()
	defer c.passMu.Unlock()
	if err := cmp.Or(c.Journal.Writable(), ctx.Err()); err != nil {
		return outcome, err
	}
	defer func(start time.Time) {
		var failure string
		if err != nil && ctx.Err() == nil {
			failure = err.Error()
		}
		c.failure.Store(&failure)
		c.passes.Add(1)
		c.freedBytes.Add(uint64(outcome.Freed))
		c.Metrics.Since("clean", start)
	}(time.Now())

	before := c.Journal.Head().End
	goal, err := c.policy()
	if err != nil {
		return outcome, err
	}
	idle := c.Journal.Idle() >= goal.IdleAfter
	if c.shortOfRoom(goal) {
		permit.InWindow, permit.Allow = true, unlimited.Allow
	}
	if permit.InWindow {
		outcome.Freed, err = c.freeSpace(ctx, permit, goal, idle || purge)
	}
	goal.Review(c.shortOfRoom(goal), purge)
	c.Journal.RetryIndexes() // one that found no room may find some now

	head := c.Journal.Head()
	outcome.Quiet = idle && permit.Periodic && permit.InWindow && !goal.Watch && head.End == before && !head.HasDead()
	return outcome, cmp.Or(err, c.Journal.RecordFlush())
}

func (c *Cleaner) shortOfRoom(goal Goal) bool {
	return c.noSpace.Load() || goal.DiskShort || goal.MaxBytes > 0 && c.Journal.Space().Disk > goal.MaxBytes
}

// freeSpace recycles the dead segments, empties those that are worth it, and
// removes the files that are not needed as spares.
func (c *Cleaner) freeSpace(ctx context.Context, permit Permit, goal Goal, idle bool) (freed int64, err error) {
	files, refused := c.Journal.Allocator, false
	var stuck error // the files that cannot be removed, which stop nothing else
	defer func() { err = cmp.Or(err, stuck) }()
	trim := func(all bool) error {
		if err := c.Journal.Recycle(); err != nil {
			return err
		}
		n, refusals := files.Trim(all, func(bytes int64) bool {
			refused = ctx.Err() != nil || !permit.Allow(bytes)
			return !refused
		})
		freed, stuck = freed+n, refusals
		return ctx.Err()
	}
	if idle {
		files.Resize(allocator.MinSize)
	}
	// Moves wait until the pace has let the large spares go. Entries that were
	// moved into one of those would only have to be moved again.
	if err := trim(idle || goal.DiskShort); err != nil || refused {
		return freed, err
	}

	effort := Effort{
		// Erasing copies up to a segment, so it is left to the periodic passes.
		Erase: goal.Erase && permit.Periodic, Idle: idle, Short: c.shortOfRoom(goal), Sliding: goal.Sliding,
		MinSize: allocator.LeastSize(c.Journal.Head().CheckpointSize(0)), MaxSize: goal.SegmentSize,
	}
	moved, moveErr := c.moveLive(ctx, effort)
	if errs.OnlyFull(moveErr) && !effort.Erase {
		moveErr = nil // moving saves space, and nothing was promised
	}
	if moved {
		err = trim(idle)
	}
	if err == nil && effort.Erase {
		err = c.Journal.FlushRemovals()
	}
	return freed, cmp.Or(moveErr, err)
}
