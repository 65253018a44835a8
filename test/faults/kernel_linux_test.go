package faults

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// The tmpfs is mounted in the child's own mount namespace, so it goes with the
// child however that ends.
func TestFullFileSystemFailsOnlyAppends(t *testing.T) {
	eachWriteMode(t, func(t *testing.T, opts lowtide.Options) {
		dir, ok := inChild()
		if !ok {
			var output bytes.Buffer
			cmd := child(t, t.TempDir())
			cmd.Stdout, cmd.Stderr = &output, &output
			cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
			if err := cmd.Start(); err != nil {
				t.Skipf("no mount namespace for a tmpfs: %v", err)
			}
			err := cmd.Wait()
			adoptVerdict(t, output.Bytes(), err)
			return
		}

		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%d", smallDisk)); err != nil {
			t.Skipf("a tmpfs cannot be mounted: %v", err)
		}
		t.Cleanup(func() { require.NoError(t, unix.Unmount(dir, 0), "something keeps a file open or mapped") })
		ballast, err := os.OpenFile(filepath.Join(dir, "ballast"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
		require.NoError(t, err)
		defer ballast.Close()
		zeros := make([]byte, smallDisk+1)
		fullDisk{
			open: func() *storetest.Store { return openIn(t, filepath.Join(dir, "raft.db"), opts, storetest.Env{}) },
			fill: func() {
				_, err := ballast.Write(zeros)
				require.ErrorIs(t, err, unix.ENOSPC)
			},
			empty: func() { require.NoError(t, ballast.Truncate(0)) },
		}.run(t)
	})
}

// Under mlockall every mapping is resident from end to end.
func TestResidentMemoryStaysBoundedUnderMlockall(t *testing.T) {
	if raceDetector {
		t.Skip("it would lock the race detector's shadow memory")
	}
	path, ok := inChild()
	if !ok {
		output, err := child(t, tempPath(t)).CombinedOutput()
		adoptVerdict(t, output, err)
		return
	}

	// With no allowance, only a process that has no limit gets past mlockall.
	// Any other would die when its heap next grows.
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{}))
	if err := unix.Mlockall(unix.MCL_CURRENT | unix.MCL_FUTURE); err != nil {
		t.Skipf("mlockall needs CAP_IPC_LOCK: %v", err)
	}
	const entries, entrySize, mapped, segment = 3000, 16 << 10, 4 << 20, 1 << 20
	before := residentFileBytes(t)
	opts := lowtide.Options{SegmentSize: segment, MaxMappedBytes: mapped, WriteMode: lowtide.WriteMmap}
	store := openIn(t, path, opts, storetest.Env{FS: unflushed{}})
	for index := range uint64(entries) {
		require.NoError(t, store.StoreLog(entry(index, 1, entrySize)))
	}
	for index := range uint64(entries) {
		require.NoError(t, store.GetLog(index, new(raft.Log)))
	}
	require.Positive(t, store.Stats().MappedBytes)
	require.Less(t, residentFileBytes(t)-before, mapped+4*segment, "with a log of %d bytes", entries*entrySize)
}

func residentFileBytes(t *testing.T) (total int) {
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	for _, field := range []string{"RssFile:", "RssShmem:"} {
		_, rest, found := strings.Cut(string(status), field)
		if !found {
			t.Skipf("this kernel does not report %s", field)
		}
		var kibibytes int
		_, err := fmt.Sscan(rest, &kibibytes)
		require.NoError(t, err)
		total += kibibytes << 10
	}
	return total
}
