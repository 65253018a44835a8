package alone

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

func eachStore(t *testing.T, test func(*testing.T, *subject)) {
	eachSetup(t, func(t *testing.T, s setup) { test(t, s.open(t, t.TempDir())) })
}

func TestALogThatIsNotRaftsIsAPlainMap(t *testing.T) {
	eachStore(t, func(_ *testing.T, s *subject) {
		s.add(1, 2)
		s.add(5, 6)
		s.reopen()
		s.add(9, 11)
		s.delete(10, 11)
		s.add(12, 12)
		s.finds(1, 2, 5, 6, 9, 12)
		s.keeps(1, 2, 5, 6, 9, 12)
		s.delete(1, 12)
		s.keeps()
	})
}

func TestWhatFollowsAWipeDecidesIt(t *testing.T) {
	for name, c := range map[string]struct {
		next func(*subject)
		want []uint64
	}{
		"nothing":                  {func(*subject) {}, []uint64{1, 2, 3, 4, 5}},
		"an append that continues": {func(s *subject) { s.add(6, 6); s.add(4, 4) }, []uint64{1, 2, 3, 4, 5, 6}},
		"a truncation":             {func(s *subject) { s.delete(4, 5); s.add(3, 3) }, []uint64{1, 2, 3}},
		"an overwrite":             {func(s *subject) { s.add(3, 4) }, []uint64{3, 4}},
		"a gap":                    {func(s *subject) { s.add(9, 9) }, []uint64{9}},
		"a wipe of another cause":  {func(s *subject) { s.add(6, 6); s.delete(1, 6) }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(_ *testing.T, s *subject) {
				s.add(1, 5)
				s.install()
				c.next(s)
				s.finds(c.want...)
				s.keeps(c.want...)
			})
		})
	}
}

func TestAGapGivesUpAllBelowItThoughACrashSkippedTheWipe(t *testing.T) {
	eachStore(t, func(_ *testing.T, s *subject) {
		s.becomeRafts()
		s.reopen()
		s.add(9, 10)
		s.finds(9, 10)
		s.keeps(9, 10)
	})
}

func TestALogStaysRaftsOnceItHasBeenAskedIsMonotonic(t *testing.T) {
	eachStore(t, func(_ *testing.T, s *subject) {
		s.install()
		s.add(4, 5)
		s.reopen()
		s.add(9, 10)
		s.keeps(9, 10)
	})
}

// This store was only asked IsMonotonic. Like the other fixtures, it is never written again.
func TestTheFixtureWithTheFlagForRaftsLogOpensAsRafts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "raft.db")
	require.NoError(t, os.CopyFS(path, os.DirFS("testdata/format-1-rafts")))
	store, err := lowtide.Open(path, lowtide.Options{})
	require.NoError(t, err)
	defer store.Close()
	require.NoError(t, store.StoreLogs(entries(4, 5, 1)))
	require.NoError(t, store.StoreLogs(entries(9, 10, 1)))
	first, err := store.FirstIndex()
	require.NoError(t, err)
	require.EqualValues(t, 9, first)
}

func TestAGapThatIsThereAtOpenIsHiddenUntilTheNextDeletion(t *testing.T) {
	for name, c := range map[string]struct {
		from, to uint64
		want     []uint64
	}{
		"a compaction below the gap": {1, 2, []uint64{9, 10, 11}},
		"a compaction past the gap":  {1, 9, []uint64{10, 11}},
		"a truncation":               {11, 11, []uint64{9, 10}},
		"a truncation to the gap":    {9, 11, nil},
	} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, s *subject) {
				s.becomeRafts()
				s.add(9, 10) // as a tool would, into a new store
				s.finds(1, 2, 3, 4, 5, 9, 10)
				s.reopen()
				s.add(11, 11)
				s.finds(9, 10, 11)
				first, err := s.FirstIndex()
				require.NoError(t, err)
				require.EqualValues(t, 1, first)
				s.keeps(1, 2, 3, 4, 5, 9, 10, 11)
				s.delete(c.from, c.to)
				s.keeps(c.want...)
			})
		})
	}
}

func TestNoAppendFollowsOnFromATruncation(t *testing.T) {
	eachStore(t, func(t *testing.T, s *subject) {
		s.becomeRafts()
		s.delete(4, 5)
		for range 2 {
			require.ErrorContains(t, s.StoreLogs(entries(6, 7, 1)), "raft has deleted the entry before it")
			s.finds(1, 2, 3)
		}
		s.add(4, 5)
		s.add(6, 7)
		s.keeps(1, 2, 3, 4, 5, 6, 7)
	})
}

// With no trailing entries, raft's compaction takes the whole log.
func TestAnAppendFollowsOnFromACompactionOfTheWholeLog(t *testing.T) {
	eachStore(t, func(_ *testing.T, s *subject) {
		s.becomeRafts()
		s.delete(1, 5)
		s.add(6, 6)
		s.keeps(6)
	})
}
