package migrations

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide/internal/vfs"
	"github.com/lowtide/lowtide/migrate"
)

// countingDisk counts the files that are opened and the flushes.
type countingDisk struct {
	vfs.FS
	calls *int
}

type countingFile struct {
	vfs.File
	calls *int
}

func (d countingDisk) Open(name string, mode vfs.Mode) (vfs.File, error) {
	file, err := d.FS.Open(name, mode)
	if *d.calls++; err != nil {
		return nil, err
	}
	return countingFile{file, d.calls}, nil
}

func (f countingFile) Sync(why vfs.Flush) error {
	*f.calls++
	return f.File.Sync(why)
}

func TestManyKeysGoThereAndBackWithFewFlushes(t *testing.T) {
	s := state{keys: raftKeys()}
	path := s.inBolt(t)
	db, err := bbolt.Open(path, 0, &bbolt.Options{NoSync: true})
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bbolt.Tx) (err error) {
		for i := 0; i < 10_000 && err == nil; i++ {
			key := fmt.Sprintf("key %05d", i)
			s.keys[key] = fmt.Appendf(nil, "%100d", i)
			err = tx.Bucket([]byte("conf")).Put([]byte(key), s.keys[key])
		}
		return err
	}))
	require.NoError(t, db.Close())

	disk := countingDisk{quickDisk(), new(int)}
	require.NoError(t, migrate.FromBolt(t.Context(), path, on(disk, migrate.Options{})))
	require.Less(t, *disk.calls, 100)
	s.requireIn(t, openStore(t, path))
	require.NoError(t, directions()[1].do(t, path, migrate.Options{}))
	s.requireIn(t, openBolt(t, path))
}
