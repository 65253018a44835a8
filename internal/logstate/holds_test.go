package logstate

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
)

func TestWhichHoldsAreLost(t *testing.T) {
	for name, c := range map[string]struct {
		hold   format.Hold
		first  uint64
		isLost bool
	}{
		"below the log":               {format.Hold{Index: 4}, 5, true},
		"at its start":                {format.Hold{Index: 5}, 5, false},
		"past its start":              {format.Hold{Index: 6}, 5, false},
		"lost already":                {format.Hold{Index: 4, Lost: true}, 5, false},
		"at 0, and the log starts":    {format.Hold{}, 1, false},
		"at 0, and entry 1 is passed": {format.Hold{}, 2, true},
	} {
		given := []format.Hold{c.hold}
		after, lost := LoseHolds(given, c.first)
		require.Equal(t, []format.Hold{{Index: c.hold.Index, Lost: c.hold.Lost || c.isLost}}, after, name)
		require.Equal(t, c.isLost, len(lost) == 1, name)
		require.Equal(t, c.hold, given[0], name)
	}
}
