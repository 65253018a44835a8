package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestBothKindsOfFlushAreDelayedAndStillReachTheKernel(t *testing.T) {
	const delay = 30 * time.Millisecond
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	require.NoError(t, err)
	defer f.Close()
	err = withSlowFlushes(delay, func() error {
		for _, flush := range []func(int) error{unix.Fsync, unix.Fdatasync} {
			start := time.Now()
			assert.NoError(t, flush(int(f.Fd())))
			assert.GreaterOrEqual(t, time.Since(start), delay)
			assert.ErrorIs(t, flush(-1), unix.EBADF)
		}
		return nil
	})
	if err != nil {
		t.Skip(err)
	}
}
