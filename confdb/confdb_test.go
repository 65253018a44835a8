package confdb

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

const (
	store = 7
	path  = "/" + format.HistoryName
)

var sample = History{}.Appended(batch(at(1), 0, membership(10, "a")))

func open(t *testing.T, disk *simdisk.Disk) (db *DB, history History, found bool) {
	db, history, found, err := Read(disk, "/", store)
	require.NoError(t, err)
	require.NoError(t, db.Resume())
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db, history, found
}

func requireDurable(t *testing.T, disk *simdisk.Disk, want History) {
	t.Helper()
	_, got, found := open(t, disk.PowerCutKeeping(func(int) bool { return false }))
	require.True(t, found)
	require.Equal(t, want, got)
}

func TestSavesAreDurableAndNeedNoMoreSpace(t *testing.T) {
	disk := simdisk.New()
	db, history, found := open(t, disk)
	require.False(t, found)
	require.NoError(t, db.Save(history))
	require.EqualValues(t, FileSize, disk.Used())

	disk.SetCapacity(FileSize)
	for i := range int64(12) {
		history = history.Appended(batch(at(i), 0, membership(uint64(i), strings.Repeat("a", 4000))))
		require.NoError(t, db.Save(history))
		requireDurable(t, disk, history)
	}
	require.Less(t, len(history.Items), 12)
}

func TestAnUnchangedHistoryIsNotWritten(t *testing.T) {
	disk := simdisk.New()
	db, _, _ := open(t, disk)
	require.NoError(t, db.Save(sample))
	reopened, _, _ := open(t, disk)

	disk.SetHook(func(simdisk.Op) simdisk.Fault { return simdisk.Fault{Err: simdisk.ErrIO} })
	for _, db := range []*DB{db, reopened} {
		require.NoError(t, db.Save(sample))
		require.ErrorIs(t, db.Save(sample.Revoked(at(2), 0, 99)), errs.ErrFailed)
	}
}

func TestALostFileIsNotFoundAndIsMadeAgain(t *testing.T) {
	replace := func(store uint64, payload []byte) func(*simdisk.Disk) error {
		return func(disk *simdisk.Disk) error {
			_, err := meta.CreatePair(meta.PairSpec{FS: disk, Path: path, Magic: format.HistoryMagic}, store, capacity, payload)
			return err
		}
	}
	for name, harm := range map[string]func(*simdisk.Disk) error{
		"zeroed":          func(disk *simdisk.Disk) error { return disk.WriteFile(path, make([]byte, FileSize)) },
		"empty":           func(disk *simdisk.Disk) error { return disk.WriteFile(path, nil) },
		"another store's": replace(store+1, format.History(sample).Append(nil)),
		"not a history":   replace(store, []byte("garbage")),
	} {
		t.Run(name, func(t *testing.T) {
			disk := simdisk.New()
			require.NoError(t, harm(disk))
			db, history, found := open(t, disk)
			require.False(t, found)
			require.Zero(t, history)
			require.NoError(t, db.Save(sample))
			requireDurable(t, disk, sample)
		})
	}
}

func TestWithNoRoomForTheFileSaveWaitsForSome(t *testing.T) {
	disk := simdisk.New()
	disk.SetCapacity(FileSize / 2)
	db, _, _ := open(t, disk)
	require.NoError(t, db.Save(sample))
	require.Empty(t, disk.Files("/"))

	disk.SetCapacity(FileSize)
	require.NoError(t, db.Save(sample))
	requireDurable(t, disk, sample)
}
