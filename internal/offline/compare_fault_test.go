//go:build unix

package offline

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/testkit/emulator"
	"github.com/lowtide/lowtide/internal/vfs"
)

func TestABoltFileCutShortDuringADiffIsAnError(t *testing.T) {
	emulator.SkipFaults(t)
	var sides [2]Side
	for i := range sides {
		files := Files{FS: vfs.OS{}, Path: filepath.Join(t.TempDir(), "raft.db")}
		store := must(ondisk.Create(files.FS, files.Path, 0, nil))
		do(store.AppendAt([]*raft.Log{{Index: 1, Term: 1, Data: []byte("data")}}, second(1)))
		do(store.Close())
		if i == 1 {
			do(Migration{Files: files}.ToBolt(t.Context()))
		}
		sides[i].Source = must(files.Open(t.Context()))
		defer sides[i].Close()
	}
	sides[0].Stage = func(string) Progress {
		return func(_, _ int64) { do(os.Truncate(sides[1].Path, 0)) }
	}
	_, err := Diff(t.Context(), sides, WholeLog)
	require.ErrorIs(t, err, vfs.ErrFault)
	require.ErrorContains(t, err, sides[1].Path)
}
