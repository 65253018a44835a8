package journal_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/journal"
	"github.com/lowtide/lowtide/internal/testkit/journaltest"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

func TestABatchIsNeitherVisibleNorDurableUntilItIsAwaited(t *testing.T) {
	j := journaltest.Open(t, simdisk.New())
	j.Add(1, 1)
	written, err := j.Append(journaltest.Batch(2, 1))
	require.NoError(t, err)
	require.EqualValues(t, 2, j.Head().Log.Last())
	require.Equal(t, [2]uint64{1, 1}, j.Bounds())
	require.Equal(t, [2]uint64{1, 1}, j.AfterPowerCut().Bounds())

	require.NoError(t, j.Await(written.End))
	require.Equal(t, [2]uint64{1, 2}, j.Bounds())
	require.Equal(t, [2]uint64{1, 2}, j.AfterPowerCut().Bounds())
}

func TestAnEarlierFlushDoesNotHideWhatWasShown(t *testing.T) {
	j := journaltest.Open(t, simdisk.New())
	j.Add(1, 1)
	second, err := j.Append(journaltest.Batch(2, 1))
	require.NoError(t, err)
	j.Disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Why == format.FlushCommit {
			j.Disk.SetHook(nil)
			third, err := j.Append(journaltest.Batch(3, 1))
			require.NoError(t, err)
			j.Show(third)
		}
		return simdisk.Fault{}
	})
	require.NoError(t, j.Await(second.End))
	require.Equal(t, [2]uint64{1, 3}, j.Bounds())
}

func TestAppendRefusesWhatDoesNotContinueTheLog(t *testing.T) {
	j := journaltest.Open(t, simdisk.New())
	_, err := j.Append(journaltest.Batch(1, 1))
	require.ErrorIs(t, err, journal.ErrGap, "the log is empty")
	j.Add(1, 2)
	_, err = j.Append(journaltest.Batch(4, 1))
	require.ErrorIs(t, err, journal.ErrGap, "it opens a gap")
	require.EqualValues(t, 2, j.Head().Log.Last())
	_, err = j.Append(journaltest.Batch(2, 2))
	require.NoError(t, err, "an overwrite")
}

func TestAFailedFlushStopsWritesAndNotReads(t *testing.T) {
	j := journaltest.Open(t, simdisk.New())
	j.Add(1, 1)
	written, err := j.Append(journaltest.Batch(2, 1))
	require.NoError(t, err)
	j.Disk.SetHook(func(simdisk.Op) simdisk.Fault { j.Disk.SetHook(nil); return simdisk.Fault{Err: simdisk.ErrIO} })
	require.ErrorIs(t, j.Await(written.End), errs.ErrFailed)
	require.ErrorIs(t, j.Await(written.End), errs.ErrFailed, "a second flush would succeed without the bytes")
	_, err = j.Append(journaltest.Batch(3, 1))
	require.ErrorIs(t, err, errs.ErrFailed)
	require.NoError(t, j.Read(1, new(raft.Log)))
	require.ErrorIs(t, j.Read(2, new(raft.Log)), raft.ErrLogNotFound)
}

func TestRollsAndReopeningKeepTheLog(t *testing.T) {
	j := journaltest.Open(t, simdisk.New())
	j.Add(1, 10)
	j.Delete(1, 4)
	require.EqualValues(t, 4, j.Head().End.Seq)
	require.Equal(t, [2]uint64{5, 10}, j.AfterPowerCut().Bounds())
	require.NoError(t, j.Close())
	require.Equal(t, [2]uint64{5, 10}, journaltest.Open(t, j.Disk).Bounds())
}

func TestWriteInProgressTimesAHungFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := journaltest.Open(t, simdisk.New())
		j.Add(1, 1)
		j.Disk.SetHook(func(op simdisk.Op) simdisk.Fault {
			if op.Why == format.FlushCommit {
				time.Sleep(time.Minute)
				require.Equal(t, time.Minute, j.WriteInProgress())
			}
			return simdisk.Fault{}
		})
		start := time.Now()
		j.Add(2, 2)
		require.Equal(t, time.Minute, time.Since(start))
		require.Zero(t, j.WriteInProgress())
	})
}
