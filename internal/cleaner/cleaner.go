// Package cleaner returns the space of deleted entries, off the caller's path. A
// [Cleaner] runs the passes of one store, and a [Pool] decides when, for one store
// or for many.
//
// A pass never decides which entries to keep. It asks its [Policy] to do that first,
// and then only recycles, moves and removes what the log no longer needs.
//
// The pass lock lets one pass run at a time. It comes before the policy's locks and
// the journal's. The pool's lock comes last, and is never held across I/O.
package cleaner

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/metrics"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Policy is the first step of a pass. It deletes what need no longer be kept, and
// says what the rest of the pass should aim for.
type Policy func() (Goal, error)

// Config is what a Cleaner keeps for life.
type Config struct {
	Life    context.Context // ends when the store begins to close
	Journal *journal.Journal
	Pool    *Pool
	Logger  hclog.Logger
	Metrics metrics.Reporter
}

// Cleaner cleans one store.
type Cleaner struct {
	Config
	passMu vfs.FairMutex
	policy Policy
	member *member // nil if no pass runs unasked

	eachRoll atomic.Bool   // a pass follows every roll
	seenSeq  atomic.Uint64 // the segment that the last append went to

	noSpace            atomic.Bool
	passes, freedBytes atomic.Uint64
	failure            atomic.Pointer[string]
}

// New returns a Cleaner that does nothing until Start.
func New(config Config) *Cleaner { return &Cleaner{Config: config, passMu: vfs.NewFairMutex()} }

// Start gives the Cleaner its policy. With an interval of zero, passes run only
// when Purge or Tick is called.
func (c *Cleaner) Start(policy Policy, interval time.Duration) {
	c.passMu.Lock() // so that the first pass finds the member set
	defer c.passMu.Unlock()
	if c.policy = policy; interval > 0 {
		reclaimable := func() int64 { return c.Journal.Space().Reclaimable() }
		c.member = c.Pool.join(job{Reclaimable: reclaimable, Clean: c.pooledPass}, interval)
	}
}

// Stop waits for the pass in progress. Config.Life must have ended.
func (c *Cleaner) Stop() {
	c.member.Leave()
	c.passMu.Lock()
	defer c.passMu.Unlock()
}

// Schedule sets the time between periodic passes, and whether one also follows each
// roll, as a limit on the log's size needs.
func (c *Cleaner) Schedule(interval time.Duration, eachRoll bool) {
	c.eachRoll.Store(eachRoll)
	c.member.SetInterval(interval)
}

// Wake asks for a pass now.
func (c *Cleaner) Wake() { c.member.Wake() }

// Changed makes periodic passes resume, if the store was at rest.
func (c *Cleaner) Changed() { c.member.Changed() }

// Deleted is Changed after a deletion. If that can free space, a pass runs now.
func (c *Cleaner) Deleted() {
	if c.Changed(); c.Journal.Head().HasDead() || c.noSpace.Load() {
		c.Wake()
	}
}

// Appended is Changed after an append with the given result. It keeps track of
// whether the disk is full.
func (c *Cleaner) Appended(err error) {
	c.Changed()
	head := c.Journal.Head()
	if rolled := c.seenSeq.Swap(head.End.Seq) != head.End.Seq; rolled && (c.eachRoll.Load() || head.HasDead()) {
		c.Wake()
	}
	switch {
	case err == nil && c.noSpace.Load():
		c.noSpace.Store(false)
		c.Logger.Info("the disk has room again")
	case errors.Is(err, vfs.ErrNoSpace):
		if !c.noSpace.Swap(true) {
			c.Logger.Error("the disk is full: appends fail until there is room", "error", err)
		}
		c.Wake()
	}
}

// MakeRoom recycles what it can for an append that found the disk full, and reports
// whether to try again.
func (c *Cleaner) MakeRoom() bool {
	c.passMu.Lock()
	defer c.passMu.Unlock()
	err := c.Journal.Commit(func(tx journal.Tx) error {
		if s := tx.State(); s.Active != nil && !s.Active.Segment.File.IsReserve() && s.Log.Live(s.Active) == 0 {
			return tx.Roll(nil)
		}
		return nil
	})
	return err == nil && c.Journal.Recycle() == nil
}

// Status is how cleaning is going.
type Status struct {
	Passes, FreedBytes uint64
	NoSpace            bool   // the last append found the disk full
	Failure            string // of the last pass
}

// Status waits for nothing.
func (c *Cleaner) Status() Status {
	status := Status{Passes: c.passes.Load(), FreedBytes: c.freedBytes.Load(), NoSpace: c.noSpace.Load()}
	if failure := c.failure.Load(); failure != nil {
		status.Failure = *failure
	}
	return status
}
