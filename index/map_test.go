package index

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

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

func (m model) check(t *testing.T, log *Map) {
	live := slices.Sorted(maps.Keys(m))
	require.NoError(t, log.Check())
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
	for e := range log.All() {
		if !slices.Contains(cp.Segments, e.Table.Ref()) {
			cp.Segments = append(cp.Segments, e.Table.Ref())
		}
		cp.Extents = append(cp.Extents, e.Ref())
	}
	_, err := format.DecodeCheckpoint(cp.Append(nil))
	require.NoError(t, err, "every map makes a checkpoint that can be read back")
}

func TestMapAgreesWithAPlainMap(t *testing.T) {
	for seed := range uint64(150) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { changeAtRandom(t, rand.New(rand.NewPCG(seed, 0))) })
	}
}

// changeAtRandom does the same to a map and to the model, and compares them after each step.
func changeAtRandom(t *testing.T, rng *rand.Rand) {
	f, m, clock := newFixture(t), model{}, int64(0)
	anyIndex := func() uint64 { return universe[rng.IntN(len(universe))] }
	store := func(clock int64, indexes []uint64) {
		f.store(clock, indexes...)
		for _, index := range indexes {
			m[index] = clock
		}
	}
	earlier, earlierModel := f.log, model{}
	steps := []func(){
		func() { // append
			at, _ := slices.BinarySearch(universe, f.log.Last())
			rest := universe[min(at+1, len(universe)-1):]
			clock++
			store(clock, rest[:1+rng.IntN(min(4, len(rest)))])
		},
		func() { // store anywhere, at any clock
			var indexes []uint64
			for range 1 + rng.IntN(8) {
				indexes = append(indexes, anyIndex())
			}
			slices.Sort(indexes)
			clock++
			sign := 1 - 2*rng.Int64N(2)
			store(clock*sign, slices.Compact(indexes))
		},
		func() { // delete
			from, to := anyIndex(), anyIndex()
			var err error
			f.log, err = f.log.Delete(from, to)
			require.NoError(t, err)
			maps.DeleteFunc(m, func(index uint64, _ int64) bool { return from <= index && index <= to })
		},
		func() { // roll
			require.NoError(t, f.table.Save(Closing{}))
			f.roll()
		},
		func() { // check a map that a reader kept
			earlierModel.check(t, &earlier)
			earlier, earlierModel = f.log, maps.Clone(m)
		},
	}
	m.check(t, &f.log)
	for range 40 {
		steps[rng.IntN(len(steps))]()
		m.check(t, &f.log)
	}
	require.Zero(t, f.rebuilt)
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
	table := bareTable(1)
	run := func(index uint64) Extent { return Extent{Table: table, Count: 1, First: index, Last: index} }
	base := NewMap([]Extent{run(1), run(2)})
	insert := func(m Map, slot uint32, index uint64) Map {
		m, err := m.Insert(table, slot, []format.Slot{{Index: index}})
		require.NoError(t, err)
		return m
	}
	kept := insert(base, 9, 5)
	insert(insert(base, 1, 3), 9, 7) // lengthens the newest extent, and then files it away
	require.Equal(t, run(2), *kept.Seek(2))
}

func TestLiveCountsFollowEveryKindOfChange(t *testing.T) {
	f := newFixture(t)
	old := f.table
	f.store(1, 1, 2, 3, 4)
	f.roll()
	expect := func(inOld, inActive uint32, tables int) {
		t.Helper()
		require.Equal(t, [2]uint32{inOld, inActive}, [2]uint32{f.log.Live(old), f.log.Live(f.table)})
		require.Equal(t, tables, f.log.Tables())
	}
	remove := func(from, to uint64) {
		var err error
		f.log, err = f.log.Delete(from, to)
		require.NoError(t, err)
	}
	expect(4, 0, 1)
	f.store(2, 5)
	f.store(2, 6, 7)
	expect(4, 3, 2)
	f.store(3, 2)
	expect(3, 4, 2)
	remove(4, 5)
	expect(2, 3, 2)
	remove(0, 3)
	expect(0, 2, 1)
	remove(6, 7)
	expect(0, 0, 0)
}

func TestALargeMapKeepsItsInvariants(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	m := fragmented(300)
	end, live := m.Last(), map[uint64]bool{}
	for index := range end {
		live[index+1] = true
	}
	for step := range uint64(1000) {
		var err error
		if index := rng.Uint64N(end); step%10 > 0 {
			m, err = m.Insert(bareTable(1000+step), 0, []format.Slot{{Index: index}})
			live[index] = true
		} else {
			to := index + rng.Uint64N(1<<rng.IntN(9))
			m, err = m.Delete(index, to)
			maps.DeleteFunc(live, func(i uint64, _ bool) bool { return index <= i && i <= to })
		}
		require.NoError(t, err)
		require.NoError(t, m.Check())
	}
	for index := range end + 2 {
		e := m.Seek(index)
		require.Equal(t, live[index], e != nil && e.First <= index, "entry %d", index)
	}
}

func TestCheckFindsEachBrokenInvariant(t *testing.T) {
	for name, harm := range map[string]func(m *Map){
		"no newest extent": func(m *Map) { m.newest = Extent{} },
		"too many entries": func(m *Map) { m.newest.Last-- },
		"an overlap":       func(m *Map) { m.newest.First-- },
		"a wrong key":      func(m *Map) { m.older.key++ },
		"a lopsided tree":  func(m *Map) { m.older.left.levels = 0 },
		"the first index":  func(m *Map) { m.first++ },
		"the entries":      func(m *Map) { m.counts.entries++ },
		"a table's count":  func(m *Map) { m.counts.tables.value++ },
		"a dead table":     func(m *Map) { m.counts.tables = m.counts.tables.with(99, 1) },
	} {
		m := fragmented(20)
		require.NoError(t, m.Check())
		harm(&m)
		require.Error(t, m.Check(), name)
	}
}
