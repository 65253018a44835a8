package lowtide

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/retention"
)

// How an entry leaves the disk:
//
//  1. Raft takes a snapshot and calls DeleteRange, which raises the requested mark.
//  2. The rules (internal/retention) place the effective mark at or below that.
//     Floors and holds keep it back, and ceilings push it on.
//  3. A cleaning pass (pass.go there) runs the rules again, and then recycles or
//     removes the segments that have no live entry. Passes run in the background,
//     and Purge runs one now.

// Purge runs one whole cleaning pass now, whatever the Cleaner's pace and
// window. It applies the retention policy and returns all the space that it can,
// spares included. If a ceiling needs a snapshot it asks raft at once, and does
// not wait for the answer.
//
// With Options.Keys, Purge also encrypts all that is still plain or under an older data
// key, and removes every file that held it. That rewrites the log once, beside other
// calls. If it is interrupted, the work goes on in the background. Last, it removes the
// plain copies beside the store, but for those that Stats.CopiesKept names.
func (s *Store) Purge(ctx context.Context) error {
	if err := s.writable(); err != nil {
		return errs.Wrap(err)
	}
	return s.readError(s.retention.Purge(ctx))
}

// Hold keeps the entry at Index, and all later ones, from raft's compaction.
type Hold struct {
	Name  string `json:"name"`
	Index uint64 `json:"index"`
	// Lost is true once the hold cannot be honoured: raft wiped the log, or
	// Stats.Barrier passed the hold. It then keeps nothing, and its
	// owner starts again from a snapshot. A store that has failed sets
	// Lost only when it is next opened.
	Lost bool `json:"lost"`
}

// Hold durably places the named hold at index, or moves it forward to there. A
// hold wins over every ceiling, and lasts until Release, whatever options the
// store is next opened with. Placing a lost hold starts it afresh.
//
// Start a hold at 2 or above. Entry 1 is only the cluster's first configuration,
// and a leader that still has it never sends a snapshot, which some followers need.
//
// It is an error to move a hold backwards, or to place it below the first
// index or Stats.Barrier. Holds need Retention.Snapshots.
func (s *Store) Hold(name string, index uint64) error {
	return s.write(func() error { return s.retention.Hold(name, index) })
}

// Release durably removes the named hold, if it exists. What it kept goes with
// the next DeleteRange or cleaning pass.
func (s *Store) Release(name string) error {
	return s.write(func() error { return s.retention.Release(name) })
}

// Holds returns the holds, sorted by name.
func (s *Store) Holds() (holds []Hold) {
	for _, hold := range s.log.Meta().Holds() {
		holds = append(holds, Hold(hold))
	}
	return holds
}

// CleanerOptions configures a Cleaner. The zero value has two workers, which
// free space at any time of day.
type CleanerOptions struct {
	// Workers is how many stores are cleaned at once. The default is 2.
	Workers int
	// DeleteBytesPerSecond paces the removal of files, over all the stores,
	// because each removal stalls the disk's other work. Encryption in the background
	// keeps step with it. The default is 256 MiB;
	// math.MaxInt64 sets no limit.
	DeleteBytesPerSecond int64
	// Window is the time of day at which space is freed.
	Window Window
	// MaxSnapshots is how many of the stores may be asking raft for a snapshot
	// at once. The default is 1. A request stops counting after ten minutes.
	MaxSnapshots int
}

// Window is a daily span of time. Start and End are times of day, as durations
// after midnight; with End before Start it spans midnight. The zero value is the
// whole day.
type Window struct {
	Start, End time.Duration
	// Location is the time zone. The default is the local one.
	Location *time.Location
}

const (
	day         = 24 * time.Hour
	defaultPace = 256 << 20
)

func (w Window) contains(t time.Time) bool {
	hour, minute, second := t.In(cmp.Or(w.Location, time.Local)).Clock()
	now := time.Duration((hour*60+minute)*60+second) * time.Second
	if w.Start < w.End {
		return w.Start <= now && now < w.End
	}
	return w.Start <= now || now < w.End
}

// Cleaner is a pool of workers that frees space for many stores, taking the one
// with the most to reclaim first. A store that is short of room, because its disk
// is full or it is over MaxBytes or MinFreeDisk, is cleaned whatever the pace and
// the window. An idle Cleaner has no goroutine. A pass that fails is logged by its store.
type Cleaner struct {
	pool    *retention.Pool // nil unless it came from NewCleaner
	invalid error           // what is wrong with its options
}

// NewCleaner returns a Cleaner to pass to Open in Options. If opts cannot work,
// Open says why.
func NewCleaner(opts CleanerOptions) *Cleaner {
	var invalid error
	switch w := opts.Window; {
	case opts.Workers < 0 || opts.DeleteBytesPerSecond < 0 || opts.MaxSnapshots < 0:
		invalid = errors.New("CleanerOptions has a negative number")
	case w.Start < 0 || w.Start >= day || w.End < 0 || w.End > day:
		invalid = errors.New("the Cleaner's Window must start and end within 24 hours after midnight")
	}
	return &Cleaner{invalid: invalid, pool: retention.NewPool(retention.PoolConfig{
		Workers: cmp.Or(opts.Workers, 2), BytesPerSecond: cmp.Or(opts.DeleteBytesPerSecond, defaultPace),
		InWindow: opts.Window.contains, Snapshots: max(1, opts.MaxSnapshots),
	})}
}

// check returns why no store can join c, or nil.
func (c *Cleaner) check() error {
	switch {
	case c.pool == nil:
		return errors.New("a Cleaner must come from NewCleaner")
	case c.pool.Closed():
		return errors.New("the Cleaner is closed")
	}
	return c.invalid
}

// Close makes the Cleaner refuse new stores. Those that are still open clean for
// themselves from then on. It returns nil.
func (c *Cleaner) Close() error {
	if c.pool != nil {
		c.pool.Close()
	}
	return nil
}

// CleanerStats are a Cleaner's figures.
type CleanerStats struct {
	// Stores is how many stores use the Cleaner. Of those, Waiting are due a
	// pass and Running are in one.
	Stores  int `json:"stores"`
	Waiting int `json:"waiting"`
	Running int `json:"running"`
	// Passes counts the passes run, and Failures those that ended in an error.
	Passes   uint64 `json:"passes"`
	Failures uint64 `json:"failures"`
	// PassTime is the time spent in passes.
	PassTime time.Duration `json:"pass_time_ns"`
	// FreedBytes is the size of the segment files removed.
	FreedBytes uint64 `json:"freed_bytes"`
	// SnapshotRequests counts the snapshots that the stores asked raft for.
	SnapshotRequests uint64 `json:"snapshot_requests"`
}

// Stats returns the Cleaner's figures.
func (c *Cleaner) Stats() CleanerStats {
	if c.pool == nil {
		return CleanerStats{}
	}
	return CleanerStats(c.pool.Stats())
}
