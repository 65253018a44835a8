package logstate

import (
	"slices"

	"github.com/lowtide/lowtide/internal/format"
)

// LoseHolds returns the holds as they are once nothing below first can be kept, and those
// of them that are lost by that. It does not change the ones that it is given.
func LoseHolds(holds []format.Hold, first uint64) (after, lost []format.Hold) {
	after = slices.Clone(holds)
	for i, hold := range holds {
		// Raft starts at 1, so a hold at an empty log's FirstIndex of 0 means 1.
		if !hold.Lost && max(hold.Index, 1) < first {
			after[i].Lost = true
			lost = append(lost, after[i])
		}
	}
	return after, lost
}
