package retention

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/vfs"
)

// The chore brings all of a store under its newest data key. While the ring is Mixed or
// Rekeying it has these stages, each of which is as many steps as it needs:
//
//  1. Seal the live entries, in the order of their indexes.
//  2. Seal the stable values.
//  3. Store a ring without the older data keys that nothing needs any more.
//  4. Write the files of the stable values afresh.
//  5. Remove the segments that hold anything dead, and store a ring that is neither Mixed nor Rekeying.
//
// Otherwise it waits until raft has deleted the entries of an older data key, and runs 2 and 3.
// Every step can be taken again, so after a crash it goes on from what the ring says.

// stages is how far the chore has come. The pass lock guards it.
type stages struct {
	steps                            int
	swept, listed, settled, scrubbed bool
	values                           []string // the keys that stage 2 has yet to see
	erasure                          sweep
}

const (
	// A step delays the commit that meets it, and few commits may be delayed (see chore.go). So it
	// is larger than a piece of a pass, or the work would take too long.
	stepBytes, stepFrames = 1 << 20, 1024
	// stepsPerRecord is how many steps of stage 1 a crash can make the store read again.
	stepsPerRecord = 32
)

var (
	errStillInUse = errors.New("a file with old entries is still in use, " +
		"by a backup or because the disk is full: purge again later")
	errReused = fmt.Errorf("%w: the log has had to reuse a file with old entries: make room, and purge again", vfs.ErrNoSpace)
)

// erases reports whether files must be removed for now, and not recycled.
func erases(sealer *seal.Sealer) bool { return sealer.Mixed || sealer.Rekeying }

// choreDue reports whether there is a step to take. It does no I/O, and takes no lock.
func (k *Keeper) choreDue() bool {
	sealer := k.store.Sealer()
	return sealer != nil &&
		(erases(sealer) || k.chore.hurried.Load() || k.store.HalfStored() || sealer.HasOlderBelow(k.firstIndex()))
}

// firstIndex returns an index below which no entry is live.
func (k *Keeper) firstIndex() uint64 {
	log := k.journal.Head().Log
	if log.Empty() {
		return math.MaxUint64
	}
	return log.First()
}

// resealLocked takes one step, once the files that earlier steps emptied are gone.
func (k *Keeper) resealLocked() (err error) {
	sealer, at := k.store.Sealer(), &k.chore.stages
	switch {
	case k.store.HalfStored():
		err = k.store.StoreRing(sealer)
	case k.chore.hurried.Load():
		err = k.startRekeyingLocked(sealer)
	case erases(sealer) && !at.swept:
		err = k.sealEntriesLocked(sealer)
	case !at.listed:
		at.values, err = k.journal.Meta().Names()
		at.listed = err == nil
	case len(at.values) > 0:
		at.values, err = k.store.SealValues(at.values)
	case !erases(sealer) || !at.settled:
		first := k.firstIndex()
		err = k.record(sealer.Keeping(func(through uint64) bool { return !sealer.Rekeying && through >= first }))
		at.settled = err == nil
	case !at.scrubbed:
		err = k.journal.Meta().Scrub()
		at.scrubbed = err == nil
	default:
		err = k.eraseLocked(sealer, &at.erasure)
	}
	return err
}

func (k *Keeper) startRekeyingLocked(sealer *seal.Sealer) error {
	if !sealer.Rekeying {
		now := sealer.Progress
		now.Rekeying, now.Swept = true, 0
		if err := k.store.StoreRing(sealer.With(now)); err != nil {
			return err
		}
		k.chore.stages = stages{}
	}
	k.chore.hurried.Store(false)
	return nil
}

func (k *Keeper) sealEntriesLocked(sealer *seal.Sealer) error {
	now, at := sealer.Progress, &k.chore.stages
	w := sweep{change: sealer.SealStored, from: now.Swept, last: now.PlainThrough}
	if now.Rekeying {
		w.last = max(w.last, sealer.OlderThrough())
	}
	if err := w.advance(k.journal, stepBytes, stepFrames); err != nil {
		return err
	}
	now.Swept, at.swept = w.from, w.done
	at.steps++
	if at.steps%stepsPerRecord == 0 {
		return k.record(sealer.With(now))
	}
	k.store.NoteProgress(now)
	return nil
}

// eraseLocked removes every file that may hold a record which was dead when stage 5 began.
func (k *Keeper) eraseLocked(sealer *seal.Sealer, w *sweep) (err error) {
	if w.sources == nil {
		w.last = math.MaxUint64
		w.sources, _, err = worthMoving(k.journal.Head(), spaceNeed{Erase: true})
		if err != nil {
			return err
		}
	}
	if !w.done { // the next step begins by removing the files that this one empties
		return w.advance(k.journal, stepBytes, stepFrames)
	}
	// A pin keeps a segment, and on a full disk an append takes any file there is.
	tx, err := k.journal.Begin()
	if err != nil {
		return err
	}
	for _, table := range tx.State().Tables {
		if !w.sources[table] && table.Ref().Residue && !table.Segment.File.IsReserve() {
			w.sources[table], w.from, w.done = true, 0, false
			err = errReused
		}
		if w.sources[table] {
			err = cmp.Or(err, errStillInUse)
		}
	}
	tx.End()
	if err := cmp.Or(err, k.journal.FlushRemovals()); err != nil {
		return err
	}
	if err := k.record(sealer.With(seal.Progress{})); err != nil {
		return err
	}
	*w = sweep{}
	k.config.Logger.Info("the log and the stable values are all encrypted now", "path", k.config.Dir)
	return nil
}

// record stores a ring that counts on the log as it is now, once no crash can take that back.
func (k *Keeper) record(sealer *seal.Sealer) error {
	if err := k.journal.Sync(); err != nil {
		return err
	}
	if err := k.journal.RecordFlush(); err != nil {
		return err
	}
	return k.store.StoreRing(sealer)
}

// MakeRoomInRing bounds the number of data keys of a store that is opened again and again, and
// closed before the background work can drop any. If the work cannot be done, the ring grows:
// a node must start on a full disk, and must not go on with a data key that others may have.
func (k *Keeper) MakeRoomInRing() {
	sealer := k.store.Sealer()
	if sealer == nil || sealer.DataKeys() <= seal.OlderKeys {
		return
	}
	k.config.Logger.Info("encrypting the log again before it is opened, to be rid of older data keys", "path", k.config.Dir)
	err := k.runChore(k.config.Life, func() bool { return k.store.Sealer().DataKeys() == 1 })
	if err != nil {
		k.config.Logger.Warn("the older data keys stay for now", "path", k.config.Dir, "error", err)
	}
	k.chore.stages = stages{} // they were those of the ring which is about to be replaced
}
