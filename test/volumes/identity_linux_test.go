//go:build amd64 || arm64

package volumes

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/migrate"
)

// eachRename runs test with each way to make path name nothing. rename returns
// where the store then is.
func eachRename(t *testing.T, test func(t *testing.T, path string, rename func() string)) {
	t.Run("the store", func(t *testing.T) {
		path := newPath(t)
		test(t, path, func() string {
			require.NoError(t, os.Rename(path, path+".old"))
			return path + ".old"
		})
	})
	t.Run("its parent", func(t *testing.T) {
		parent := filepath.Join(t.TempDir(), "data")
		require.NoError(t, os.Mkdir(parent, 0o700))
		test(t, filepath.Join(parent, "raft.db"), func() string {
			require.NoError(t, os.Rename(parent, parent+".old"))
			require.NoError(t, os.Mkdir(parent, 0o700))
			return filepath.Join(parent+".old", "raft.db")
		})
	})
}

func TestARenamedStoreWorksOnAndLeavesItsSuccessorAlone(t *testing.T) {
	withControl(t, func(t *testing.T, open opener) {
		eachRename(t, func(t *testing.T, path string, rename func() string) {
			old := open.must(t, path)
			appendRange(t, old, 1, 5*perSegment)
			moved := rename()
			open.fill(t, path, 1001, 1000+5*perSegment)
			successor := tree(t, path)

			requireRange(t, old, 1, 5*perSegment)
			compact(t, old, 4*perSegment)
			appendRange(t, old, 5*perSegment+1, 8*perSegment)
			require.NoError(t, old.Set([]byte("large"), make([]byte, 20<<10)))
			require.NoError(t, old.Close())

			requireTree(t, successor, path)
			open.requireHolds(t, moved, 4*perSegment+1, 8*perSegment)
		})
	})
}

func TestAReaderKeepsToTheStoreThatItOpened(t *testing.T) {
	eachRename(t, func(t *testing.T, path string, rename func() string) {
		asLowtide.fill(t, path, 1, 3*perSegment)
		reader := open(t, path, lowtide.Options{ReadOnly: true})
		rename()
		asLowtide.fill(t, path, 1001, 1000+3*perSegment)
		requireRange(t, reader, 1, 3*perSegment)
		require.NoError(t, reader.Verify(t.Context()))
	})
}

func TestAMigrationDoesNotReplaceASuccessor(t *testing.T) {
	for name, d := range directions {
		for _, stage := range []migrate.Stage{migrate.Checking, migrate.Copying, migrate.Comparing} {
			t.Run(fmt.Sprint(name, "/", stage), func(t *testing.T) {
				eachRename(t, func(t *testing.T, path string, rename func() string) {
					d.from.fill(t, path, 1, perSegment)
					other := newPath(t)
					d.from.fill(t, other, 101, 105)
					var moved string
					var successor map[string]string
					err := d.run(t.Context(), path, migrate.Options{Progress: func(p migrate.Progress) {
						if p.Stage == stage && moved == "" {
							moved = rename()
							require.NoError(t, os.Rename(other, path))
							successor = tree(t, path)
						}
					}})
					require.Error(t, err)
					requireTree(t, successor, path)
					d.from.requireHolds(t, moved, 1, perSegment)
					for _, place := range []string{path, moved} {
						left, err := filepath.Glob(filepath.Join(filepath.Dir(place), "*.lowtide-*"))
						require.NoError(t, err)
						require.Empty(t, left)
					}
				})
			})
		}
	}
}

// raft-boltdb is no control here: it goes on writing to its removed file.
func TestAStoreThatIsGoneStopsAcknowledging(t *testing.T) {
	removals := map[string]func(t *testing.T, path string){
		"removed": func(t *testing.T, path string) { require.NoError(t, os.RemoveAll(path)) },
		"removed after a backup by hard links": func(t *testing.T, path string) {
			backup := t.TempDir()
			for _, name := range append(segments(t, path), filepath.Join(path, "meta"), filepath.Join(path, "keys")) {
				require.NoError(t, os.Link(name, filepath.Join(backup, filepath.Base(name))))
			}
			require.NoError(t, os.RemoveAll(path))
		},
		"overwritten with copies": func(t *testing.T, path string) {
			copies := t.TempDir()
			require.NoError(t, os.CopyFS(copies, os.DirFS(path)))
			for name := range tree(t, copies) {
				if name != copies {
					require.NoError(t, os.Rename(name, filepath.Join(path, filepath.Base(name))))
				}
			}
		},
	}
	writes := map[string]func(s *lowtide.Store) error{
		"an append":  func(s *lowtide.Store) error { return s.StoreLog(entry(3)) },
		"a deletion": func(s *lowtide.Store) error { return s.DeleteRange(2, 2) },
		"a term":     func(s *lowtide.Store) error { return s.SetUint64([]byte("CurrentTerm"), 2) },
		"a key":      func(s *lowtide.Store) error { return s.Set([]byte("mine"), []byte("value")) },
	}
	for how, remove := range removals {
		for what, write := range writes {
			t.Run(how+"/"+what, func(t *testing.T) {
				path := newPath(t)
				s := open(t, path, options())
				appendRange(t, s, 1, 2)
				remove(t, path)
				require.ErrorIs(t, write(s), vfs.ErrGone)
				require.ErrorIs(t, s.Err(), lowtide.ErrFailed)
				require.ErrorContains(t, s.Err(), path)
			})
		}
	}
}
