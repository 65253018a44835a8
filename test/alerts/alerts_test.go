// Package alerts tests docs/alerts.yml.
package alerts

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	metrics "github.com/hashicorp/go-metrics/compat"
	sink "github.com/hashicorp/go-metrics/compat/prometheus"
	"github.com/hashicorp/raft"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/snapstore"
)

const (
	rules      = "../../docs/alerts.yml"
	operations = "../../docs/operations.md"
	reference  = "../../docs/reference.md"
	setup      = "../../docs/setup.md"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// find returns the first group of each match in a file.
func find(t *testing.T, path, pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(read(t, path), -1) {
		found = append(found, match[1])
	}
	require.NotEmpty(t, found)
	return found
}

func TestTheRulesFireWhenTheyShould(t *testing.T) {
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("promtool is not installed: it comes with Prometheus")
	}
	read(t, "cases.yml") // so that go test's cache knows of it
	output, err := exec.CommandContext(t.Context(), "promtool", "test", "rules", "cases.yml").CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestEveryRuleHasACaseAndARowInTheDocs(t *testing.T) {
	alerts := find(t, rules, `- alert: (\w+)`)
	assert.ElementsMatch(t, alerts, find(t, "cases.yml", `- alertname: (\w+)`))
	assert.ElementsMatch(t, alerts, find(t, operations, "(?m)^\\| `(Lowtide\\w+)`"))
}

// troubled returns a store whose floor keeps entry 2 and whose snapshot is damaged, and where its metrics go.
func troubled(t *testing.T) (*lowtide.Store, *prometheus.Registry) {
	registry := prometheus.NewRegistry()
	toRegistry, err := sink.NewPrometheusSinkFrom(sink.PrometheusOpts{Registerer: registry})
	require.NoError(t, err)
	config := metrics.DefaultConfig("")
	config.EnableHostname, config.EnableRuntimeMetrics = false, false
	_, err = metrics.NewGlobal(config, toRegistry)
	require.NoError(t, err)

	dir := t.TempDir()
	snapshots, err := snapstore.Open(dir, snapstore.Options{Logger: hclog.NewNullLogger()})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, snapshots.Close()) })
	floor := lowtide.Retention{MinEntries: 4, Snapshots: snapshots}
	store, err := lowtide.Open(filepath.Join(dir, "raft.db"), lowtide.Options{Retention: floor})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	for index := range uint64(5) {
		require.NoError(t, store.StoreLog(&raft.Log{Index: index + 1, Term: 1}))
	}
	snapshot, err := snapshots.Create(1, 4, 1, raft.Configuration{}, 1, nil)
	require.NoError(t, err)
	require.NoError(t, snapshot.Close())
	require.NoError(t, store.DeleteRange(1, 4))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "snapshots", snapshot.ID(), "state.bin"), []byte("rot"), 0o600))
	_, _, err = snapshots.Open(snapshot.ID())
	require.ErrorIs(t, err, lowtide.ErrCorrupt)
	return store, registry
}

func TestAFloorAndADamagedSnapshotAreReportedWithoutRunMetrics(t *testing.T) {
	_, registry := troubled(t)
	families, err := registry.Gather()
	require.NoError(t, err)
	values := map[string]float64{}
	for _, family := range families {
		name, metric := family.GetName(), family.GetMetric()[0]
		for _, label := range metric.GetLabel() {
			name += " " + label.GetName() + " " + label.GetValue()
		}
		values[name] = metric.GetGauge().GetValue() + metric.GetCounter().GetValue()
	}
	assert.EqualValues(t, 3, values["raft_lowtide_keptEntries by MinEntries"], values)
	assert.Positive(t, values["raft_lowtide_unusableSnapshots"])
	assert.Contains(t, values, "raft_lowtide_storeLogs")
	assert.NotContains(t, values, "raft_lowtide_failed")
}

// scrape returns the series that Prometheus gets from a store, as a rule would name them.
func scrape(t *testing.T) (series []string) {
	store, registry := troubled(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	store.RunMetrics(ctx, 0) // reports once

	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		series = append(series, family.GetName())
		for _, q := range family.GetMetric()[0].GetSummary().GetQuantile() {
			series = append(series, fmt.Sprintf(`%s{quantile="%v"}`, family.GetName(), q.GetQuantile()))
		}
	}
	return series
}

func TestTheStoreReportsEveryMetricThatTheRulesName(t *testing.T) {
	series := append(scrape(t), find(t, setup, `echo "(\w+) .* > metrics/`)...) // the backup job writes one
	// A name in an expression is a metric's unless it is an operator or a function's.
	for _, expression := range find(t, rules, `expr: (.*)`) {
		for _, word := range regexp.MustCompile(`\b[a-zA-Z]\w*(\{.*?\}|\()?`).FindAllString(expression, -1) {
			if word != "and" && word != "unless" && !strings.HasSuffix(word, "(") {
				assert.Contains(t, series, strings.TrimSuffix(word, "_count")) // every summary has one
			}
		}
	}
}

func TestTheDocsListEveryMetric(t *testing.T) {
	for _, series := range scrape(t) {
		name, _, _ := strings.Cut(strings.TrimPrefix(series, "raft_lowtide_"), "{")
		assert.True(t, strings.Contains(read(t, reference), "`"+name+"`"), name)
	}
}
