package retention

import (
	"cmp"
	"errors"
	"math"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/logstate"
)

// change is one change of the log by the Keeper:
//
//	c := k.begin() // takes the Keeper's lock; what needs I/O is done now
//	for c.attempt() {
//		c.err = c.deleteRange(from, to) // under the write lock too
//	}
//	return c.finish() // waits until the frames are durable
//
// There is a second attempt only if the first finds a hold in its way. That is marked lost
// in between, with the write lock free, so that appends do not wait for it.
type change struct {
	*Keeper
	before *logstate.State
	out    outside

	tx      journal.Tx
	writing bool // tx has begun and not ended
	end     format.Position
	err     error
}

func (k *Keeper) begin() *change {
	k.mu.Lock()
	return &change{Keeper: k, before: k.journal.Head()}
}

// attempt ends the attempt before it, if any, and reports whether another has begun.
func (c *change) attempt() bool {
	if c.writing {
		c.end, c.writing = c.tx.End(), false
		below, inTheWay := errors.AsType[overrun](c.err)
		if !inTheWay {
			return false
		}
		c.err = c.loseHoldsLocked(below)
	}
	if c.err == nil {
		c.out = c.lookOutside()
		c.tx, c.err = c.journal.Begin()
		c.writing = c.err == nil
	}
	return c.writing
}

// finish waits even after an error, since frames may have been written before it.
func (c *change) finish() error {
	before, after := c.before, c.journal.Head()
	if errs.CheckInvariants && c.err == nil && after.Marks != before.Marks {
		errs.Require(c.clearOfHolds(max(after.Log.First(), after.Marks.Barrier)) == nil, "M3")
	}
	c.mu.Unlock()

	err := cmp.Or(c.err, c.journal.Await(c.end))
	if after.Marks != before.Marks || after.Log.Entries() < before.Log.Entries() {
		c.deleted()
	}
	return err
}

// outside is what the rules need to know beyond the log. It takes I/O or time to learn,
// so it is looked up before the write lock is taken.
type outside struct {
	State       // without the fields that describe the log
	free  int64 // on the disk now
}

func (k *Keeper) lookOutside() outside {
	p, out := k.policy.Load(), outside{State: State{FreeDisk: math.MaxInt64}, free: math.MaxInt64}
	if p.KeepForFollowers > 0 {
		out.Follower, out.Needs = k.cluster.Neediest(p.KeepForFollowers)
	}
	if p.MaxBytes > 0 {
		// Three segments: the log's dead start, its unwritten end and a spare.
		out.Overhead = k.journal.Space().Fixed + 3*p.tighten(k.config.Limits).Size
	}
	if p.MinFreeDisk > 0 {
		if free, err := k.journal.FreeDisk(); err != nil {
			k.config.Logger.Warn("MinFreeDisk cannot be checked", "error", err)
		} else {
			out.free, out.FreeDisk = free, free+k.journal.Space().Reclaimable()
		}
	}
	return out
}
