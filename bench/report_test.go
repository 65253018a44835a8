package main

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestStatistics(t *testing.T) {
	s := &sample{calls: 200, billed: time.Millisecond, mallocs: 300}
	assert.True(t, math.IsNaN(s.p99()))
	for i := 200; i > 0; i-- {
		s.latencies = append(s.latencies, time.Duration(i)*time.Microsecond)
	}
	assert.Equal(t, []float64{5, 100, 198, 200, 1.5}, []float64{s.mean(), s.median(), s.p99(), s.quantile(1), s.allocs()})
}

func TestOrderGivesEveryoneEveryPlace(t *testing.T) {
	for n := 1; n <= 5; n++ {
		times := map[[2]int]int{}
		for round := range 2 * n {
			for place, who := range order(n, round) {
				times[[2]int{place, who}]++
			}
		}
		assert.Len(t, times, n*n)
		for _, got := range times {
			assert.Equal(t, 2, got)
		}
	}
}

func TestVerdicts(t *testing.T) {
	f := figures{lowtideName: 10, boltName: 40, walName: 20}
	for name, c := range map[string]struct {
		add  func(*table)
		want verdict
		err  error
	}{
		"on a lower bound":    {func(t *table) { t.atLeast(must, "", f.overPeers(), 2) }, met, nil},
		"only the worse peer": {func(t *table) { t.atLeast(must, "", f.overPeers(), 3) }, missed, errMissed},
		"a goal":              {func(t *table) { t.atLeast(goal, "", f.overPeers(), 3) }, missed, nil},
		"on an upper bound":   {func(t *table) { t.atMost(must, "", 1, 1, "") }, met, nil},
		"over an upper bound": {func(t *table) { t.atMost(must, "", 1.01, 1, "") }, missed, errMissed},
		"a peer left out":     {func(t *table) { t.atLeast(must, "", figures{lowtideName: 1, boltName: 9}.overPeers(), 2) }, notRun, nil},
	} {
		var tb table
		c.add(&tb)
		assert.Equal(t, c.want, tb.targets[0].verdict(), name)
		assert.Equal(t, c.err, printSummary(new(strings.Builder), []*table{&tb}), name)
	}
}

func TestTable(t *testing.T) {
	tb := new(env).table("Title", "Note.")
	mean := figures{lowtideName: 0.25, walName: 1234.5}
	tb.addTimes("Mean, µs", mean)
	tb.add("Allocations", figures{lowtideName: 1, walName: 12.34})
	tb.atLeast(must, "mean", mean.over(walName), 5000)
	var out strings.Builder
	tb.print(&out)
	assert.Equal(t, `### Title

Note.

|  | lowtide | raft-wal | vs raft-wal |
|---|--:|--:|--:|
| Mean, µs | 0.250 | 1,235 | 4,938× |
| Allocations | 1 | 12.3 |  |

| | Target | Bound | Measured | |
|---|---|--:|--:|---|
| must | mean | ≥ 5000× | 4,938× | **missed** |

`, out.String())
}
