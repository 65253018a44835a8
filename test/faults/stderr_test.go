package faults

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/migrate"
)

// stderrOf runs do in a child process, and returns what that wrote to standard error.
func stderrOf(t *testing.T, do func(path string)) string {
	if dir, ok := inChild(); ok {
		do(filepath.Join(dir, "raft.db"))
		t.SkipNow()
	}
	var stderr bytes.Buffer
	cmd := child(t, t.TempDir())
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	require.NoError(t, err, "%s%s", output, &stderr)
	return stderr.String()
}

func TestWithNoLoggerWarningsGoToStandardError(t *testing.T) {
	keys, err := lowtide.StaticKeys(bytes.Repeat([]byte{7}, 32))
	require.NoError(t, err)
	use := func(t *testing.T, path string) {
		store, err := lowtide.Open(path, lowtide.Options{})
		require.NoError(t, err)
		last, err := store.LastIndex()
		require.NoError(t, err)
		for index := last + 1; index <= last+40; index++ {
			require.NoError(t, store.StoreLog(entry(index, 1, 20<<10)))
		}
		require.NoError(t, store.DeleteRange(0, last+30))
		require.NoError(t, store.Close())
	}
	t.Run("a healthy store has none", func(t *testing.T) {
		require.Empty(t, stderrOf(t, func(path string) {
			use(t, path)
			use(t, path)
		}))
	})
	t.Run("Open", func(t *testing.T) {
		if runtime.GOOS == "windows" {
			t.Skip("Windows does not let an open store be removed")
		}
		require.Contains(t, stderrOf(t, func(path string) {
			store, err := lowtide.Open(path, lowtide.Options{})
			require.NoError(t, err)
			require.NoError(t, os.RemoveAll(path))
			require.Error(t, store.SetUint64(termKey, 1))
			_ = store.Close()
		}), "[ERROR] lowtide: the store has failed")
	})
	t.Run("migrate", func(t *testing.T) {
		logged := stderrOf(t, func(path string) {
			old := raft.NewInmemStore()
			require.NoError(t, migrate.FromStores(t.Context(), path, old, old, migrate.Options{KeyWrapper: keys}))
		})
		require.Contains(t, logged, "[WARN]  lowtide: the new store is encrypted")
		require.NotContains(t, logged, "[INFO]")
	})
}
