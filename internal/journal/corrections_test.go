package journal

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/lowtide/lowtide/internal/format"
)

func TestWhichEntriesAStepOfTheWallClockRedates(t *testing.T) {
	const minute, day = int64(time.Minute), int64(24 * time.Hour)
	const opened = 20_000 * day
	type list = format.Corrections
	at := func(from, offset int64) format.Correction { return format.Correction{From: from, Offset: offset} }
	for name, c := range map[string]struct {
		saved         list
		after, offset int64
		want          list
	}{
		"no step":                    {nil, minute, leastStep - 1, nil},
		"one that is recorded":       {list{at(day, -day)}, minute, -day, nil},
		"forward soon after Open":    {nil, minute, day, list{at(opened, day)}},
		"forward after a pause":      {nil, day, minute, list{at(opened+day, minute)}},
		"back, however late":         {nil, day, -minute, list{at(opened, -minute)}},
		"behind, and corrected":      {list{at(day, minute), at(opened, -day)}, minute, 0, list{at(day, minute), at(opened, 0)}},
		"behind, and corrected late": {list{at(opened, -day)}, day, 0, list{at(opened, 0)}},
		"reset to 1970":              {nil, minute, -opened, nil},
		"far ahead, and back":        {list{at(opened+day, day)}, 2 * day, 0, list{at(opened+day, 0)}},
	} {
		assert.Equal(t, c.want, corrector{saved: c.saved, opened: opened}.next(opened+c.after, c.offset), name)
	}

	full := corrector{saved: make(list, mostCorrections), opened: opened}
	next := full.next(opened, day)
	assert.Len(t, next, mostCorrections)
	assert.Equal(t, at(opened, day), next[mostCorrections-1])
}
