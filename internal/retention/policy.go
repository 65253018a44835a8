package retention

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/allocator"
)

// Policy is lowtide.Retention, which documents it. A zero field is off. The one is converted to the
// other, so the compiler keeps them alike. With an alias, go doc would show users no field.
type Policy struct {
	Snapshots        raft.SnapshotStore
	KeepForSnapshots bool
	MinEntries       uint64
	MinAge           time.Duration
	KeepForFollowers time.Duration
	MaxAge           time.Duration
	MaxBytes         int64
	MinFreeDisk      int64
	Erase            bool
	CheckInterval    time.Duration
}

const (
	defaultCheckInterval = 15 * time.Second
	leastMaxBytes        = 512 << 10
	// segmentsPerCeiling keeps segments small beside MaxBytes, since space
	// returns a segment at a time.
	segmentsPerCeiling = 16
)

func (p *Policy) hasFloor() bool {
	return p.KeepForSnapshots || p.MinEntries > 0 || p.MinAge > 0 || p.KeepForFollowers > 0
}

func (p *Policy) hasCeiling() bool { return p.MaxAge > 0 || p.MaxBytes > 0 || p.MinFreeDisk > 0 }

// interval is the time between cleaning passes.
func (p *Policy) interval() time.Duration { return cmp.Or(p.CheckInterval, defaultCheckInterval) }

// Validate returns why the policy cannot work, or nil.
func (p *Policy) Validate() error {
	switch {
	case min(p.MinAge, p.KeepForFollowers, p.MaxAge, p.CheckInterval) < 0 || min(p.MaxBytes, p.MinFreeDisk) < 0:
		return errors.New("the Retention has a negative duration or size")
	case p.interval() < time.Millisecond:
		return fmt.Errorf("CheckInterval is %v, and the least is 1ms", p.CheckInterval)
	case p.hasFloor() && p.Snapshots == nil:
		return errors.New("floors need Retention.Snapshots, to tell which entries may be uncommitted")
	case p.MaxAge > 0 && p.MinAge > p.MaxAge:
		return fmt.Errorf("MinAge %v is above MaxAge %v, so it could never be kept", p.MinAge, p.MaxAge)
	case p.MaxBytes > 0 && p.MaxBytes < leastMaxBytes:
		return fmt.Errorf("MaxBytes is %d, and a store in use needs 512 KiB", p.MaxBytes)
	}
	return nil
}

// tighten returns the limits on files that the policy leaves of the given ones.
func (p *Policy) tighten(limits allocator.Limits) allocator.Limits {
	limits.Erase = p.Erase
	if p.MaxBytes > 0 {
		limits.Size = max(allocator.MinSize, min(limits.Size, p.MaxBytes/segmentsPerCeiling))
		limits.Spares = min(limits.Spares, 1)
	}
	return limits
}
