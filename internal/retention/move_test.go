package retention

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhichSegmentsAreWorthMoving(t *testing.T) {
	full := segmentUse{Size: 1000, Length: 1000, LiveBytes: 1000}
	slightlyDead := segmentUse{Size: 1000, Length: 1000, LiveBytes: 900, HasDead: true}
	mostlyDead := segmentUse{Size: 1000, Length: 1000, LiveBytes: 100, HasDead: true}
	mostlyEmpty := segmentUse{Size: 1000, Length: 100, LiveBytes: 100}
	oversized := segmentUse{Size: 4000, Length: 100, LiveBytes: 100}
	smallest := segmentUse{Size: 100, Length: 1, LiveBytes: 1}
	recycled := segmentUse{Size: 1000, Length: 1000, LiveBytes: 1000, Residue: true}

	for name, c := range map[string]struct {
		need  spaceNeed
		moved []segmentUse
	}{
		"under load": {spaceNeed{}, nil},
		"idle":       {spaceNeed{Idle: true}, []segmentUse{mostlyDead, mostlyEmpty, oversized}},
		"short":      {spaceNeed{Short: true}, []segmentUse{mostlyDead, oversized}},
		"erasing":    {spaceNeed{Erase: true}, []segmentUse{slightlyDead, mostlyDead, recycled}},
	} {
		c.need.MinSize, c.need.MaxSize = 100, 1000
		var moved []segmentUse
		for _, s := range []segmentUse{full, slightlyDead, mostlyDead, mostlyEmpty, oversized, smallest, recycled} {
			if c.need.WorthMoving(s) {
				moved = append(moved, s)
			}
		}
		require.Equal(t, c.moved, moved, name)
	}
}
