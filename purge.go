package lowtide

import (
	"context"

	"github.com/lowtide/lowtide/internal/errs"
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
// In a store that was plain before it was given Options.Keys, Purge also encrypts
// what is still plain, and removes every file that held it. That rewrites the log
// once, beside other calls. If it is interrupted, the next Purge goes on from there.
func (s *Store) Purge(ctx context.Context) error {
	if err := s.writable(); err != nil {
		return err
	}
	sealer := s.sealer.Load()
	err := s.retention.Purge(ctx)
	if err != nil || sealer == nil || !sealer.Mixed {
		return errs.Wrap(err)
	}
	if err := s.sealWhatIsPlain(ctx, sealer); err != nil {
		return errs.Wrap(err)
	}
	return errs.Wrap(s.retention.Purge(ctx))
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
	if err := s.writable(); err != nil {
		return err
	}
	return errs.Wrap(s.retention.Hold(name, index))
}

// Release durably removes the named hold, if it exists. What it kept goes with
// the next DeleteRange or cleaning pass.
func (s *Store) Release(name string) error {
	if err := s.writable(); err != nil {
		return err
	}
	return errs.Wrap(s.retention.Release(name))
}

// Holds returns the holds, sorted by name.
func (s *Store) Holds() (holds []Hold) {
	for _, hold := range s.log.Meta().Holds() {
		holds = append(holds, Hold(hold))
	}
	return holds
}
