package segment

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lowtide/lowtide/internal/format"
)

func TestABadFrameIsTornOnlyIfNothingSaysThatItWasWhole(t *testing.T) {
	for name, c := range map[string]struct {
		frame badFrame
		torn  bool
	}{
		"flushed short of it": {badFrame{offset: 800, flushed: 400}, true},
		"flushed up to it":    {badFrame{offset: 800, flushed: 800}, true},
		"flushed into it":     {badFrame{offset: 800, flushed: 801}, false},
		"on a bad block":      {badFrame{offset: 800, flushed: 400, missing: true}, false},
	} {
		assert.Equal(t, c.torn, c.frame.isTorn(), name)
	}
}

func TestTheMetaFileIsStaleIfTheWriterWentFurtherThanItAllows(t *testing.T) {
	for name, c := range map[string]struct {
		sign         Sign
		clean, stale bool
	}{
		"an older segment":          {Sign{Seq: 4, Used: true}, true, false},
		"the active segment":        {Sign{Seq: 5, Used: true}, true, false},
		"an interrupted roll":       {Sign{Seq: 6}, false, false},
		"a finished roll":           {Sign{Seq: 6, Used: true}, false, true},
		"a second roll":             {Sign{Seq: 7}, false, true},
		"frames before a crash":     {Sign{PastEnd: true}, false, false},
		"frames past the clean end": {Sign{PastEnd: true}, true, true},
	} {
		end := format.LogEnd{Flushed: format.Position{Seq: 5}, Clean: c.clean}
		assert.Equal(t, c.stale, c.sign.Outdates(end), name)
	}
}
