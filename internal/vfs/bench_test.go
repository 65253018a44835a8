package vfs

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// BenchmarkCommit shows what it costs to notice that a file has lost its name.
func BenchmarkCommit(b *testing.B) {
	path := b.TempDir()
	dir, err := OpenDir(OS{}, path)
	require.NoError(b, err)
	defer dir.Close()
	for name, fsys := range map[string]FS{"by name": OS{}, "watched": dir} {
		b.Run(name, func(b *testing.B) {
			file, err := Recreate(fsys, filepath.Join(path, "file"))
			require.NoError(b, err)
			defer file.Close()
			frame := make([]byte, 256)
			b.ReportAllocs()
			for b.Loop() {
				if _, err = file.WriteAt(frame, 0); err == nil {
					err = file.Sync("commit")
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
