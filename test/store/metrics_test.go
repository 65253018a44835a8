package store

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metrics "github.com/armon/go-metrics"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

// globalSink collects the metrics until the test ends.
func globalSink(t *testing.T) *metrics.InmemSink {
	sink, config := metrics.NewInmemSink(time.Hour, time.Hour), metrics.DefaultConfig("")
	config.EnableHostname, config.EnableRuntimeMetrics = false, false
	_, err := metrics.NewGlobal(config, sink)
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := metrics.NewGlobal(config, &metrics.BlackholeSink{})
		require.NoError(t, err)
	})
	return sink
}

func TestMetricsReachTheGlobalSink(t *testing.T) {
	sink := globalSink(t)
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, lowtide.Options{Name: "shard7", Retention: lowtide.Retention{MinEntries: 50}})
		go r.RunMetrics(t.Context(), 0)
		r.add(100)
		r.compact(80)
		var entry raft.Log
		for range 50_000 {
			require.NoError(t, r.GetLog(99, &entry))
		}
		idleFor(time.Minute)

		got, key := sink.Data()[0], func(name string) string { return "raft.lowtide." + name + ";store=shard7" }
		for name, want := range map[string]int64{"firstIndex": 51, "lastIndex": 100, "markLag": 30, "diskBytes": r.Stats().DiskBytes} {
			require.EqualValues(t, want, got.Gauges[key(name)].Value, name)
		}
		require.EqualValues(t, r.Stats().Commits, got.Counters[key("commits")].Sum)
		require.EqualValues(t, 100, got.Samples[key("logsPerBatch")].Sum)
		require.Equal(t, 10, got.Samples[key("storeLogs")].Count)
		for _, name := range []string{"flush", "getLog", "deleteRange", "clean", "logBatchSize"} {
			require.Contains(t, got.Samples, key(name))
		}
	})
}

func gauge(t *testing.T, sink *metrics.InmemSink, name string) float32 {
	t.Helper()
	gauges := sink.Data()[0].Gauges
	require.Contains(t, gauges, "raft.lowtide."+name)
	return gauges["raft.lowtide."+name].Value
}

func TestGaugesShowFreeDiskTheOldestEntryAndAFailedPass(t *testing.T) {
	sink := globalSink(t)
	withRig(t, lowtide.Retention{}, func(t *testing.T, r *rig) {
		r.disk.SetCapacity(8 << 20)
		go r.RunMetrics(t.Context(), time.Second)
		idleFor(time.Second)
		require.Zero(t, gauge(t, sink, "oldestEntrySeconds"))
		r.add(100)
		idleFor(time.Minute)
		r.add(1000)
		idleFor(time.Minute)
		require.InDelta(t, 120, gauge(t, sink, "oldestEntrySeconds"), 1)
		require.InDelta(t, 8<<20-r.disk.Used(), gauge(t, sink, "freeDiskBytes"), simdisk.BlockSize)
		require.Zero(t, gauge(t, sink, "passFailed"))

		r.disk.SetHook(func(op simdisk.Op) simdisk.Fault {
			if op.Kind == simdisk.Remove && strings.HasSuffix(op.Name, ".seg") {
				return simdisk.Fault{Err: simdisk.ErrIO}
			}
			return simdisk.Fault{}
		})
		r.compact(1090)
		idleFor(time.Minute)
		require.InDelta(t, 120, gauge(t, sink, "oldestEntrySeconds"), 1)
		require.EqualValues(t, 1, gauge(t, sink, "passFailed"))
	})
}

func TestGaugesGoOnWhileTheDiskHangs(t *testing.T) {
	sink := globalSink(t)
	withRig(t, lowtide.Retention{}, func(t *testing.T, r *rig) {
		reached, release := stall(t, r.disk, func(op simdisk.Op) bool { return op.Kind == simdisk.Free })
		defer release()
		go r.RunMetrics(t.Context(), time.Second)
		<-reached
		r.add(10)
		idleFor(2 * time.Second)
		require.EqualValues(t, 10, gauge(t, sink, "lastIndex"))
	})
}
