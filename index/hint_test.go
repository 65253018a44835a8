package index

import (
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
)

func TestAQuickReadServesAllButTheLastOfADenseExtent(t *testing.T) {
	f := newFixture(t)
	f.store(1, 1, 2)
	f.store(2, 3)
	f.store(3, 4, 5)
	check := func() {
		var served []string
		for index := range uint64(7) {
			if entry := new(raft.Log); f.log.QuickRead(index, entry) {
				require.Equal(t, index, entry.Index)
				served = append(served, string(entry.Data))
			}
		}
		require.Equal(t, []string{"1", "1", "2", "3"}, served)
	}
	check()
	require.NoError(t, f.table.Save(Closing{}))
	check()
}

func TestNoWrongHintRevivesAnOverwrittenEntry(t *testing.T) {
	const slots, live = 4, 2 // entry 1 is in slot 0, dead, and in slot 2
	f := newFixture(t)
	f.store(1, 1, 2)
	f.store(2, 1, 2)
	require.NoError(t, f.table.Save(Closing{}))

	served := 0
	for offset := range uint32(f.table.Ref().Length) {
		hint := make([]byte, format.HintSize)
		format.PutHint(hint, offset, f.table.Segment.Salt, live)
		require.NoError(t, f.disk.Damage(indexPath, format.HintOffset(slots, live), hint))
		if entry := new(raft.Log); f.log.QuickRead(1, entry) {
			require.Equal(t, "2", string(entry.Data), "the hint is %d", offset)
			served++
		}
	}
	require.Equal(t, 1, served)
}
