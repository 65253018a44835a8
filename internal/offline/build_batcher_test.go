package offline

import (
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

func TestABatchEndsAtAGap(t *testing.T) {
	var got [][]uint64
	batches := startBatcher(new(Source), time.Minute, func(b *batch) error {
		var indexes []uint64
		for _, entry := range b.entries {
			indexes = append(indexes, entry.Index)
		}
		got = append(got, indexes)
		return nil
	})
	for _, index := range []uint64{1, 2, 5, 7, 8, 9} {
		require.NoError(t, batches.add(Entry{Log: &raft.Log{Index: index}, Stored: second(1)}))
	}
	require.NoError(t, batches.flush())
	require.NoError(t, batches.stop())
	require.Equal(t, [][]uint64{{1, 2}, {5}, {7, 8, 9}}, got)
}
