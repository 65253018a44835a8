package offline

import (
	"bytes"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

func TestGoingBackToATimeFollowsACorrectedClock(t *testing.T) {
	const year = 365 * 24 * time.Hour
	// Entry n is stored at minute n. Each Open stores ten, and from the given ones on the wall clock is off by so much.
	realTime := func(index uint64) time.Time { return time.Unix(2e9, 0).Add(time.Duration(index) * time.Minute) }
	for name, c := range map[string]struct {
		wrong map[uint64]time.Duration
		exact []uint64 // the entries that can be gone back to
	}{
		"ahead at the first Open, and corrected": {map[uint64]time.Duration{1: year, 5: 0}, []uint64{2, 7, 15, 25}},
		"ahead at a later Open, and corrected":   {map[uint64]time.Duration{11: year, 15: 0}, []uint64{5, 12, 17, 25}},
		"far ahead from one Open to the next":    {map[uint64]time.Duration{11: 10 * year, 21: 0}, []uint64{5, 25}},
	} {
		t.Run(name, func(t *testing.T) {
			disk := node{}.build()
			var store *storetest.Store
			var off time.Duration
			var age int64
			var wall time.Time
			readNow := func() time.Time { return wall }
			for index := uint64(1); index <= 30; index++ {
				if step, ok := c.wrong[index]; ok {
					off = step
				}
				wall = realTime(index).Add(off)
				if index%10 == 1 {
					store = must(storetest.Open(path, lowtide.Options{}, storetest.Env{FS: disk, Manual: true, Now: readNow}))
				}
				require.NoError(t, store.StoreLog(&raft.Log{Index: index, Term: 2, Data: dataOf(index)}))
				require.GreaterOrEqual(t, store.Inside.Journal.Now(), age, "the clock that ages go by went back")
				age = store.Inside.Journal.Now()
				if index%10 == 0 {
					require.NoError(t, store.Close())
				}
			}
			for _, last := range c.exact {
				target := Target{ToTime: realTime(last).Add(30 * time.Second)}
				recovered := must(recoverNode(disk.Crash(), target))
				// This wall clock has no monotonic reading, so the minute in which it steps back is not counted.
				assert.InDelta(t, last, recovered.Added.Index-1, 1)

				target.Members = alone
				restored := must(Restore(t.Context(), simdisk.New(), bytes.NewReader(must(backUp(disk))), dir, target))
				assert.Equal(t, recovered.Added.Index, restored.Founding.Index)
			}
			survey := must(Files{FS: disk, Path: path}.OpenSurveyed(t.Context()))
			defer survey.Close()
			assert.Empty(t, survey.Survey.OtherFiles)
			must(disk.Stat(path + "/" + format.ClockName))
		})
	}
}
