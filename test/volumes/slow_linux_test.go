//go:build amd64 || arm64

package volumes

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

func TestAColdReadDoesNotStopTheCollector(t *testing.T) {
	v := volume{Backing: t.TempDir(), Gate: filepath.Join(t.TempDir(), "gate")}
	asLowtide.fill(t, filepath.Join(v.Backing, "raft.db"), 1, 3*perSegment)
	s := asLowtide.must(t, filepath.Join(v.mount(t), "raft.db"))

	require.NoError(t, os.WriteFile(v.Gate, nil, 0o600))
	var got raft.Log
	done := make(chan error)
	go func() { done <- s.GetLog(perSegment, &got) }()
	require.Eventually(t, func() bool {
		_, err := os.Stat(v.Gate)
		return err != nil
	}, time.Minute, time.Millisecond, "the read does not reach the disk")

	runtime.GC()
	require.NoError(t, os.Remove(v.Gate+".held"), "the collector waited until the disk gave up")
	require.NoError(t, <-done)
	require.Equal(t, entry(perSegment), &got)
}
