package offline

import (
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/logstate"
)

func TestASurveyKnowsTheTermsOfTheLiveEntriesOnly(t *testing.T) {
	for _, clean := range []bool{false, true} {
		w := newWorld(t, 1)
		store := func(first, last, term uint64) {
			for index := first; index <= last; index++ {
				require.NoError(t, w.store.StoreLog(&raft.Log{Index: index, Term: term, Data: make([]byte, 3000)}))
			}
		}
		store(1, 30, 1)
		store(31, 50, 5)
		require.NoError(t, w.store.DeleteRange(41, 50))
		store(41, 45, 6)
		store(46, 70, 3)
		require.NoError(t, w.store.DeleteRange(1, 10))
		w.stop(clean)

		s := w.survey()
		require.Greater(t, len(s.Survey.segments), 2)
		for index, want := range map[uint64]uint64{10: 0, 11: 1, 30: 1, 31: 5, 40: 5, 41: 6, 45: 6, 46: 3, 70: 3, 71: 0} {
			term, _ := s.terms.termAt(index)
			require.Equal(t, want, term, "entry %d", index)
		}
		require.Equal(t, logstate.OutOfOrder(45, 6, 3), must(s.checkOrder(logstate.Snapshot{Index: 10}, 70)))
		require.Nil(t, must(s.checkOrder(logstate.Snapshot{Index: 10}, 45)))
		require.Nil(t, must(s.checkOrder(logstate.Snapshot{Index: 45}, 70)))
	}
}
