package format

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRecordsShareTheirSegmentsLength(t *testing.T) {
	for _, c := range []struct {
		length   int64
		count, n uint32
		want     int64
	}{{1000, 10, 10, 1000}, {1000, 10, 3, 300}, {1000, 3, 1, 333}, {1000, 10, 0, 0}, {1000, 0, 0, 0}, {1 << 31, 1 << 26, 1 << 25, 1 << 30}} {
		require.Equal(t, c.want, SegmentRef{Length: c.length, Count: c.count}.BytesOf(c.n), "%+v", c)
	}
}
