// Package heaptest measures memory for tests: what is held, and whether an
// allocation is sized by a length that the input only claims.
package heaptest

import (
	"runtime"
	"runtime/metrics"
	"testing"
)

const (
	// perByte covers a decoded form that is larger than its encoding.
	perByte = 128
	// slack covers buffers of a fixed size.
	slack = 1 << 20
)

// Live returns the bytes that the heap holds on to. A collection keeps all that is allocated while it
// runs, garbage too, so that is taken off. Beside a busy goroutine the result can be too low, but not too high.
func Live() int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	runtime.GC()
	runtime.ReadMemStats(&after)
	return int64(after.HeapAlloc) - int64(after.TotalAlloc-before.TotalAlloc)
}

// Bounded runs decode, perhaps more than once, and fails the test if it
// allocates out of proportion to an input of size bytes.
func Bounded(t testing.TB, size int, decode func()) {
	t.Helper()
	limit, used := slack+perByte*uint64(size), uint64(0)
	// The runtime counts small objects in lumps, and other goroutines' too, so
	// only an excess that repeats is the decoder's.
	for range 3 {
		before := allocated()
		decode()
		used = allocated() - before
		if used <= limit {
			return
		}
	}
	t.Fatalf("decoding %d bytes allocated %d, and the limit is %d", size, used, limit)
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
