//go:build amd64 || arm64

package volumes

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/migrate"
)

func requireLink(t *testing.T, name, target string) {
	t.Helper()
	got, err := os.Readlink(name)
	require.NoError(t, err)
	require.Equal(t, target, got)
}

func TestAStoreIsMadeWhereItsLinkLeads(t *testing.T) {
	for name, prepare := range map[string]func(target string) error{
		"to an empty file": func(target string) error { return os.WriteFile(target, nil, 0o600) },
		"to nothing":       func(string) error { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			withControl(t, func(t *testing.T, open opener) {
				path, target := newPath(t), filepath.Join(t.TempDir(), "elsewhere")
				require.NoError(t, prepare(target))
				require.NoError(t, os.Symlink(target, path))
				open.fill(t, path, 1, 5)
				requireLink(t, path, target)
				open.requireHolds(t, target, 1, 5)
			})
		})
	}
}

func TestAMigrationKeepsTheLink(t *testing.T) {
	eachDirection(t, func(t *testing.T, d direction) {
		path, target := newPath(t), filepath.Join(t.TempDir(), "elsewhere")
		d.from.fill(t, target, 1, 5)
		require.NoError(t, os.Symlink(target, path))
		require.NoError(t, d.run(t.Context(), path, migrate.Options{}))
		requireLink(t, path, target)
		d.to.requireHolds(t, target, 1, 5)
	})
}

func TestFilesThatWereMovedElsewhereAreUsedThroughTheirLinks(t *testing.T) {
	path, elsewhere := newPath(t), t.TempDir()
	asLowtide.fill(t, path, 1, 6*perSegment)
	files, err := os.ReadDir(path)
	require.NoError(t, err)
	for _, file := range files {
		name, target := filepath.Join(path, file.Name()), filepath.Join(elsewhere, file.Name())
		require.NoError(t, os.Rename(name, target))
		require.NoError(t, os.Symlink(target, name))
	}
	before := len(segments(t, elsewhere))

	s := open(t, path, options())
	requireRange(t, s, 1, 6*perSegment)
	require.NoError(t, s.Verify(t.Context()))
	require.NoError(t, s.Set([]byte("large"), make([]byte, 10<<10)))
	compact(t, s, 5*perSegment)
	appendRange(t, s, 6*perSegment+1, 8*perSegment)
	require.NoError(t, s.Close())

	require.Less(t, len(segments(t, elsewhere)), before, "the space is freed where it was taken")
	asLowtide.requireHolds(t, path, 5*perSegment+1, 8*perSegment)
	for _, file := range files {
		requireLink(t, filepath.Join(path, file.Name()), filepath.Join(elsewhere, file.Name()))
	}
}

func TestAStrayLinkDestroysNothing(t *testing.T) {
	path, other := newPath(t), filepath.Join(t.TempDir(), "other")
	asLowtide.fill(t, path, 1, 5)
	require.NoError(t, os.WriteFile(other, []byte("not the store's"), 0o600))
	before := tree(t, other)
	for _, name := range []string{"000090.seg", "000091.idx", "keys.tmp"} {
		require.NoError(t, os.Symlink(other, filepath.Join(path, name)))
	}
	s := open(t, path, options())
	require.ErrorContains(t, s.Purge(t.Context()), "000090.seg")
	appendRange(t, s, 6, 2*perSegment)
	requireTree(t, before, other)
}

func TestAStoreWhoseFilesAreOnAMissingVolumeIsNotTakenForANewOne(t *testing.T) {
	path := t.TempDir()
	require.NoError(t, os.Symlink(filepath.Join(t.TempDir(), "unmounted", "meta"), filepath.Join(path, "meta")))
	before := tree(t, path)
	_, err := openLowtide(path)
	require.Error(t, err)
	requireTree(t, before, path)
}

// enterThroughLink enters releases/5 by a link, as a shell does. ".." is then releases,
// though $PWD suggests the directory that has the link.
func enterThroughLink(t *testing.T) (actual, byTheLetter string) {
	t.Helper()
	root := t.TempDir()
	require.NoError(t, os.MkdirAll(filepath.Join(root, "releases", "5"), 0o700))
	require.NoError(t, os.Symlink("releases/5", filepath.Join(root, "current")))
	t.Chdir(filepath.Join(root, "current"))
	return filepath.Join(root, "releases", "raft.db"), filepath.Join(root, "raft.db")
}

func TestDotDotLeadsToTheParentOfALinksTarget(t *testing.T) {
	withControl(t, func(t *testing.T, open opener) {
		actual, byTheLetter := enterThroughLink(t)
		open.fill(t, "../raft.db", 1, 5)
		open.fill(t, filepath.Dir(byTheLetter)+"/current/../raft.db", 6, 9)
		open.requireHolds(t, actual, 1, 9)
	})
	eachDirection(t, func(t *testing.T, d direction) {
		actual, _ := enterThroughLink(t)
		d.from.fill(t, actual, 1, 5)
		require.NoError(t, d.run(t.Context(), "../raft.db", migrate.Options{}))
		d.to.requireHolds(t, actual, 1, 5)
	})
}

func TestAStoreThatTheFirstReleasePutAboveTheLinkIsStillFound(t *testing.T) {
	actual, byTheLetter := enterThroughLink(t)
	opener(openBolt).fill(t, actual, 1, 5)
	opener(openLowtide).fill(t, byTheLetter, 1, 9)
	opener(openLowtide).requireHolds(t, "../raft.db", 1, 9)
}
