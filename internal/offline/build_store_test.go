package offline

import (
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
)

func TestAFrameEndsAtAGapOrAfterItsGrainAndIsAsYoungAsItsLatestEntry(t *testing.T) {
	at := func(index uint64, seconds int) batched {
		return batched{Log: raft.Log{Index: index}, stored: time.Unix(int64(seconds), 0)}
	}
	for name, c := range map[string]struct {
		entries    []batched
		n, seconds int
	}{
		"all":            {[]batched{at(1, 1), at(2, 61)}, 2, 61},
		"a gap":          {[]batched{at(1, 1), at(2, 2), at(5, 3)}, 2, 2},
		"the grain":      {[]batched{at(1, 1), at(2, 40), at(3, 62)}, 2, 40},
		"a step back":    {[]batched{at(1, 5), at(2, 9), at(3, 2)}, 3, 9},
		"only one entry": {[]batched{at(1, 5)}, 1, 5},
	} {
		n, stored := nextFrame(c.entries, time.Minute)
		assert.Equal(t, c.n, n, name)
		assert.EqualValues(t, c.seconds, stored.Unix(), name)
	}
}
