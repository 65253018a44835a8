package ondisk

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hashicorp/raft"
	"golang.org/x/time/rate"

	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/logstate"
	"github.com/lowtide/lowtide/segment"
)

// Verify is lowtide.Store.Verify.
func (s *Store) Verify(ctx context.Context) error { return s.verify(ctx, nil) }

// VerifyEntries checks only the live entries.
func (s *Store) VerifyEntries() error { return s.verifyEntries(s.Config.Life, nil) }

// verify pins nothing, since it may take long and what is deleted meanwhile cannot matter.
func (s *Store) verify(ctx context.Context, pace *rate.Limiter) error {
	err := s.verifyEntries(ctx, pace)
	if err == nil {
		err = s.verifySegments(ctx, pace)
	}
	if err == nil {
		opener := s.opener()
		err = s.Log.Meta().VerifyEach(ctx, func(key string, value []byte) error {
			_, err := s.openValue(opener, key, value)
			return cmp.Or(err, spend(ctx, pace, int64(len(value))))
		})
	}
	return err
}

// verifyEntries reports the first run of damaged entries.
func (s *Store) verifyEntries(ctx context.Context, pace *rate.Limiter) error {
	var run *errs.CorruptError
	var entry raft.Log
	opener := s.opener()
	for at, last, more := uint64(0), s.Log.Visible().Log.Last(), true; more && ctx.Err() == nil; at++ {
		err := s.Log.Try(func(state *logstate.State) error {
			next, err := state.Next(at)
			if err == nil {
				at = next
				err = readOpened(state, opener, at, &entry)
			}
			return err
		})
		damage, damaged := errors.AsType[*errs.CorruptError](err)
		more = at < last
		switch {
		case run != nil && (!damaged || damage.File != run.File):
			return run
		case run != nil:
			run = errs.Entries(run, run.FirstIndex, at)
		case damaged && damage.LastIndex == at:
			run = damage
		case errors.Is(err, raft.ErrLogNotFound):
			return nil
		case err != nil:
			return err
		}
		_ = spend(ctx, pace, int64(len(entry.Data)+len(entry.Extensions))) // the loop ends with ctx
	}
	if run != nil {
		return run
	}
	return ctx.Err()
}

func (s *Store) verifySegments(ctx context.Context, pace *rate.Limiter) error {
	for _, table := range s.Log.Visible().Tables {
		// A newer state may have another table for the segment, or none.
		salt := table.Segment.Salt
		err := s.Log.Try(func(state *logstate.State) error {
			i := slices.IndexFunc(state.Tables, func(t *index.Table) bool { return t.Segment.Salt == salt })
			if i < 0 || state.IsDead(state.Tables[i]) {
				return nil
			}
			end := int64(math.MaxInt64)
			if state.Tables[i] == state.Active {
				end = state.End.Offset
			}
			return state.Tables[i].Check(end, func(frame *segment.Frame) error {
				return spend(ctx, pace, frame.End-frame.Offset)
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Verified is what the checks of VerifyEvery have found.
type Verified struct {
	Checks  uint64 // that have ended, well or not
	Failure string // of the last one
}

// Verified does no I/O.
func (s *Store) Verified() Verified { return *cmp.Or(s.verified.Load(), &Verified{}) }

// VerifyEvery verifies the store in the background, with interval between the checks, until
// Stop. The first comes at a random point of the first interval. So a node that restarts
// more often than that is still checked, and stores that open together are not read together.
func (s *Store) VerifyEvery(interval time.Duration) {
	s.background.Go(func() {
		pace := rate.NewLimiter(pacedBytes, burstBytes)
		for wait := rand.N(interval); s.pause(wait); wait = interval {
			s.verifyAndReport(pace)
		}
	})
}

func (s *Store) verifyAndReport(pace *rate.Limiter) {
	c, start := &s.Config, time.Now()
	err := s.verify(c.Life, pace)
	if c.Life.Err() != nil {
		return // a check that Close cut short says nothing
	}
	s.verified.Store(&Verified{Checks: s.Verified().Checks + 1, Failure: errs.Text(err)})
	c.Metrics.Since("verify", start)
	switch {
	case errors.Is(err, errs.ErrCorrupt):
		c.Logger.Error("the background check found damage", "error", err)
	case err != nil:
		c.Logger.Error("the background check could not read the store", "error", err)
	}
}

// A paced check reads at most 16 MiB a second, in bursts that are short beside a flush.
const (
	pacedBytes = 16 << 20
	burstBytes = 128 << 10
	// readCost is added to the size of each read, so that tiny ones are paced too.
	readCost = 256
)

// spend accounts for a read, and pauses as long as pace requires, or until ctx ends. pace may be nil.
func spend(ctx context.Context, pace *rate.Limiter, bytes int64) error {
	for left := bytes + readCost; pace != nil && left > 0; left -= burstBytes {
		if err := pace.WaitN(ctx, int(min(left, burstBytes))); err != nil {
			return err
		}
	}
	return ctx.Err()
}
