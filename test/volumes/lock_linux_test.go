//go:build amd64 || arm64

package volumes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/mounts"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/migrate"
	"github.com/lowtide/lowtide/raftboltdb"
)

// direction is a migration in place.
type direction struct {
	from, to opener
	run      func(context.Context, string, migrate.Options) error
}

var directions = map[string]direction{
	"FromBolt": {asBolt, asLowtide, migrate.FromBolt},
	"ToBolt":   {asLowtide, asBolt, migrate.ToBolt},
}

func eachDirection(t *testing.T, test func(*testing.T, direction)) {
	for name, d := range directions {
		t.Run(name, func(t *testing.T) { test(t, d) })
	}
}

// twoMachines returns a store's path as two machines see it on one NFS export.
func twoMachines(t *testing.T, backing string) (here, there string) {
	nfs := volume{Backing: backing, LockNeedsWrite: true, Exchange: unix.EINVAL}
	return filepath.Join(nfs.mount(t), "raft.db"), filepath.Join(nfs.mount(t), "raft.db")
}

func TestASecondMachineIsRefused(t *testing.T) {
	withControl(t, func(t *testing.T, open opener) {
		here, there := twoMachines(t, t.TempDir())
		first := open.must(t, here)
		appendRange(t, first, 1, 5)
		_, err := open(there)
		require.True(t, errors.Is(err, lowtide.ErrLocked) || errors.Is(err, bbolt.ErrTimeout), err)
		appendRange(t, first, 6, 10)
		require.NoError(t, first.Close())
		open.requireHolds(t, there, 1, 10)
	})
}

func TestAMigrationOnNFSWorksAndRespectsTheLock(t *testing.T) {
	eachDirection(t, func(t *testing.T, d direction) {
		here, there := twoMachines(t, t.TempDir())
		running := d.from.must(t, here)
		appendRange(t, running, 1, perSegment)
		require.ErrorIs(t, d.run(t.Context(), there, migrate.Options{}), lowtide.ErrLocked)
		require.NoError(t, running.Close())
		require.NoError(t, d.run(t.Context(), there, migrate.Options{}))
		d.to.requireHolds(t, there, 1, perSegment)
	})
}

func TestAReaderAndAWriterOnTwoMachinesKeepEachOtherOut(t *testing.T) {
	here, there := twoMachines(t, t.TempDir())
	asLowtide.fill(t, here, 1, 5)
	reading := raftboltdb.Options{Path: here, BoltOptions: &bbolt.Options{ReadOnly: true, Timeout: time.Nanosecond}}
	reader, err := raftboltdb.New(reading)
	require.NoError(t, err)
	defer reader.Close()
	_, err = openLowtide(there)
	require.ErrorIs(t, err, lowtide.ErrLocked)
	require.NoError(t, reader.Close())

	asLowtide.must(t, there)
	_, err = raftboltdb.New(reading)
	require.ErrorIs(t, err, bbolt.ErrTimeout)
}

// limitFiles lets a tmpfs hold so many files and directories.
func limitFiles(t *testing.T, disk *mounts.Mount, files uint64) {
	t.Helper()
	require.NoError(t, unix.Mount("", disk.Dir, "", unix.MS_REMOUNT, fmt.Sprintf("nr_inodes=%d", files)))
}

func TestTheLockHoldsWhereItsFileCannotBeMade(t *testing.T) {
	disk := mounts.New(t, mounts.Tmpfs, 8<<20)
	here := filepath.Join(disk.Dir, "raft.db")
	asLowtide.fill(t, here, 1, 5)
	lockFile := filepath.Join(here, vfs.LockName)
	require.NoError(t, os.Rename(lockFile, filepath.Join(here, "..", "ballast")))
	var st unix.Statfs_t
	require.NoError(t, unix.Statfs(disk.Dir, &st))
	limitFiles(t, disk, st.Files-st.Ffree)

	first := asLowtide.must(t, here)
	require.NoFileExists(t, lockFile)
	require.NoError(t, first.SetUint64([]byte("CurrentTerm"), 2))
	for _, room := range []uint64{st.Files - st.Ffree, st.Files} {
		limitFiles(t, disk, room)
		_, err := openLowtide(here)
		require.ErrorIs(t, err, lowtide.ErrLocked)
	}
	require.NoError(t, first.Close())
	asLowtide.requireHolds(t, here, 1, 5)
}

func TestRemovingTheLockFileLetsNobodyOnThisMachineIn(t *testing.T) {
	path := newPath(t)
	asLowtide.must(t, path)
	require.NoError(t, os.Remove(filepath.Join(path, vfs.LockName)))
	_, err := openLowtide(path)
	require.ErrorIs(t, err, lowtide.ErrLocked)
}
