//go:build unix

package migrations

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/migrate"
)

func TestWhatRootMigratesKeepsItsOwner(t *testing.T) {
	const service = 4242
	eachDirection(t, func(t *testing.T, d direction) {
		path := d.make(plain(5, 10), t)
		if err := os.Chown(path, service, service); err != nil {
			t.Skip("only root gives files away")
		}
		require.NoError(t, d.run(t.Context(), path, migrate.Options{}))
		require.NoError(t, filepath.Walk(path, func(name string, info fs.FileInfo, err error) error {
			require.EqualValues(t, service, info.Sys().(*syscall.Stat_t).Uid, name)
			return err
		}))
	})
}
