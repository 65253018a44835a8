package retention

import (
	"math"
	"sync/atomic"

	"github.com/lowtide/lowtide/internal/ondisk"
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
	keeper  *Keeper
	store   *ondisk.Store
	hurried atomic.Bool // Purge wants the ring to be Rekeying

	// The rest belongs to Step.
	progress
}

type progress struct {
	steps                            int
	swept, listed, settled, scrubbed bool
	values                           []string // the keys that stage 2 has yet to see
	erasure                          Erasure
}

// stepsPerRecord is how many steps of stage 1 a crash can make the store read again.
const stepsPerRecord = 32

// Erases reports whether files must be removed for now, and not recycled.
func (r *resealing) Erases() bool {
	sealer := r.store.Sealer()
	return sealer.Mixed || sealer.Rekeying
}

// Due reports whether there is a step to take. It does no I/O, and takes no lock.
func (r *resealing) Due() bool {
	if r.store.Sealer() == nil {
		return false
	}
	return r.Erases() || r.hurried.Load() || r.store.HalfStored() || r.store.Sealer().HasOlderBelow(r.firstIndex())
}

// firstIndex returns an index below which no entry is live.
func (r *resealing) firstIndex() uint64 {
	log := r.store.Journal.Head().Log
	if log.Empty() {
		return math.MaxUint64
	}
	return log.First()
}

// Step runs under the pass lock, once the files that earlier steps emptied are gone.
func (r *resealing) Step() error {
	sealer := r.store.Sealer()
	switch {
	case r.store.HalfStored():
		return r.store.StoreRing(sealer)
	case r.hurried.Load():
		return r.startRekeying(sealer)
	case r.Erases() && !r.swept:
		return r.sealEntries(sealer)
	case !r.listed || len(r.values) > 0:
		return r.sealValues()
	case !r.Erases() || !r.settled:
		return r.dropKeys(sealer)
	case !r.scrubbed:
		err := r.store.Log.Meta().Scrub()
		r.scrubbed = err == nil
		return err
	}
	return r.erase(sealer)
}

func (r *resealing) startRekeying(sealer *seal.Sealer) error {
	if !sealer.Rekeying {
		now := sealer.Progress
		now.Rekeying, now.Swept = true, 0
		if err := r.store.StoreRing(sealer.With(now)); err != nil {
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
	next, done, err := r.keeper.RewriteSome(now.Swept, last, sealer.SealStored)
	if err != nil {
		return err
	}
	now.Swept, r.swept = next, done
	r.steps++
	if r.steps%stepsPerRecord == 0 {
		return r.record(sealer.With(now))
	}
	r.store.NoteProgress(now)
	return nil
}

func (r *resealing) sealValues() (err error) {
	if !r.listed {
		r.values, err = r.store.Log.Meta().Names()
		if err != nil {
			return err
		}
		r.listed = true
	}
	r.values, err = r.store.SealValues(r.values)
	return err
}

func (r *resealing) dropKeys(sealer *seal.Sealer) error {
	first := r.firstIndex()
	err := r.record(sealer.Keeping(func(through uint64) bool { return !sealer.Rekeying && through >= first }))
	r.settled = err == nil
	return err
}

func (r *resealing) erase(sealer *seal.Sealer) error {
	done, err := r.keeper.EraseSome(&r.erasure)
	if !done {
		return err
	}
	if err := r.record(sealer.With(seal.Progress{})); err != nil {
		return err
	}
	r.erasure = Erasure{}
	r.keeper.config.Logger.Info("the log and the stable values are all encrypted now", "path", r.store.Log.Path())
	return nil
}

// record stores a ring that counts on the log as it is now, once no crash can take that back.
func (r *resealing) record(sealer *seal.Sealer) error {
	err := r.store.Journal.Sync()
	if err == nil {
		err = r.store.Journal.RecordFlush()
	}
	if err != nil {
		return err
	}
	return r.store.StoreRing(sealer)
}

// MakeRoomInRing bounds the number of data keys of a store that is opened again and again, and
// closed before the background work can drop any. If the work cannot be done, the ring grows:
// a node must start on a full disk, and must not go on with a data key that others may have.
func (k *Keeper) MakeRoomInRing() {
	store := k.store
	if store.Sealer() == nil || store.Sealer().DataKeys() <= seal.OlderKeys {
		return
	}
	k.config.Logger.Info("encrypting the log again before it is opened, to be rid of older data keys", "path", store.Log.Path())
	err := k.runChore(k.config.Life, func() bool { return store.Sealer().DataKeys() == 1 })
	if err != nil {
		k.config.Logger.Warn("the older data keys stay for now", "path", store.Log.Path(), "error", err)
	}
	k.reseal.progress = progress{} // it was that of the ring which is about to be replaced
}
