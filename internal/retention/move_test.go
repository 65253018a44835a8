package retention

import (
	"math"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/index"
	"github.com/lowtide/lowtide/internal/testkit/journaltest"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

func TestWhichSegmentsAreWorthMoving(t *testing.T) {
	full := segmentUse{Size: 1000, Length: 1000, LiveBytes: 1000}
	slightlyDead := segmentUse{Size: 1000, Length: 1000, LiveBytes: 900, HasDead: true}
	mostlyDead := segmentUse{Size: 1000, Length: 1000, LiveBytes: 100, HasDead: true}
	mostlyEmpty := segmentUse{Size: 1000, Length: 100, LiveBytes: 100}
	oversized := segmentUse{Size: 4000, Length: 100, LiveBytes: 100}
	smallest := segmentUse{Size: 100, Length: 1, LiveBytes: 1}
	recycled := segmentUse{Size: 1000, Length: 1000, LiveBytes: 1000, Residue: true}

	for name, c := range map[string]struct {
		need  spaceNeed
		moved []segmentUse
	}{
		"under load": {spaceNeed{}, nil},
		"idle":       {spaceNeed{Idle: true}, []segmentUse{mostlyDead, mostlyEmpty, oversized}},
		"short":      {spaceNeed{Short: true}, []segmentUse{mostlyDead, oversized}},
		"erasing":    {spaceNeed{Erase: true}, []segmentUse{slightlyDead, mostlyDead, recycled}},
	} {
		c.need.MinSize, c.need.MaxSize = 100, 1000
		var moved []segmentUse
		for _, s := range []segmentUse{full, slightlyDead, mostlyDead, mostlyEmpty, oversized, smallest, recycled} {
			if c.need.WorthMoving(s) {
				moved = append(moved, s)
			}
		}
		require.Equal(t, c.moved, moved, name)
	}
}

func TestASweepAlsoMovesWhatTheActiveSegmentGainsWhileItReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := journaltest.Open(t, simdisk.New())
		j.Add(1, 1)
		source := j.Head().Active
		w := sweep{sources: map[*index.Table]bool{source: true}, last: math.MaxUint64}
		swept := make(chan error)
		tx, err := j.Begin()
		require.NoError(t, err)
		go func() {
			var err error
			for !w.done && err == nil {
				err = w.advance(j.Journal, moveBytes, moveFrames)
			}
			swept <- err
		}()
		synctest.Wait() // it has read entry 1, and waits for the write lock
		require.NoError(t, tx.Finish(tx.Append(journaltest.Batch(2, 1))))
		require.NoError(t, <-swept)
		require.Equal(t, [2]uint64{1, 2}, j.Bounds())
		require.Zero(t, j.Head().Log.Live(source))
	})
}

func TestASweepBringsBackNoEntryThatIsOverwrittenWhileItReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := journaltest.Open(t, simdisk.New())
		j.Add(1, 1)
		w := sweep{sources: map[*index.Table]bool{j.Head().Active: true}, last: math.MaxUint64}
		j.Add(2, 4)
		swept := make(chan error)
		tx, err := j.Begin()
		require.NoError(t, err)
		go func() { swept <- w.advance(j.Journal, moveBytes, moveFrames) }()
		synctest.Wait()
		require.NoError(t, tx.Finish(tx.Append(journaltest.Batch(2, 7))))
		require.NoError(t, <-swept)
		var entry raft.Log
		require.NoError(t, j.Read(2, &entry))
		require.EqualValues(t, 7, entry.Term)
		require.False(t, w.done, "entries 1 and 3 have yet to move")
	})
}
