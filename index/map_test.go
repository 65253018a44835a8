package index

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/lowtide/lowtide/internal/format"
)

// universe is the indexes that the model uses: few enough to collide, and at
// both ends of uint64.
var universe = func() (indexes []uint64) {
	for _, start := range []uint64{0, 1<<32 - 4, math.MaxUint64 - 7} {
		for i := range uint64(8) {
			indexes = append(indexes, start+i)
		}
	}
	return indexes
}()

// model is the clock of each live entry.
type model map[uint64]int64

func (m model) check(t *rapid.T, log *Map) {
	live := slices.Sorted(maps.Keys(m))
	require.EqualValues(t, len(live), log.Entries())
	require.Equal(t, len(live) == 0, log.Empty())
	if len(live) == 0 {
		require.Zero(t, log.First()|log.Last())
		require.Nil(t, log.Seek(0))
		return
	}
	last := live[len(live)-1]
	require.Equal(t, [2]uint64{live[0], last}, [2]uint64{log.First(), log.Last()})

	for _, index := range universe {
		data, err := read(log, index)
		if clock, ok := m[index]; ok {
			require.NoError(t, err)
			require.Equal(t, fmt.Sprint(clock), data)
		} else {
			require.Same(t, raft.ErrLogNotFound, err)
		}
		if at, _ := slices.BinarySearch(live, index); at < len(live) {
			next, err := log.Seek(index).Next(index)
			require.NoError(t, err)
			require.Equal(t, live[at], next)
		}
	}

	// The answers end at the index after the last, where there is one.
	answers := append(slices.Clone(live), max(last, last+1))
	for n, want := range answers {
		require.Equal(t, want, log.AfterEntries(uint64(n)))
	}
	for _, clock := range m {
		at := slices.IndexFunc(live, func(index uint64) bool { return m[index] > clock })
		require.Equal(t, answers[(at+len(answers))%len(answers)], log.FirstAfter(clock))
	}

	var cp format.Checkpoint
	for table := range log.Live() {
		cp.Segments = append(cp.Segments, table.Ref())
	}
	for e := range log.All() {
		cp.Extents = append(cp.Extents, e.Ref())
	}
	_, err := format.DecodeCheckpoint(cp.Append(nil))
	require.NoError(t, err, "every map makes a checkpoint that can be read back")
}

func TestMapAgreesWithAPlainMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		f, m, clock := newFixture(t), model{}, int64(0)
		anyIndex := rapid.SampledFrom(universe)
		store := func(clock int64, indexes []uint64) {
			f.store(clock, indexes...)
			for _, index := range indexes {
				m[index] = clock
			}
		}
		earlier, earlierModel := f.log, model{}
		t.Repeat(map[string]func(*rapid.T){
			"append": func(t *rapid.T) {
				at, _ := slices.BinarySearch(universe, f.log.Last())
				rest := universe[min(at+1, len(universe)-1):]
				clock++
				store(clock, rest[:rapid.IntRange(1, min(4, len(rest))).Draw(t, "count")])
			},
			"store anywhere, at any clock": func(t *rapid.T) {
				indexes := rapid.SliceOfNDistinct(anyIndex, 1, 8, rapid.ID).Draw(t, "indexes")
				clock++
				store(clock*rapid.SampledFrom([]int64{1, -1}).Draw(t, "sign"), slices.Sorted(slices.Values(indexes)))
			},
			"delete": func(t *rapid.T) {
				from, to := anyIndex.Draw(t, "from"), anyIndex.Draw(t, "to")
				var err error
				f.log, err = f.log.Delete(from, to)
				require.NoError(t, err)
				maps.DeleteFunc(m, func(index uint64, _ int64) bool { return from <= index && index <= to })
			},
			"roll": func(t *rapid.T) {
				require.NoError(t, f.table.Save(Closing{}))
				f.roll()
			},
			"check a map that a reader kept": func(t *rapid.T) {
				earlierModel.check(t, &earlier)
				earlier, earlierModel = f.log, maps.Clone(m)
			},
			"": func(t *rapid.T) { m.check(t, &f.log) },
		})
		require.Zero(t, f.rebuilt)
	})
}

func TestAppendsAndGapsMakeOneExtentForEachSegment(t *testing.T) {
	f := newFixture(t)
	f.store(1, 1, 2)
	f.store(2, 3, 10, 20)
	f.store(2, 30)
	require.Equal(t, 1, f.log.Len())
	f.roll()
	f.store(3, 31)
	require.Equal(t, 2, f.log.Len())
}

func TestAnOrdinaryAppendAllocatesNothingInTheMap(t *testing.T) {
	f := newFixture(t)
	f.store(1, 1)
	f.roll()
	f.store(1, 2)
	slots := []format.Slot{{Index: 3, Clock: 1}}
	require.Zero(t, testing.AllocsPerRun(10, func() { _, _ = f.log.Insert(f.table, 1, slots) }))
}

func TestWeightIsSharedEvenlyAmongASegmentsRecords(t *testing.T) {
	f := newFixture(t)
	f.store(1, 1, 2, 3, 4)
	first := f.table.Ref().Length + 4*(format.SlotSize+format.HintSize)
	f.roll()
	f.store(1, 11, 12, 13, 14)
	require.Equal(t, 2*first, f.log.Weight())
	for bytes, want := range map[int64]uint64{-1: 1, 0: 1, 1: 2, first / 2: 3, first: 11, first + 1: 12, 2 * first: 15, math.MaxInt64: 15} {
		require.Equal(t, want, f.log.AfterWeight(bytes), "after %d bytes", bytes)
	}
}

func TestMapsMadeFromOneMapDoNotDisturbEachOther(t *testing.T) {
	run := func(index uint64) Extent { return Extent{Count: 1, First: index, Last: index} }
	base := NewMap([]Extent{run(1), run(2)})
	insert := func(m Map, slot uint32, index uint64) Map {
		m, err := m.Insert(nil, slot, []format.Slot{{Index: index}})
		require.NoError(t, err)
		return m
	}
	kept := insert(base, 9, 5)
	insert(insert(base, 1, 3), 9, 7) // lengthens the newest extent, and then files it away
	require.Equal(t, run(2), *kept.Seek(2))
}
