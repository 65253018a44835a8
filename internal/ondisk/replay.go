package ondisk

import (
	"errors"
	"time"

	"github.com/hashicorp/raft"

	"github.com/lowtide/lowtide/internal/format"
)

// With RestoreCommittedLogs, NewRaft applies the entries from its snapshot up to the index
// that the store reports. Two things go wrong there:
//
//   - It looks for the membership only in later entries, and so forgets any among those.
//   - It queues them for a state machine that is not running yet. The queue takes 128
//     batches of MaxAppendEntries, and with more NewRaft never returns.
//
// Any lower index is safe, since raft then learns the rest from a leader. The store cannot
// know which snapshot raft will manage to restore, so it counts from the log's first entry.

// mostReplayed is what that queue takes with raft's default MaxAppendEntries.
const mostReplayed = 128 * 64

var errNotReplayable = errors.New("raft cannot replay this entry as it starts")

// ReplayableIndex returns the highest index, up to the stored one, that a starting raft can
// apply the log to. Raft cannot start on a read-only store, which so gives that one.
func (s *Store) ReplayableIndex() uint64 {
	commit := s.Log.CommitIndex()
	if s.Journal == nil {
		return commit
	}
	var reached, count uint64
	err := s.Walk(0, commit, func(entry *raft.Log, _ time.Time) error {
		count++
		if count > mostReplayed || format.SetsMembership(entry.Type) {
			return errNotReplayable
		}
		reached = entry.Index
		return nil
	})
	if err != nil { // or an entry is damaged, which raft may never need
		return reached
	}
	return commit
}
