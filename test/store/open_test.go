package store

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

func TestOpenMakesANewStore(t *testing.T) {
	for name, prepare := range map[string]func(path string) error{
		"of nothing":            func(string) error { return nil },
		"of an empty file":      func(path string) error { return os.WriteFile(path, nil, 0o600) },
		"of an empty directory": func(path string) error { return os.Mkdir(path, 0o700) },
		"of a mount point":      func(path string) error { return os.MkdirAll(filepath.Join(path, "lost+found"), 0o700) },
	} {
		t.Run(name, func(t *testing.T) {
			path := storePath(t)
			require.NoError(t, prepare(path))
			store := openStore(t, path, lowtide.Options{})
			require.Zero(t, store.Stats().Entries)
			appendEach(t, store, 1, 3, 10)
			require.NoError(t, store.Close())
			requireEntries(t, openStore(t, path+string(filepath.Separator), lowtide.Options{}), 1, 3, 10)
		})
	}
}

func TestOpenNeedsAPathWhoseParentExists(t *testing.T) {
	_, err := lowtide.Open("", lowtide.Options{})
	require.ErrorContains(t, err, "the path is empty")

	parent := storePath(t)
	_, err = lowtide.Open(filepath.Join(parent, "raft.db"), lowtide.Options{})
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.ErrorContains(t, err, parent)
	require.NoDirExists(t, parent)
}

func TestStoreKeepsItsPlaceWhenTheWorkingDirectoryChanges(t *testing.T) {
	parent, elsewhere := t.TempDir(), t.TempDir()
	t.Chdir(parent)
	store := openStore(t, "raft.db", lowtide.Options{SegmentSize: smallSegment})
	t.Chdir(elsewhere)
	appendEach(t, store, 1, 5, smallSegment/2)
	require.NoError(t, store.Close())
	requireEntries(t, openStore(t, filepath.Join(parent, "raft.db"), lowtide.Options{}), 1, 5, smallSegment/2)
}

func TestOpenRefusesWhatIsNotAStoreAndLeavesItAlone(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(path string) error
		advice  string
	}{
		"a bolt file": {func(path string) error {
			bolt, err := bbolt.Open(path, 0o600, nil)
			if err != nil {
				return err
			}
			return bolt.Close()
		}, "lowtide migrate"},
		"a raft-wal directory": {func(path string) error {
			return errors.Join(os.Mkdir(path, 0o700), os.WriteFile(filepath.Join(path, "wal-meta.db"), []byte("wal"), 0o600))
		}, "migrate.FromWAL"},
		"a short file": {func(path string) error { return os.WriteFile(path, []byte("x"), 0o600) }, "a store is a directory"},
		"a long file":  {func(path string) error { return os.WriteFile(path, make([]byte, 9000), 0o600) }, "a store is a directory"},
	} {
		t.Run(name, func(t *testing.T) {
			path := storePath(t)
			require.NoError(t, c.prepare(path))
			watched := filepath.Dir(path)
			if info, err := os.Stat(path); err == nil && info.IsDir() {
				watched = path
			}
			before := readFiles(t, watched)
			for _, opts := range []lowtide.Options{{}, {ReadOnly: true}} {
				_, err := lowtide.Open(path, opts)
				require.ErrorIs(t, err, lowtide.ErrNotStore)
				require.ErrorContains(t, err, path)
				require.ErrorContains(t, err, c.advice)
			}
			require.Equal(t, before, readFiles(t, watched))
		})
	}
}

func TestStrangersFilesAreLeftAlone(t *testing.T) {
	path := storePath(t)
	require.NoError(t, os.Mkdir(path, 0o700))
	strangers := []string{".keep", "notes.txt", "meta.bak", "other.tmp", "000003.seg.copy", "3.seg", "0000003.seg", "000000.seg", "reserve-3.seg", "x.idx"}
	for _, name := range strangers {
		require.NoError(t, os.WriteFile(filepath.Join(path, name), []byte(name), 0o600))
	}
	for range 2 {
		store := openStore(t, path, lowtide.Options{SegmentSize: smallSegment, Retention: lowtide.Retention{Erase: true}})
		appendEach(t, store, 1, 5, smallSegment/2)
		require.NoError(t, errors.Join(store.DeleteRange(1, 5), store.Purge(t.Context()), store.Close()))
	}
	files := readFiles(t, path)
	for _, name := range strangers {
		require.Equal(t, name, string(files[name]))
	}
}

func TestOnlyTheOwnerMayReadAStore(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no file modes")
	}
	path := storePath(t)
	store := openStore(t, path, lowtide.Options{SegmentSize: smallSegment})
	appendEach(t, store, 1, 3, smallSegment/2)
	require.NoError(t, errors.Join(store.Set([]byte("grows the file"), make([]byte, 9000)), store.Close()))

	modeOf := func(name string) fs.FileMode {
		info, err := os.Stat(filepath.Join(path, name))
		require.NoError(t, err)
		return info.Mode().Perm()
	}
	require.Equal(t, fs.FileMode(0o700), modeOf("."))
	for name := range readFiles(t, path) {
		require.Equal(t, fs.FileMode(0o600), modeOf(name), name)
	}
}

func TestOpenRefusesANewerFormatAndIgnoresOptionalFlags(t *testing.T) {
	const versionAt, requiredAt, optionalAt = 8, 12, 16
	base := simdisk.New()
	store := openSim(t, base, lowtide.Options{})
	appendEach(t, store, 1, 3, 10)
	segment := store.Segments()[0].File.SegmentName()
	require.NoError(t, store.Close())

	for name, headerSize := range map[string]int{
		format.MetaName: format.ImageHeaderSize, format.KeysName: format.ImageHeaderSize,
		format.HistoryName: format.ImageHeaderSize, segment: format.SegmentHeaderSize,
	} {
		for _, field := range []int{versionAt, requiredAt, optionalAt} {
			disk, file := base.Crash(), filepath.Join(simPath, name)
			header, err := disk.ReadFile(file)
			require.NoError(t, err)
			header[field+3]++ // a version or a flag that is far from being defined
			header = binary.LittleEndian.AppendUint32(header[:headerSize-4], format.Sum(0, header[:headerSize-4]))
			require.NoError(t, disk.Damage(file, 0, header))

			for _, opts := range []lowtide.Options{{ReadOnly: true}, {}} {
				if field == optionalAt {
					requireEntries(t, openSim(t, disk, opts).Store, 1, 3, 10)
					continue
				}
				_, err := storetest.Open(simPath, opts, storetest.Env{FS: disk})
				require.ErrorIs(t, err, lowtide.ErrNewerFormat, name)
				require.NotErrorIs(t, err, lowtide.ErrCorrupt)
				require.ErrorContains(t, err, file)
			}
		}
	}
}

func TestOpenRefusesBadOptionsBeforeItMakesAnything(t *testing.T) {
	for _, c := range []struct {
		opts lowtide.Options
		want string
	}{
		{lowtide.Options{SegmentSize: -1}, "SegmentSize"},
		{lowtide.Options{SegmentSize: 64<<10 - 1}, "SegmentSize"},
		{lowtide.Options{SegmentSize: 1<<30 + 1}, "SegmentSize"},
		{lowtide.Options{Sync: -1}, "sync policy"},
		{lowtide.Options{Sync: lowtide.SyncNever + 1}, "sync policy"},
		{lowtide.Options{WriteMode: -1}, "write mode"},
		{lowtide.Options{WriteMode: lowtide.WriteMmap + 1}, "write mode"},
		{lowtide.Options{SyncInterval: -1}, "SyncInterval"},
		{lowtide.Options{LockTimeout: -1}, "LockTimeout"},
		{lowtide.Options{MaxMappedBytes: -1}, "MaxMappedBytes"},
	} {
		path := storePath(t)
		_, err := lowtide.Open(path, c.opts)
		require.ErrorContains(t, err, c.want)
		require.NoDirExists(t, path)
	}
}

func TestEveryOptionMayChangeBetweenOpens(t *testing.T) {
	path, last := storePath(t), uint64(0)
	for _, opts := range []lowtide.Options{
		{SegmentSize: 1 << 30, LockSpares: true},
		{SegmentSize: smallSegment, Sync: lowtide.SyncNever, WriteMode: lowtide.WriteSyscall, Spares: -1},
		{SegmentSize: smallSegment + 1234, Sync: lowtide.SyncPeriodic, Spares: 9, MaxMappedBytes: 1},
		{WriteMode: lowtide.WriteMmap, VerifyOnOpen: true, Name: "node"},
	} {
		store := openStore(t, path, opts)
		appendEach(t, store, last+1, last+20, 9000)
		last += 20
		requireEntries(t, store, 1, last, 9000)
		require.NoError(t, store.Close())
	}
}

func TestLockTimeoutWaitsForTheOtherWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := simdisk.New()
		first := openSim(t, disk, lowtide.Options{})
		for _, timeout := range []time.Duration{0, time.Millisecond, 3 * time.Second} {
			start := time.Now()
			_, err := storetest.Open(simPath, lowtide.Options{LockTimeout: timeout}, storetest.Env{FS: disk})
			require.ErrorIs(t, err, lowtide.ErrLocked)
			require.Equal(t, timeout, time.Since(start))
		}

		start, closed := time.Now(), make(chan error, 1)
		time.AfterFunc(time.Second, func() { closed <- errors.Join(first.StoreLog(entryAt(1, 10)), first.Close()) })
		second := openSim(t, disk, lowtide.Options{LockTimeout: time.Hour})
		require.Less(t, time.Since(start), 2*time.Second)
		require.NoError(t, <-closed)
		requireEntries(t, second.Store, 1, 1, 10)
	})
}

func TestReadOnlyMakesNoStore(t *testing.T) {
	path := storePath(t)
	_, err := lowtide.Open(path, lowtide.Options{ReadOnly: true})
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.NoError(t, os.Mkdir(path, 0o700))
	_, err = lowtide.Open(path, lowtide.Options{ReadOnly: true})
	require.ErrorIs(t, err, lowtide.ErrNotStore)
	require.Empty(t, readFiles(t, path))
}

// The store has all that a writer would mend: a torn write, no index files and
// no history.
func TestReadOnlyWritesNothingAndTakesNoLock(t *testing.T) {
	disk := simdisk.New()
	writer := openSim(t, disk, lowtide.Options{SegmentSize: smallSegment, Sync: lowtide.SyncNever})
	appendEach(t, writer, 1, 7, smallSegment/4)
	require.NoError(t, errors.Join(writer.SetUint64([]byte("CurrentTerm"), 4), writer.Sync(), writer.StoreLog(entryAt(8, 2000))))
	cut := disk.PowerCutKeeping(func(sector int) bool { return sector < 2 })
	require.NoError(t, cut.Delete(filepath.Join(simPath, format.HistoryName)))
	cut.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Kind.Changes() || op.Kind == simdisk.Lock {
			t.Errorf("a read-only store did %+v", op)
		}
		return simdisk.Fault{}
	})

	store := openIn(t, simPath, lowtide.Options{ReadOnly: true, VerifyOnOpen: true}, storetest.Env{FS: cut})
	requireEntries(t, store.Store, 1, 7, smallSegment/4)
	term, err := store.GetUint64([]byte("CurrentTerm"))
	require.NoError(t, err)
	require.EqualValues(t, 4, term)
	for _, err := range []error{
		store.StoreLog(entryAt(8, 1)), store.DeleteRange(1, 2), store.Set([]byte("key"), nil), store.SetUint64([]byte("key"), 1),
		store.Sync(), store.StageCommitIndex(1), store.Purge(t.Context()), store.Hold("feed", 3), store.Release("feed"),
		store.SetRetention(lowtide.Retention{}), store.AttachRaft(new(raft.Raft)),
	} {
		require.ErrorIs(t, err, lowtide.ErrReadOnly)
	}
}

func TestVerifyOnOpenFindsWhatOpenAloneDoesNot(t *testing.T) {
	disk := simdisk.New()
	store := openSim(t, disk, lowtide.Options{SegmentSize: smallSegment})
	appendEach(t, store, 1, 7, smallSegment/4)
	require.NoError(t, store.Close())
	file, _ := damageEntry(t, disk, 2)

	for _, readOnly := range []bool{true, false} {
		_, err := storetest.Open(simPath, lowtide.Options{VerifyOnOpen: true, ReadOnly: readOnly}, storetest.Env{FS: disk})
		require.ErrorIs(t, err, lowtide.ErrCorrupt)
		require.ErrorContains(t, err, file)
		require.Zero(t, disk.Handles())
	}
	require.NoError(t, openSim(t, disk, lowtide.Options{}).Close())
}
