package crowd

import (
	"flag"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

var (
	seeds  = flag.Uint64("seeds", 0, "how many seeds to run; the default takes a few seconds")
	first  = flag.Uint64("seed", 1, "the first seed")
	rounds = flag.Int("rounds", 1, "how often to run each seed")
)

func TestCrashesAmidACrowdKeepTheGuarantees(t *testing.T) {
	count := *seeds
	if count == 0 {
		if count = 32; testing.Short() {
			count = 2
		}
	}
	var total Result
	for n := range count {
		for range *rounds {
			result, err := Run(*first+n, nil)
			require.NoError(t, err)
			total.Add(result)
		}
	}
	t.Logf("%+v", total)
	require.Greater(t, total.Crowded, total.Images/2, "the calls must overlap")
}

// hastyFile skips a flush when nothing was written since the last one returned.
// That is right for one goroutine, and loses a write that came during a flush.
type hastyFile struct {
	vfs.File
	dirty atomic.Bool
}

func (f *hastyFile) WriteAt(p []byte, offset int64) (int, error) {
	defer f.dirty.Store(true)
	return f.File.WriteAt(p, offset)
}

func (f *hastyFile) Sync(why vfs.Flush) error {
	if why == format.FlushCommit && !f.dirty.Load() {
		return nil
	}
	defer f.dirty.Store(false)
	return f.File.Sync(why)
}

func TestAFlushThatClaimsLaterWritesIsFound(t *testing.T) {
	for seed := range uint64(200) {
		if _, err := Run(seed, func(file vfs.File) vfs.File { return &hastyFile{File: file} }); err != nil {
			t.Log(err)
			return
		}
	}
	t.Fatal("no run lost anything")
}
