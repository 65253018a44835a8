package retention

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
)

const entryWeight = 1000

// span is a log without gaps, whose entry i was stored at second i.
type span struct{ first, last uint64 }

func (s span) First() uint64                { return s.first }
func (s span) Entries() uint64              { return s.last - s.first + 1 }
func (s span) Weight() int64                { return int64(s.Entries()) * entryWeight }
func (s span) AfterEntries(n uint64) uint64 { return min(s.first+n, s.last+1) }

func (s span) AfterWeight(bytes int64) uint64 {
	return s.AfterEntries(uint64((bytes + entryWeight - 1) / entryWeight))
}

func (s span) FirstAfter(clock int64) uint64 {
	return min(max(s.first, uint64(max(0, clock/int64(time.Second)+1))), s.last+1)
}

// hundred is the log 1..100 at second 100, of which raft has given up 1..80.
func hundred() State {
	return State{Log: span{1, 100}, Marks: format.Marks{Requested: 81}, Clock: int64(100 * time.Second), FreeDisk: 1 << 40}
}

func TestWhereTheMarkGoes(t *testing.T) {
	feed := func(index uint64) func(*State) {
		return func(s *State) {
			s.Holds = []format.Hold{{Name: "feed", Index: index}, {Name: "gone", Index: 2, Lost: true}}
		}
	}
	for name, c := range map[string]struct {
		policy  Policy
		change  func(*State)
		mark    uint64
		keptBy  string
		ceiling Rule
		want    uint64
	}{
		"no policy follows raft":        {mark: 81},
		"a count":                       {policy: Policy{MinEntries: 50}, mark: 51, keptBy: "MinEntries"},
		"a count that raft exceeds":     {policy: Policy{MinEntries: 5}, mark: 81},
		"a count above the log":         {policy: Policy{MinEntries: 500}, mark: 2, keptBy: "MinEntries"},
		"an age":                        {policy: Policy{MinAge: time.Minute}, mark: 41, keptBy: "MinAge"},
		"the lowest floor":              {policy: Policy{MinEntries: 50, MinAge: time.Minute}, mark: 41, keptBy: "MinAge"},
		"the oldest snapshot's entry":   {policy: Policy{KeepForSnapshots: true}, change: func(s *State) { s.OldestSnapshot = 30 }, mark: 30, keptBy: "KeepForSnapshots"},
		"no snapshot list yet":          {policy: Policy{KeepForSnapshots: true}, change: func(s *State) { s.Marks.Effective = 1 }, mark: 2, keptBy: "KeepForSnapshots"},
		"a ceiling takes back a floor":  {policy: Policy{MinEntries: 90, MaxBytes: 40 * entryWeight}, mark: 61, keptBy: "MinEntries"},
		"overhead counts":               {policy: Policy{MinEntries: 90, MaxBytes: 40 * entryWeight}, change: func(s *State) { s.Overhead = 10 * entryWeight }, mark: 71, keptBy: "MinEntries"},
		"a ceiling stops at raft":       {policy: Policy{MaxAge: 5 * time.Second}, mark: 81, ceiling: "MaxAge", want: 96},
		"a short disk":                  {policy: Policy{MinEntries: 90, MinFreeDisk: 100 * entryWeight}, change: func(s *State) { s.FreeDisk = 70 * entryWeight }, mark: 31, keptBy: "MinEntries"},
		"a hold":                        {change: feed(20), mark: 20, keptBy: `hold "feed"`},
		"a hold wins over a ceiling":    {policy: Policy{MaxBytes: 40 * entryWeight}, change: feed(20), mark: 20, keptBy: `hold "feed"`, ceiling: "MaxBytes", want: 61},
		"the barrier wins over a hold":  {change: func(s *State) { feed(20)(s); s.Marks.Barrier = 90 }, mark: 81},
		"a floor resumes after barrier": {policy: Policy{MinEntries: 90}, change: func(s *State) { s.Marks.Barrier = 60 }, mark: 60, keptBy: "MinEntries"},
	} {
		t.Run(name, func(t *testing.T) {
			state := hundred()
			if c.change != nil {
				c.change(&state)
			}
			d := Decide(c.policy, state)
			require.Equal(t, c.keptBy, string(d.KeptBy))
			d.Hold, d.KeptBy = nil, ""
			require.Equal(t, Decision{Mark: c.mark, Ceiling: c.ceiling, Want: c.want}, d)
		})
	}
}

func TestTheEffectiveMarkNeverPassesTheRequestedOne(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	index := func(least, most uint64) uint64 { return least + rng.Uint64N(most-least+1) }
	maybe := func() int64 { return max(0, rng.Int64N(501)-200) }
	for range 20_000 {
		policy := Policy{
			KeepForSnapshots: rng.IntN(2) == 0, MinEntries: uint64(maybe()),
			MinAge: time.Duration(maybe()) * time.Second, MaxAge: time.Duration(maybe()) * time.Second,
			MaxBytes: maybe() * entryWeight, MinFreeDisk: maybe() * entryWeight,
		}
		first := index(0, 100)
		log := span{first, index(first, 200)}
		marks := format.Marks{Effective: index(0, first), Barrier: uint64(maybe())}
		marks.Requested = index(marks.Effective, log.last)
		state := State{
			Log: log, Marks: marks, Clock: maybe() * int64(time.Second), OldestSnapshot: uint64(maybe()),
			Overhead: maybe() * entryWeight, FreeDisk: maybe() * entryWeight,
		}
		for range index(0, 3) {
			state.Holds = append(state.Holds, format.Hold{Index: index(0, 250), Lost: rng.IntN(2) == 0})
		}

		d := Decide(policy, state)
		require.LessOrEqual(t, d.Mark, marks.Requested)
		require.GreaterOrEqual(t, d.Mark, marks.Effective, "the mark moved back")
		forced := min(marks.Barrier, marks.Requested)
		require.GreaterOrEqual(t, d.Mark, forced, "entries below the barrier are kept")
		for _, hold := range state.Holds {
			if !hold.Lost {
				require.LessOrEqual(t, d.Mark, max(hold.Index, forced, marks.Effective), "a hold is overrun")
			}
		}
		require.Equal(t, d.Mark < marks.Requested, d.KeptBy != "")

		state.Holds = nil
		require.Equal(t, marks.Requested, Decide(Policy{}, state).Mark)
	}
}
