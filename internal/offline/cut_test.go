package offline

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lowtide/lowtide/internal/format"
)

func TestDecide(t *testing.T) {
	sound := func(first, last uint64) Run { return Run{Range{First: first, Last: last}, true} }
	bad := func(first, last uint64) Run { return Run{Range{First: first, Last: last}, false} }
	holed := []Run{sound(1, 49), bad(50, 59), sound(60, 100)}

	for name, c := range map[string]struct {
		facts cutFacts
		want  Cut
	}{
		"no entry is damaged":            {cutFacts{Runs: []Run{sound(1, 100)}}, Cut{Keep: &Range{First: 1, Last: 100}}},
		"an empty log":                   {cutFacts{Snapshot: 7}, Cut{}},
		"damage below the snapshot":      {cutFacts{Runs: holed, Snapshot: 80}, Cut{Keep: &Range{First: 60, Last: 100}, Covered: &Range{First: 1, Last: 59}}},
		"damage ends at the snapshot":    {cutFacts{Runs: holed, Snapshot: 59}, Cut{Keep: &Range{First: 60, Last: 100}, Covered: &Range{First: 1, Last: 59}}},
		"damage ends one past it":        {cutFacts{Runs: holed, Snapshot: 58}, Cut{Covered: &Range{First: 1, Last: 58}, Lost: &Range{First: 59, Last: 100}, LosesData: true}},
		"damage starts right after it":   {cutFacts{Runs: holed, Snapshot: 49}, Cut{Keep: &Range{First: 1, Last: 49}, Lost: &Range{First: 50, Last: 100}, LosesData: true}},
		"damage well after it":           {cutFacts{Runs: holed, Snapshot: 20}, Cut{Keep: &Range{First: 1, Last: 49}, Lost: &Range{First: 50, Last: 100}, LosesData: true}},
		"damage and no snapshot":         {cutFacts{Runs: holed}, Cut{Keep: &Range{First: 1, Last: 49}, Lost: &Range{First: 50, Last: 100}, LosesData: true}},
		"the snapshot is at the end":     {cutFacts{Runs: holed, Snapshot: 100}, Cut{Keep: &Range{First: 60, Last: 100}, Covered: &Range{First: 1, Last: 59}}},
		"the snapshot is past the end":   {cutFacts{Runs: holed, Snapshot: 101}, Cut{Covered: &Range{First: 1, Last: 100}}},
		"the snapshot is before the log": {cutFacts{Runs: []Run{sound(50, 100)}, Snapshot: 48}, Cut{Lost: &Range{First: 49, Last: 100}, LosesData: true}},
		"a compacted log, no snapshot":   {cutFacts{Runs: []Run{sound(50, 100)}}, Cut{Lost: &Range{First: 1, Last: 100}, LosesData: true}},
		"a gap after the snapshot": {
			cutFacts{Runs: []Run{sound(1, 10), sound(12, 20)}, Snapshot: 5}, Cut{Keep: &Range{First: 1, Last: 10}, Lost: &Range{First: 11, Last: 20}, LosesData: true},
		},
		"stale entries before an installed snapshot": {
			cutFacts{Runs: []Run{sound(1, 10), sound(51, 60)}, Snapshot: 50}, Cut{Keep: &Range{First: 51, Last: 60}, Covered: &Range{First: 1, Last: 10}},
		},
		"entries below the barrier": {
			cutFacts{Runs: []Run{sound(1, 60)}, Snapshot: 50, Barrier: 41}, Cut{Keep: &Range{First: 41, Last: 60}, Covered: &Range{First: 1, Last: 40}},
		},
		"a barrier past the snapshot opens no gap": {
			cutFacts{Runs: []Run{sound(1, 60)}, Snapshot: 30, Barrier: 41}, Cut{Keep: &Range{First: 31, Last: 60}, Covered: &Range{First: 1, Last: 30}},
		},
		"the end is unknown": {
			cutFacts{Runs: []Run{sound(1, 60), bad(61, Unknown)}, Snapshot: 60}, Cut{Keep: &Range{First: 1, Last: 60}, Lost: &Range{First: 61, Last: Unknown}, LosesData: true},
		},
		"no snapshot makes up for an unknown end": {
			cutFacts{Runs: []Run{bad(1, Unknown)}, Snapshot: 500}, Cut{Covered: &Range{First: 1, Last: 500}, Lost: &Range{First: 501, Last: Unknown}, LosesData: true},
		},
		"the vote is lost":  {cutFacts{Runs: []Run{sound(1, 9)}, Snapshot: 9, VoteLost: true}, Cut{Keep: &Range{First: 1, Last: 9}, LosesData: true}},
		"the keys are lost": {cutFacts{KeysLost: true}, Cut{LosesData: true}},
		"holds": {
			cutFacts{Runs: holed, Snapshot: 80, Holds: []format.Hold{{Name: "a", Index: 59}, {Name: "b", Index: 60}, {Name: "c", Index: 3, Lost: true}}},
			Cut{
				Keep: &Range{First: 60, Last: 100}, Covered: &Range{First: 1, Last: 59}, Overrun: []Name{"a"},
				Holds: []format.Hold{{Name: "a", Index: 59, Lost: true}, {Name: "b", Index: 60}, {Name: "c", Index: 3, Lost: true}},
			},
		},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, decideCut(c.facts)) })
	}
}
