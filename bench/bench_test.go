package main

import (
	"bytes"
	"context"
	"encoding/xml"
	"io"
	"math"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

var tinyScale = scale{shrink: 256, turn: 3 * time.Millisecond, quiet: time.Millisecond, patient: true}

func TestMain(m *testing.M) {
	serveIfFollower()
	m.Run()
}

func tinyConfig(t *testing.T, args ...string) config {
	cfg, err := parseFlags(append(args, "-dir", t.TempDir()), io.Discard)
	require.NoError(t, err)
	cfg.scale = tinyScale
	return cfg
}

func tinyEnv(t *testing.T) *env {
	return &env{scale: tinyScale, ctx: t.Context(), dir: t.TempDir(), stores: []string{lowtideName, boltName, walName, slug(pebbleName)}}
}

func requireEmpty(t *testing.T, dir string) {
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestEveryWorkloadJudgesItsTargetsAndCleansUp(t *testing.T) {
	for _, w := range workloads {
		t.Run(w.name, func(t *testing.T) {
			if w.name == "cold" && !canEvict {
				t.Skip("this platform cannot drop a file from the page cache")
			}
			cfg := tinyConfig(t, "-loads", "-(1|8|1000)$|feed|join") // one load of each kind
			tables, err := runWorkload(t.Context(), cfg, cfg.dir, w)
			require.NoError(t, err)
			require.NotEmpty(t, tables)
			for _, tb := range tables {
				require.NotEmpty(t, tb.rows)
				for _, r := range tb.rows {
					require.NotEmpty(t, r.figures, r.label)
					for column, v := range r.figures {
						assert.Contains(t, tb.columns, column, r.label)
						assert.True(t, !r.isTime || v > 0 && !math.IsInf(v, 0), "%s, %s: %v", r.label, column, v)
					}
				}
				for _, target := range tb.targets {
					assert.NotEqual(t, notRun, target.verdict(), target.what)
				}
			}
			requireEmpty(t, cfg.dir)
		})
	}
}

func TestRunPrintsAndDraws(t *testing.T) {
	chart := filepath.Join(t.TempDir(), "chart.svg")
	cfg := tinyConfig(t, "-run", "append-1x128$", "-stores", "lowtide,bare-disk", "-chart", chart)
	var out bytes.Buffer
	if err := run(t.Context(), cfg, &out, io.Discard); err != nil {
		require.ErrorIs(t, err, errMissed) // a tiny run's verdicts mean nothing
	}
	assert.Contains(t, out.String(), "|  | lowtide | bare disk | vs bare disk |")
	assert.Contains(t, out.String(), "missed, 2 not run")
	assert.NotContains(t, out.String(), cfg.dir)
	requireEmpty(t, cfg.dir)

	svg, err := os.ReadFile(chart)
	require.NoError(t, err)
	var drawn struct {
		Text []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(svg, &drawn))
	assert.Contains(t, drawn.Text, "1 × 128 B")
	assert.NotContains(t, string(svg), "NaN")
}

func TestTheChartShowsALossAsItDoesAWin(t *testing.T) {
	tb, chart := new(table), filepath.Join(t.TempDir(), "chart.svg")
	tb.addTimes("", figures{lowtideName: 10, boltName: 40, walName: 10.1, pebbleName: 2.5}).speedUp = "Work"
	require.NoError(t, writeChart(chart, machine{}, []*table{tb}))
	svg, err := os.ReadFile(chart)
	require.NoError(t, err)
	for _, want := range []string{"vs Pebble", "4.0× faster", "level", "4.0× slower"} {
		assert.Contains(t, string(svg), ">"+want+"<")
	}
}

func TestInterruptLeavesNoFiles(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	cfg := tinyConfig(t)
	cfg.workloads = []workload{{run: func(e *env) error {
		logs, err := e.newLogs(10)
		require.NoError(t, err)
		interrupt()
		return e.fill(logs[0], math.MaxInt32, smallEntry)
	}}}
	require.EqualError(t, run(ctx, cfg, io.Discard, io.Discard), "interrupted")
	requireEmpty(t, cfg.dir)
}

func TestBadFlags(t *testing.T) {
	for want, args := range map[string][]string{
		"matches none of":     {"-run", "nothing"},
		"missing closing":     {"-run", "("},
		`"sqlite" is none of`: {"-stores", "lowtide,sqlite"},
		"unexpected argument": {"append"},
		"none of burst-1,":    {"-loads", "nothing"},
		"less than 1":         {"-repeat", "0"},
	} {
		_, err := parseFlags(args, io.Discard)
		assert.ErrorContains(t, err, want)
	}
}

func TestAppendsAreCompacted(t *testing.T) {
	e := tinyEnv(t)
	require.NoError(t, e.scoped(func() error {
		logs, err := e.newLogs(e.trailing())
		require.NoError(t, err)
		for _, l := range logs {
			require.NoError(t, e.compacting(l, shape{64, smallEntry})(new(sample)))
			first, err := l.FirstIndex()
			require.NoError(t, err)
			assert.Greater(t, first, uint64(64), l.name)
			assert.Equal(t, l.first, first, l.name)
			assert.GreaterOrEqual(t, l.length(), e.trailing(), l.name)
			assert.NoError(t, e.scan(l, l.length(), smallEntry))
			assert.ErrorContains(t, l.read(first, smallEntry+1, new(raft.Log)), "not what was stored")
		}
		return nil
	}))
}

func TestBackgroundWorkEndsWithinItsTurn(t *testing.T) {
	var finished atomic.Bool
	s := new(sample)
	require.NoError(t, tinyEnv(t).measure(contender{turn: func(*sample) error {
		go func() {
			for start := time.Now(); time.Since(start) < 50*time.Millisecond; {
				continue
			}
			finished.Store(true)
		}()
		return nil
	}}, s))
	assert.True(t, finished.Load())
}

func TestRollsOntoRecycledFilesAreCounted(t *testing.T) {
	const segmentSize, batches = 64 * kib, 12
	e := tinyEnv(t)
	require.NoError(t, e.scoped(func() error {
		l, err := e.newLog(lowtideWith(lowtide.Options{SegmentSize: segmentSize}))
		require.NoError(t, err)
		counter := rollCounter{path: l.path, seen: map[segmentHeader]bool{}}
		next := l.appender(shape{1, segmentSize * 3 / 4}) // two never fit in one segment
		for range batches {
			require.NoError(t, next())
			require.NoError(t, counter.look())
			require.NoError(t, l.keep(1))
			require.NoError(t, l.store.(*lowtide.Store).Purge(t.Context()))
		}
		assert.Equal(t, batches, counter.rolls)
		return nil
	}))
}
