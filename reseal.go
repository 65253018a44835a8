package lowtide

import (
	"errors"
	"math"
	"sync/atomic"

	"github.com/lowtide/lowtide/internal/retention"
	"github.com/lowtide/lowtide/internal/seal"
)

// resealing is the chore that brings all of a store under its newest data key. While the ring is
// Mixed or Rekeying it has these stages, each of which is as many steps as it needs:
//
//  1. Seal the live entries, in the order of their indexes.
//  2. Seal the stable values.
//  3. Store a ring without the older data keys that nothing needs any more.
//  4. Write the files of the stable values afresh.
//  5. Remove the segments that hold anything dead, and store a ring that is neither Mixed nor Rekeying.
//
// Otherwise it waits until raft has deleted the entries of an older data key, and runs 2 and 3.
// Every step can be taken again, so after a crash it goes on from what the ring says.
type resealing struct {
	store      *Store
	next       *seal.Sealer // until Open has stored the ring, the new data key
	hurried    atomic.Bool  // Purge wants the ring to be Rekeying
	halfStored atomic.Bool  // the keys file had no room for the ring, and gets it before all else

	// The rest belongs to Step.
	progress
}

type progress struct {
	steps                            int
	swept, listed, settled, scrubbed bool
	values                           []string // the keys that stage 2 has yet to see
	erasure                          retention.Erasure
}

// stepsPerRecord is how many steps of stage 1 a crash can make the store read again.
const stepsPerRecord = 32

// hurry asks for the older data keys to go now, and reports whether there is anything to do.
func (r *resealing) hurry() bool {
	r.hurried.Store(r.store.sealer.Load().DataKeys() > 1)
	return r.Due()
}

// Erases is for retention.Chore, as are Due and Step.
func (r *resealing) Erases() bool {
	sealer := r.store.sealer.Load()
	return sealer.Mixed || sealer.Rekeying
}

func (r *resealing) Due() bool {
	return r.Erases() || r.hurried.Load() || r.halfStored.Load() || r.store.sealer.Load().HasOlderBelow(r.firstIndex())
}

// firstIndex returns an index below which no entry is live.
func (r *resealing) firstIndex() uint64 {
	log := r.store.journal.Head().Log
	if log.Empty() {
		return math.MaxUint64
	}
	return log.First()
}

func (r *resealing) Step() error {
	sealer := r.store.sealer.Load()
	switch {
	case r.halfStored.Load():
		err := r.store.storeRing(sealer)
		r.halfStored.Store(err != nil)
		return err
	case r.hurried.Load():
		return r.startRekeying(sealer)
	case r.Erases() && !r.swept:
		return r.sealEntries(sealer)
	case !r.listed || len(r.values) > 0:
		return r.sealValues(sealer)
	case !r.Erases() || !r.settled:
		return r.dropKeys(sealer)
	case !r.scrubbed:
		err := r.store.log.Meta().Scrub()
		r.scrubbed = err == nil
		return err
	}
	return r.erase(sealer)
}

func (r *resealing) startRekeying(sealer *seal.Sealer) error {
	if !sealer.Rekeying {
		now := sealer.Progress
		now.Rekeying, now.Swept = true, 0
		if err := r.store.storeRing(sealer.With(now)); err != nil {
			return err
		}
		r.progress = progress{}
	}
	r.hurried.Store(false)
	return nil
}

func (r *resealing) sealEntries(sealer *seal.Sealer) error {
	now, last := sealer.Progress, sealer.PlainThrough
	if sealer.Rekeying {
		last = max(last, sealer.OlderThrough())
	}
	next, done, err := r.store.retention.RewriteSome(now.Swept, last, sealer.SealStored)
	if err != nil {
		return err
	}
	now.Swept, r.swept = next, done
	r.steps++
	if r.steps%stepsPerRecord == 0 {
		return r.record(sealer.With(now))
	}
	r.store.sealer.Store(sealer.With(now))
	return nil
}

func (r *resealing) sealValues(sealer *seal.Sealer) (err error) {
	files := r.store.log.Meta()
	if !r.listed {
		r.values, err = files.Names()
		if err != nil {
			return err
		}
		r.listed = true
	}
	r.values, err = files.Convert(r.values, func(key string, stored []byte) ([]byte, error) {
		value, err := sealer.SealStoredValue(key, stored)
		if errors.Is(err, seal.ErrTampered) {
			err = r.store.tamperedValue(key, err)
		}
		return value, err
	})
	return err
}

func (r *resealing) dropKeys(sealer *seal.Sealer) error {
	first := r.firstIndex()
	err := r.record(sealer.Keeping(func(through uint64) bool { return !sealer.Rekeying && through >= first }))
	r.settled = err == nil
	return err
}

func (r *resealing) erase(sealer *seal.Sealer) error {
	done, err := r.store.retention.EraseSome(&r.erasure)
	if !done {
		return err
	}
	if err := r.record(sealer.With(seal.Progress{})); err != nil {
		return err
	}
	r.erasure = retention.Erasure{}
	r.store.logger.Info("the log and the stable values are all encrypted now", "path", r.store.path)
	return nil
}

// record stores a ring that counts on the log as it is now, once no crash can take that back.
func (r *resealing) record(sealer *seal.Sealer) error {
	err := r.store.journal.Sync()
	if err == nil {
		err = r.store.journal.RecordFlush()
	}
	if err != nil {
		return err
	}
	return r.store.storeRing(sealer)
}
