package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestThePageHasARegionForEveryRun(t *testing.T) {
	for _, args := range [][]string{{}, {"-run", "cluster", "-flush-delay", "2ms"}} {
		cfg := tinyConfig(t, append(args, "-docs", "../docs/performance.md")...)
		assert.NoError(t, cfg.checkPage())
	}
}

func TestARunReplacesOnlyItsOwnRegions(t *testing.T) {
	const others = "\nProse.\n<!-- bench: w -->\nkept\n<!-- end -->\n"
	path := filepath.Join(t.TempDir(), "page.md")
	require.NoError(t, os.WriteFile(path, []byte("<!-- bench: machine -->\nstale\n<!-- end -->"+others+
		"<!-- bench: encryption -->\nstale\n<!-- end -->\nThe end.\n"), 0o600))
	cfg := tinyConfig(t, "-docs", path)
	cfg.scale = fullScale
	cfg.workloads = []workload{{name: "encrypted-append", run: func(e *env) error {
		tb := e.table("Title", "Note.")
		tb.addTimes("", figures{lowtideName: 2, walName: 6, pebbleName: 8}).onPage("Won").p99 = figures{lowtideName: 1, walName: 5}
		tb.add("Detail", figures{boltName: 1})
		tb.atLeast(goal, "a target", 1, 2)
		return nil
	}}, {name: "encrypted-read", run: func(e *env) error {
		tb := e.table("Title", "Note.")
		tb.addTimes("", figures{lowtideName: 2, walName: 6, pebbleName: 1}).onPage("Lost")
		tb.add("", figures{lowtideName: 2, walName: 1}).onPage("Count")
		return nil
	}}}
	for range 2 {
		require.NoError(t, run(t.Context(), cfg, io.Discard, io.Discard))
		page, err := os.ReadFile(path)
		require.NoError(t, err)
		host, rest, _ := strings.Cut(string(page), regionEnd)
		assert.Contains(t, host, "cores of")
		assert.NotContains(t, host, "stale")
		assert.Equal(t, others+`<!-- bench: encryption -->

|  | lowtide | raft-wal | Pebble | vs the best peer | p99 vs the best peer |
|---|--:|--:|--:|--:|--:|
| Won | 2 | 6 | 8 | 3× | 5× |
| Lost | 2 | 6 | 1 | **0.500×** |  |
| Count | 2 | 1 |  |  |  |

<!-- end -->
The end.
`, rest)
	}
}

func TestARunThatWouldFillPartOfATableIsRefused(t *testing.T) {
	cfg := tinyConfig(t, "-run", "^append", "-docs", "../docs/performance.md")
	assert.ErrorContains(t, cfg.checkPage(), "needs the workload new-1x128 too")
}

func TestABadPageStopsTheRunBeforeItStarts(t *testing.T) {
	const host, open = "<!-- bench: machine --><!-- end -->", "<!-- bench: w -->"
	for page, want := range map[string]string{
		host: "and has 0",
		host + open + regionEnd + open + regionEnd: "and has 2",
		host + open:            "of its own",
		open + "Prose." + host: "of its own",
	} {
		path := filepath.Join(t.TempDir(), "page.md")
		require.NoError(t, os.WriteFile(path, []byte(page), 0o600))
		cfg := tinyConfig(t, "-docs", path)
		cfg.workloads = []workload{{name: "w", run: func(*env) error {
			t.Error("the workload ran")
			return nil
		}}}
		assert.ErrorContains(t, run(t.Context(), cfg, io.Discard, io.Discard), want)
	}
}
