package conformance

import (
	"testing"

	"github.com/hashicorp/raft"
	raftbench "github.com/hashicorp/raft/bench"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
)

// BenchmarkRaft runs the benchmarks that raft ships for stores, on the default
// options.
func BenchmarkRaft(b *testing.B) {
	open := func(b *testing.B) *lowtide.Store {
		s, err := lowtide.Open(b.TempDir(), lowtide.Options{})
		require.NoError(b, err)
		b.Cleanup(func() { require.NoError(b, s.Close()) })
		b.ReportAllocs()
		b.ResetTimer()
		return s
	}
	onLog := func(name string, bench func(*testing.B, raft.LogStore)) {
		b.Run(name, func(b *testing.B) { bench(b, open(b)) })
	}
	onKeys := func(name string, bench func(*testing.B, raft.StableStore)) {
		b.Run(name, func(b *testing.B) { bench(b, open(b)) })
	}

	onLog("FirstIndex", raftbench.FirstIndex)
	onLog("LastIndex", raftbench.LastIndex)
	onLog("GetLog", raftbench.GetLog)
	onLog("StoreLog", raftbench.StoreLog)
	onLog("StoreLogs", raftbench.StoreLogs)
	onLog("DeleteRange", raftbench.DeleteRange)
	onKeys("Set", raftbench.Set)
	onKeys("Get", raftbench.Get)
	onKeys("SetUint64", raftbench.SetUint64)
	onKeys("GetUint64", raftbench.GetUint64)
}
