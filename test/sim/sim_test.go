package sim_test

import (
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/test/sim"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(sim.GCPercent)
	m.Run()
}

// brief reports whether to cut the work down. The simulator has one goroutine,
// so the race detector only slows it.
func brief() bool {
	info, ok := debug.ReadBuildInfo()
	return testing.Short() || ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func script(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name+".txt"))
	require.NoError(t, err)
	return string(text)
}

func TestRandomWorkKeepsTheGuarantees(t *testing.T) {
	want := 20_000
	if brief() {
		want = 1_000
	}
	total, seeds, err := sim.Search(1, want, sim.Config{})
	require.NoError(t, err)
	t.Logf("%d seeds: %v", seeds, total)
	require.GreaterOrEqual(t, total.States, want)
	if !brief() {
		for _, count := range []int{total.PowerCuts, total.InRecovery, total.Damaged, total.Faults, total.Refusals, total.EraseChecks, total.SealChecks, total.Salvages} {
			require.Greater(t, count, want/200, "some kind of trouble has become rare: %v", total)
		}
	}
}

func TestScriptsSurviveACrashAtEveryOperation(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join("testdata", "*.txt"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	if brief() {
		paths = paths[:1]
	}
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".txt")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			result, err := sim.Script(script(t, name), 1, sim.Config{})
			require.NoError(t, err)
			t.Log(result)
			require.Positive(t, result.InRecovery)
		})
	}
}

func TestSeedReplaysExactly(t *testing.T) {
	t.Parallel()
	first, err := sim.Seed(7, sim.Config{})
	require.NoError(t, err)
	again, err := sim.Seed(7, sim.Config{})
	require.NoError(t, err)
	require.Equal(t, first, again)
}

func TestBadScriptIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"open\nexplode":       `line 2: unknown verb "explode"`,
		"open\nappend form=1": `line 2: append takes no "form"`,
		"open kib=many":       "invalid syntax",
		"tick":                "starts with open",
	} {
		_, err := sim.Script(text, 1, sim.Config{})
		require.ErrorContains(t, err, want)
	}
}
