package retention

import (
	"errors"

	"github.com/lowtide/lowtide/internal/vfs"
)

// This file says when a pass is due. The pool then runs it.

// Start makes passes run in the background. Until then only Purge and Tick run one.
func (k *Keeper) Start() {
	k.member.Join()
	if k.store.Sealer() != nil {
		k.chore.member.Join()
		k.wakeChore()
	}
}

// Stop waits for the pass in progress. Config.Life must have ended.
func (k *Keeper) Stop() {
	k.member.Leave()
	k.chore.member.Leave()
	k.passMu.Lock()
	defer k.passMu.Unlock()
}

// deleted follows a deletion. If that can free space, a pass runs now.
func (k *Keeper) deleted() {
	k.member.Changed()
	if k.journal.Head().HasDead() || k.noSpace.Load() {
		k.member.Wake()
	}
}

// Appended follows an append with the given result. It keeps track of whether the disk is
// full. Under a ceiling, a pass follows every roll.
func (k *Keeper) Appended(err error) {
	k.member.Changed()
	k.chore.appends.Add(1)
	head := k.journal.Head()
	rolled := k.seenSeq.Swap(head.End.Seq) != head.End.Seq
	if rolled && (k.policy.Load().hasCeiling() || head.HasDead()) {
		k.member.Wake()
	}
	switch {
	case err == nil && k.noSpace.Load():
		k.noSpace.Store(false)
		k.config.Logger.Info("the disk has room again")
	case errors.Is(err, vfs.ErrNoSpace):
		if !k.noSpace.Swap(true) {
			k.config.Logger.Error("the disk is full: appends fail until there is room", "error", err)
		}
		k.member.Wake()
	}
}

// MakeRoom recycles what it can for an append that found the disk full, and reports
// whether to try again.
func (k *Keeper) MakeRoom() bool {
	k.passMu.Lock()
	defer k.passMu.Unlock()
	tx, err := k.journal.Begin()
	if err != nil {
		return false
	}
	s := tx.State()
	if s.Active != nil && !s.Active.Segment.File.IsReserve() && s.Log.Live(s.Active) == 0 {
		err = tx.Roll(nil)
	}
	return tx.Finish(err) == nil && k.journal.Recycle() == nil
}
