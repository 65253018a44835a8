//go:build amd64 || arm64

package volumes

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/migrate"
	"github.com/lowtide/lowtide/snapstore"
)

// Two users who share a group.
const service, colleague, group = 4242, 4243, 4300

// as runs do with the rights of another user, whose own group has the same
// number. It changes the whole process, so no test in this package is parallel.
func as(t *testing.T, user int, do func()) {
	t.Helper()
	groups, err := syscall.Getgroups()
	require.NoError(t, err)
	root := os.Getegid()
	require.NoError(t, syscall.Setgroups([]int{group}))
	require.NoError(t, syscall.Setegid(user))
	require.NoError(t, syscall.Seteuid(user))
	defer func() {
		require.NoError(t, syscall.Seteuid(0))
		require.NoError(t, syscall.Setegid(root))
		require.NoError(t, syscall.Setgroups(groups))
	}()
	do()
}

// servicePath returns a path in a directory that belongs to the service.
func servicePath(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	if os.Geteuid() != 0 || os.Chown(dir, service, service) != nil {
		t.Skip("only root can act as another user")
	}
	require.NoError(t, os.Chmod(dir, 0o755))
	require.NoError(t, os.Chmod(filepath.Dir(dir), 0o755))
	return filepath.Join(dir, "raft.db")
}

func eachFile(t *testing.T, path string, visit func(name string, info fs.FileInfo) error) {
	t.Helper()
	require.NoError(t, filepath.Walk(path, func(name string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		return visit(name, info)
	}))
}

func requireServiceOwns(t *testing.T, path string) {
	t.Helper()
	eachFile(t, path, func(name string, info fs.FileInfo) error {
		st := info.Sys().(*syscall.Stat_t)
		require.Equal(t, []uint32{service, service}, []uint32{st.Uid, st.Gid}, name)
		return nil
	})
}

// useFully makes a store create each kind of file.
func useFully(t *testing.T, open opener, path string, first, last uint64) {
	t.Helper()
	s := open.must(t, path)
	appendRange(t, s, first, last)
	require.NoError(t, s.Set([]byte("growing"), make([]byte, last<<8)))
	require.NoError(t, s.Close())
}

func TestWhatRootWritesBelongsToTheService(t *testing.T) {
	withControl(t, func(t *testing.T, open opener) {
		path := servicePath(t)
		as(t, service, func() { useFully(t, open, path, 1, 5) })
		useFully(t, open, path, 6, 3*perSegment)
		requireServiceOwns(t, path)
		as(t, service, func() {
			useFully(t, open, path, 3*perSegment+1, 5*perSegment)
			open.requireHolds(t, path, 1, 5*perSegment)
		})
	})
}

func TestAnEmptyFileKeepsItsOwner(t *testing.T) {
	withControl(t, func(t *testing.T, open opener) {
		path := servicePath(t)
		as(t, service, func() { require.NoError(t, os.WriteFile(path, nil, 0o600)) })
		useFully(t, open, path, 1, 5)
		requireServiceOwns(t, path)
	})
}

func TestAStoreOnRootsMountPointBelongsToWhoeverMadeIt(t *testing.T) {
	path := servicePath(t)
	require.NoError(t, os.Mkdir(path, 0o700))
	require.NoError(t, os.Chmod(path, 0o777))
	as(t, service, func() { useFully(t, asLowtide, path, 1, 5) })
	useFully(t, asLowtide, path, 6, 3*perSegment)
	as(t, service, func() { asLowtide.requireHolds(t, path, 1, 3*perSegment) })
}

// Kubernetes shares a volume in this way, and may give each pod another user.
func TestAStoreThatAGroupSharesStaysShared(t *testing.T) {
	withControl(t, func(t *testing.T, open opener) {
		path := servicePath(t)
		as(t, service, func() { useFully(t, open, path, 1, 5) })
		eachFile(t, path, func(name string, info fs.FileInfo) error {
			require.NoError(t, os.Chown(name, -1, group))
			return os.Chmod(name, info.Mode()|info.Mode()&0o700>>3)
		})
		as(t, colleague, func() { useFully(t, open, path, 6, 3*perSegment) })
		as(t, service, func() { open.requireHolds(t, path, 1, 3*perSegment) })
	})
}

// Whenever root's migration crashes, the service can clear away what it left.
func TestAllThatAMigrationMakesBelongsToTheServiceFromTheStart(t *testing.T) {
	eachDirection(t, func(t *testing.T, d direction) {
		path := servicePath(t)
		as(t, service, func() { d.from.fill(t, path, 1, perSegment) })
		require.NoError(t, d.run(t.Context(), path, migrate.Options{Progress: func(p migrate.Progress) {
			if p.Stage != migrate.Copying { // a file may be in the making
				requireServiceOwns(t, filepath.Dir(path))
			}
		}}))
		as(t, service, func() { d.to.requireHolds(t, path, 1, perSegment) })
	})
}

func TestAnEmptyFileThatACrashOfRootLeftStopsNothing(t *testing.T) {
	path := servicePath(t)
	as(t, service, func() { useFully(t, asLowtide, path, 1, 5) })
	for _, name := range []string{"000090.seg", "000090.idx", "keys.tmp"} {
		require.NoError(t, os.WriteFile(filepath.Join(path, name), nil, 0o600))
	}
	as(t, service, func() { useFully(t, asLowtide, path, 6, 2*perSegment) })
}

// sharedPath returns a path in a directory like the one that Kubernetes' fsGroup makes.
func sharedPath(t *testing.T) string {
	path := servicePath(t)
	require.NoError(t, os.Chown(filepath.Dir(path), 0, group))
	require.NoError(t, os.Chmod(filepath.Dir(path), 0o775|fs.ModeSetgid))
	return path
}

func TestAnotherUserOfASetgidDirectoryCanStartTheNode(t *testing.T) {
	path := sharedPath(t)
	for i, user := range []int{service, colleague, service} {
		as(t, user, func() {
			last := uint64(i+1) * 2 * perSegment
			useFully(t, asLowtide, path, last-2*perSegment+1, last)
			asLowtide.requireHolds(t, path, 1, last)

			snapshots, err := snapstore.Open(filepath.Dir(path), snapstore.Options{Retain: 1})
			require.NoError(t, err)
			defer snapshots.Close()
			listed, err := snapshots.List()
			require.NoError(t, err)
			require.Len(t, listed, min(i, 1))
			for _, other := range listed {
				_, state, err := snapshots.Open(other.ID)
				require.NoError(t, err)
				require.NoError(t, state.Close())
			}
			sink, err := snapshots.Create(1, last, 1, raft.Configuration{}, 1, nil)
			require.NoError(t, err)
			require.NoError(t, sink.Close())
		})
	}
}

func TestWhatAToolMakesInASetgidDirectoryIsShared(t *testing.T) {
	eachDirection(t, func(t *testing.T, d direction) {
		path := sharedPath(t)
		as(t, service, func() {
			d.from.fill(t, path, 1, perSegment)
			require.NoError(t, d.run(t.Context(), path, migrate.Options{}))
		})
		as(t, colleague, func() { useFully(t, d.to, path, perSegment+1, 2*perSegment) })
	})
}

func TestOnlyADirectoryThatIsBothSetgidAndGroupWritableIsShared(t *testing.T) {
	for _, mode := range []fs.FileMode{0o775, 0o755 | fs.ModeSetgid} {
		path := sharedPath(t)
		require.NoError(t, os.Chmod(filepath.Dir(path), mode))
		useFully(t, asLowtide, path, 1, 5)
		eachFile(t, path, func(name string, info fs.FileInfo) error {
			require.Zero(t, info.Mode()&0o077, name)
			return nil
		})
	}
}
