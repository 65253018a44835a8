package engine

import (
	"errors"
	"fmt"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/errs"
)

// Attach gives the parts the raft that runs on the store.
func (w *Writer) Attach(r *raft.Raft) error {
	attachment, err := w.Replication.Identify(r)
	if err != nil {
		return err
	}
	if err := w.Retention.Attach(r, attachment.Wrapped()); err != nil {
		return err
	}
	return w.Replication.Attach(attachment, w.Retention.Supersede)
}

// FailedToDelete ends the process if raft cannot go on safely. A follower reports a failed
// truncation as a mismatch. Its leader then backs off to entries that match, and the follower
// applies the ones that it failed to drop, also after a restart. One answer is enough for that,
// so it must give none. The wrapper prevents the harm in another way.
func (s *Store) FailedToDelete(from, to uint64, err error) {
	w, writes := s.kind.(*Writer)
	if !writes || errors.Is(err, errs.ErrClosed) || w.Replication.Wrapped() || !w.Retention.IsRafts() {
		return
	}
	log := s.log.Visible().Log
	if log.Empty() || from > log.Last() || to < log.Last() {
		return
	}
	err = fmt.Errorf("raft cannot go on safely with entries that it failed to delete: mend the disk, and restart: %w", err)
	if s.halt != nil {
		s.halt(err)
	}
	go panic(err) // on this goroutine, it would first run raft's deferred answer
	select {}
}
