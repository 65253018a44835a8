package journal

import (
	"slices"
	"time"

	"github.com/lowtide/lowtide/internal/format"
)

// The store's clock never follows the wall clock, since ages would jump. Where the two part, the
// clock file records by how much, and the tools then give each entry its real time.

const (
	// leastStep is how far the wall clock must move for a correction.
	leastStep = int64(time.Second)
	// settling is how long after Open a step forward means that the wall clock was wrong all along.
	// A later one more likely means that the machine was paused, while the store's clock stood still.
	settling = int64(time.Hour)
	// earliestWall is the start of 2020. A wall clock before that has lost its time, and says nothing.
	earliestWall = 1_577_836_800 * int64(time.Second)
	// mostCorrections fit one block.
	mostCorrections = 128
	// retryCorrection is the pause after the clock file could not be written.
	retryCorrection = int64(10 * time.Second)
)

// corrector keeps the clock file. It is under the write lock.
type corrector struct {
	saved   format.Corrections
	opened  int64 // the first clock that can only be of this Open
	retryAt int64
}

// next returns the corrections after the wall clock was seen at now plus offset, or nil if they stand.
func (c corrector) next(now, offset int64) format.Corrections {
	var last format.Correction
	if len(c.saved) > 0 {
		last = c.saved[len(c.saved)-1]
	}
	step := offset - last.Offset
	if -leastStep < step && step < leastStep || now+offset < earliestWall {
		return nil
	}
	from := max(c.opened, last.From)
	doubted := last.From == c.opened // the wall clock has been off since Open
	if step > 0 && now-c.opened > settling && !doubted {
		from = now
	}
	kept := slices.DeleteFunc(slices.Clone(c.saved), func(old format.Correction) bool { return old.From >= from })
	kept = append(kept, format.Correction{From: from, Offset: offset})
	return kept[max(0, len(kept)-mostCorrections):]
}

// correctLocked returns the store's clock, and records it if the wall clock has parted from it.
// No append fails for that.
func (j *Journal) correctLocked() int64 {
	c := &j.corrector
	now, wall := j.readClocks()
	next := c.next(now, wall-now)
	if next == nil || now < c.retryAt {
		return now
	}
	if err := j.Meta().SetCorrections(next); err != nil {
		c.retryAt = now + retryCorrection
		j.config.Logger.Warn("a step of the wall clock is not recorded yet, so the tools may show wrong times", "error", err)
		return now
	}
	c.saved = next
	return now
}
