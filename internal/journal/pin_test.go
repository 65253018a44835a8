package journal_test

import (
	"math"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/testkit/journaltest"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// walkAmidChange walks entries 1 to 10 through pin. After the second, the writer compacts
// up to 7, overwrites 9, and writes enough to use the freed files again.
func walkAmidChange(t *testing.T, writer *journaltest.Journal, pin *journal.Pin) (indexes []uint64, err error) {
	err = pin.Walk(0, math.MaxUint64, func(entry *raft.Log, _ time.Time) error {
		require.Equal(t, journaltest.Batch(entry.Index, 1).Entries[0], entry)
		if indexes = append(indexes, entry.Index); entry.Index == 2 {
			writer.Delete(1, 7)
			require.NoError(t, writer.Put(journaltest.Batch(9, 2)))
			require.NoError(t, writer.Recycle())
			writer.Add(11, 20)
		}
		return nil
	})
	return indexes, err
}

func TestAPinnedWalkSeesOneLog(t *testing.T) {
	j := journaltest.Open(t, simdisk.New())
	j.Add(1, 10)
	pin := j.Pin()
	indexes, err := walkAmidChange(t, j, pin)
	require.NoError(t, err)
	require.Equal(t, []uint64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, indexes)

	require.True(t, j.Head().HasDead(), "the pin keeps the segments")
	pin.Release()
	require.NoError(t, j.Recycle())
	require.False(t, j.Head().HasDead())
}

func TestAWalkBesideAnotherProcessFailsRatherThanSkips(t *testing.T) {
	writer := journaltest.Open(t, simdisk.New())
	writer.Add(1, 10)
	reader, err := journal.OpenReadOnly(writer.Config)
	require.NoError(t, err)
	defer reader.Close()
	indexes, err := walkAmidChange(t, writer, reader.Pin())
	require.ErrorIs(t, err, errs.ErrChanged)
	require.Equal(t, []uint64{1, 2}, indexes)
	require.Zero(t, reader.CorruptReads())
}

func TestAWalkKeepsToItsRangeAcrossGaps(t *testing.T) {
	j := journaltest.Open(t, simdisk.New())
	j.Add(3, 4)
	j.Add(8, 9)
	require.NoError(t, j.Put(journaltest.Batch(math.MaxUint64, 1)))
	for bounds, want := range map[[2]uint64][]uint64{
		{0, math.MaxUint64}: {3, 4, 8, 9, math.MaxUint64}, {4, 8}: {4, 8}, {5, 7}: nil, {0, 2}: nil, {9, 3}: nil,
	} {
		var got []uint64
		require.NoError(t, j.Pin().Walk(bounds[0], bounds[1], func(entry *raft.Log, _ time.Time) error {
			got = append(got, entry.Index)
			return nil
		}))
		require.Equal(t, want, got, "%v", bounds)
	}
}
