package replication

import (
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/logstate"
)

// A log can end below its stored commit index if an operator has made the node start afresh, or join a
// cluster that was recovered from a shorter log.
func TestAStoredCommitIndexCountsOnlyAsFarAsTheLogStillGoes(t *testing.T) {
	withRig(t, Options{}, func(t *testing.T, r *rig) {
		r.attach(voter("a"))
		a := r.attached.Load()
		r.disk.visible.Store(&logstate.State{Summary: logstate.Summary{Commit: 100}})
		last := a.LastIndex()
		for candidate, seen := range map[uint64]uint64{last - 1: 0, last: last} {
			require.Equal(t, seen, r.withTrueStanding(a, &raft.RequestVoteRequest{LastLogIndex: candidate}).LastLogIndex)
		}
		for first, staged := range map[uint64]uint64{0: 0, 50: 49, 200: 100} {
			_, err := r.Prepare(logstate.Batch{Entries: []*raft.Log{entryAt(first)}})
			require.NoError(t, err)
			require.Equal(t, staged, r.disk.staged.Load())
		}
	})
}
