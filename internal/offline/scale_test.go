package offline

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/heaptest"
	"github.com/lowtide/lowtide/internal/vfs"
)

// onDisk returns a store with so many entries, each in a frame of its own, and stable values of 1 MiB.
func onDisk(t testing.TB, entries uint64, values int) Files {
	f := Files{FS: vfs.OS{}, Path: filepath.Join(t.TempDir(), StoreName)}
	store := must(lowtide.Open(f.Path, lowtide.Options{Sync: lowtide.SyncNever, Spares: -1}))
	for index := range entries {
		do(store.StoreLog(&raft.Log{Index: index + 1, Term: 1, Data: dataOf(index)}))
	}
	for i := range values {
		do(store.Set(fmt.Append(nil, "key", i), make([]byte, 1<<20)))
	}
	do(store.Close())
	return f
}

func TestNoSourceKeepsItsStableValuesInMemory(t *testing.T) {
	const values = 32
	f := onDisk(t, 1, values)
	check := func(kind string, open func(context.Context) (*Source, error)) {
		runtime.GC() // pools outlast one collection
		before, seen := heaptest.Live(), 0
		src := must(open(t.Context()))
		defer src.Close()
		require.NoError(t, src.eachKey(func(string, []byte) error {
			if seen%8 == 0 {
				assert.Less(t, heaptest.Live()-before, int64(values/2<<20), kind)
			}
			seen++
			return nil
		}))
		assert.Equal(t, values, seen, kind)
	}
	check("a store", f.Open)
	check("a survey", f.OpenSurveyed)

	src := must(f.open(t.Context(), lockAsItIs, loadStore, decryptWith(nil)))
	export := Build{From: src, To: BoltOutput{}, Keep: WholeLog, Suffix: ".old"}
	must(export.measure(t.Context(), false))
	require.NoError(t, export.Run(t.Context(), f.FS, f.Path))
	require.NoError(t, src.Close())
	check("a bolt file", f.Open)
}

func TestASurveyKeepsAbout24BytesAnEntry(t *testing.T) {
	const entries = 100_000
	f := onDisk(t, entries, 0)
	before := heaptest.Live()
	src := must(f.OpenSurveyed(t.Context()))
	defer src.Close()
	assert.Less(t, heaptest.Live()-before, int64(entries*32))
}

// The time for an entry must not grow with their number.
func BenchmarkSurveyWithOneByteIn211Flipped(b *testing.B) {
	for _, entries := range []uint64{50_000, 500_000} {
		b.Run(fmt.Sprint(entries), func(b *testing.B) {
			f := onDisk(b, entries, 0)
			for _, name := range must(filepath.Glob(filepath.Join(f.Path, "0*.seg"))) {
				content := must(os.ReadFile(name))
				for i := 0; i < len(content); i += 211 {
					content[i] ^= 1
				}
				do(os.WriteFile(name, content, 0o600))
			}
			for b.Loop() {
				do(must(f.OpenSurveyed(b.Context())).Close())
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(entries), "ns/entry")
		})
	}
}
