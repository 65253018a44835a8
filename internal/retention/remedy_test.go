package retention

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
)

func TestWhatAnUnmetCeilingCallsFor(t *testing.T) {
	unmet := Decision{Mark: 50, Ceiling: MaxBytes, Want: 80}
	heldAt := func(index uint64) Decision {
		d := unmet
		d.Hold = &format.Hold{Name: "feed", Index: index}
		return d
	}
	const trailing = "raft keeps its trailing entries (TrailingLogs)"
	// Unless a case changes it, the log is 50 to 100, all applied, with 10 trailing.
	for name, c := range map[string]struct {
		decision Decision
		change   func(*Situation)
		frees    uint64
		obstacle string
	}{
		"every ceiling is met":    {Decision{Mark: 50}, nil, 0, ""},
		"no raft":                 {unmet, func(s *Situation) { s.Attached, s.Applied, s.TrailingLogs = false, 0, 0 }, 0, "no raft is attached to take a snapshot"},
		"a snapshot meets it":     {unmet, nil, 91, ""},
		"a snapshot helps":        {unmet, func(s *Situation) { s.TrailingLogs = 40 }, 61, trailing},
		"a snapshot is no use":    {unmet, func(s *Situation) { s.TrailingLogs = 51 }, 0, trailing},
		"the log is all trailing": {unmet, func(s *Situation) { s.TrailingLogs = 10240 }, 0, trailing},
		"nothing new is applied":  {unmet, func(s *Situation) { s.Applied = 49 }, 0, "raft has not applied the entries yet"},
		"a snapshot failed":       {unmet, func(s *Situation) { s.Failure = "no" }, 91, "the snapshot failed: no"},
		"a hold at the mark":      {heldAt(50), nil, 0, `hold "feed" keeps the entries`},
		"a hold half way":         {heldAt(60), nil, 91, `hold "feed" keeps the entries`},
		"a hold out of the way":   {heldAt(80), nil, 91, ""},
		"that snapshot was taken": {unmet, func(s *Situation) { s.Expected = 91 }, 0, "raft's snapshot does not cover the entries"},
		"a large gain, soon":      {unmet, func(s *Situation) { s.Recent = true }, 91, ""},
		"a small gain, soon":      {unmet, func(s *Situation) { s.Recent, s.Entries = true, 1000 }, 0, "a snapshot would free too little yet"},
		"a small gain, later":     {unmet, func(s *Situation) { s.Entries = 1000 }, 91, ""},
		"others go first":         {unmet, func(s *Situation) { s.Queued = true }, 91, "other stores are taking snapshots (MaxSnapshots)"},
		"not over the limit yet":  {unmet, func(s *Situation) { s.Over, s.TrailingLogs = false, 40 }, 61, ""},
		"too old, with room":      {Decision{Mark: 50, Ceiling: MaxAge, Want: 80}, func(s *Situation) { s.Over, s.TrailingLogs = false, 40 }, 61, trailing},
	} {
		t.Run(name, func(t *testing.T) {
			s := Situation{Requested: 50, First: 50, Last: 100, Entries: 51, Over: true, Attached: true, Applied: 100, TrailingLogs: 10}
			if c.change != nil {
				c.change(&s)
			}
			remedy := c.decision.Remedy(s)
			require.Equal(t, c.frees, remedy.Frees)
			require.Equal(t, c.obstacle, string(remedy.Obstacle))
		})
	}
}
