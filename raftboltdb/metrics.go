package raftboltdb

import (
	"context"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"
	"github.com/hashicorp/raft"
)

// RunMetrics reports lowtide's gauges and counters, under raft.lowtide, until ctx
// ends or the store is closed. They take the place of those about bolt's pages
// and transactions. An interval of zero means 5 s. Run it on a goroutine of its own.
//
// The timings and sizes under raft.boltdb are reported whether it runs or not.
func (b *BoltStore) RunMetrics(ctx context.Context, interval time.Duration) {
	if store := b.Store(); store != nil {
		store.RunMetrics(ctx, interval)
	} else {
		<-ctx.Done()
	}
}

// metricKey returns a new slice, because sinks may keep or extend it.
func metricKey(name string) []string { return []string{"raft", "boltdb", name} }

func measure(name string, start time.Time) { metrics.MeasureSince(metricKey(name), start) }

func measureAppend(start time.Time, logs []*raft.Log) {
	took := max(time.Since(start), time.Nanosecond)
	measure("storeLogs", start)
	total := 0
	for _, entry := range logs {
		size := len(entry.Data) + len(entry.Extensions)
		metrics.AddSample(metricKey("logSize"), float32(size))
		total += size
	}
	metrics.AddSample(metricKey("logsPerBatch"), float32(len(logs)))
	metrics.AddSample(metricKey("logBatchSize"), float32(total))
	metrics.AddSample(metricKey("writeCapacity"), float32(float64(len(logs))/took.Seconds()))
}
