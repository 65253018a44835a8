package store

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/ondisk"
	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

// opaque hides a key's fingerprint, as a key management service does.
func opaque(keys lowtide.KeyWrapper) lowtide.KeyWrapper { return labelled{keys, "service"} }

func ringOf(store *storetest.Store) []byte { return store.Inside.Log.Meta().KeyRing() }

// markerOf returns how all begins that the store's newest data key seals.
func markerOf(store *storetest.Store) []byte { return ringOf(store)[:12] }

func diskHas(t *testing.T, disk *simdisk.Disk, has func([]byte) bool) bool {
	for _, name := range disk.Files(simPath) {
		data, err := disk.ReadFile(name)
		require.NoError(t, err)
		if has(data) {
			return true
		}
	}
	return false
}

// diskWith returns a disk with a closed store that has a value, and entries 1 to last of 1000 bytes.
func diskWith(t *testing.T, keys lowtide.KeyWrapper, last uint64) (disk *simdisk.Disk, ring []byte) {
	disk = simdisk.New()
	store := openSim(t, disk, withKeys(keys))
	appendEach(t, store, 1, last, 1000)
	require.NoError(t, errors.Join(store.Set([]byte("a"), []byte("<old>")), store.Close()))
	return disk, ringOf(store)
}

// running opens the store on disk with its background work.
func running(t *testing.T, disk *simdisk.Disk, keys lowtide.KeyWrapper, cleaner *lowtide.Cleaner) *storetest.Store {
	opts := withKeys(keys)
	opts.Cleaner = cleaner
	return openIn(t, simPath, opts, storetest.Env{FS: disk})
}

// opensEntry reports whether someone with a ring and its key can read an entry of store.
func opensEntry(t *testing.T, ring []byte, keys lowtide.KeyWrapper, store *storetest.Store, index uint64) bool {
	sealer, err := seal.Unlock(ring, keys)
	require.NoError(t, err)
	var entry raft.Log
	require.NoError(t, store.Inside.Log.Read(index, &entry))
	copy(entry.Data, ring[:12]) // a marker is no obstacle
	return sealer.OpenEntry(&entry) == nil
}

func TestAPlainStoreIsEncryptedWithNoCallAtTheCleanersPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, _ := diskWith(t, nil, 4000)
		cleaner := lowtide.NewCleaner(lowtide.CleanerOptions{Workers: 1, DeleteBytesPerSecond: 64 << 10})
		store := running(t, disk, keysOf(t, 1), cleaner)
		other := newRig(t, lowtide.Options{Cleaner: cleaner})
		other.add(700)
		other.compact(690)

		idleFor(40 * time.Second)
		stats := store.Stats()
		require.Positive(t, other.Stats().FreedBytes, "the other store is cleaned meanwhile")
		require.Equal(t, 2, cleaner.Stats().Stores)
		require.False(t, stats.Encrypted)
		require.InDelta(t, 2000, stats.PlainEntries, 1500)

		idleFor(3 * time.Minute)
		require.True(t, store.Stats().Encrypted)
		require.False(t, diskHas(t, disk, plainBytes.Match))
		requireEntries(t, store.Store, 1, 4000, 1000)
		requireValue(t, store.Store, "a", "<old>")
		require.NoError(t, other.Close())
	})
}

func TestBackgroundEncryptionWaitsForABackupAndThenFinishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, _ := diskWith(t, nil, 3000)
		window := lowtide.Window{Start: time.Hour, End: 3 * time.Hour, Location: time.UTC}
		store := running(t, disk, keysOf(t, 1), lowtide.NewCleaner(lowtide.CleanerOptions{Window: window}))
		backup, err := store.Inside.Stored()
		require.NoError(t, err)
		idleFor(time.Minute)
		require.EqualValues(t, 3000, store.Stats().PlainEntries, "outside the window")

		idleFor(time.Hour)
		stats := store.Stats()
		require.InDelta(t, 2000, stats.PlainEntries, 200, "one step, since more would need room for the log twice")
		require.Equal(t, []any{true, false, ""}, []any{stats.PlainFiles, stats.Encrypted, stats.PassFailure})
		require.NoError(t, backup.Walk(1, 3000, func(entry *raft.Log, _ time.Time) error {
			require.Equal(t, entryAt(entry.Index, 1000), entry)
			return nil
		}))
		backup.Release()
		idleFor(time.Minute)
		require.True(t, store.Stats().Encrypted)
		require.False(t, diskHas(t, disk, plainBytes.Match))
	})
}

func TestBackgroundEncryptionMeetsFewAppends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, _ := diskWith(t, nil, 6000)
		store := running(t, disk, keysOf(t, 1), nil)
		steps := map[uint64]bool{}
		for index := uint64(6001); index <= 7200; index++ {
			appendEach(t, store, index, index, 10)
			idleFor(time.Millisecond)
			steps[store.Stats().PlainEntries] = true
		}
		require.Len(t, steps, 3, "one step at Open, and one after every 500 appends")
		idleFor(2 * time.Second)
		require.True(t, store.Stats().Encrypted)
	})
}

func TestBackgroundEncryptionReportsAFailureAndGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, _ := diskWith(t, nil, 300)
		disk.SetCapacity(disk.Used())
		store := running(t, disk, keysOf(t, 1), nil)
		idleFor(time.Second)
		require.Contains(t, store.Stats().PassFailure, "encrypting")
		disk.SetCapacity(1 << 30)
		idleFor(10 * time.Minute)
		require.True(t, store.Stats().Encrypted)
		require.Empty(t, store.Stats().PassFailure)
	})
}

func TestAChangeOfKeyLeavesNothingUnderTheOldDataKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, oldRing := diskWith(t, keysOf(t, 1), 300)
		store := openSim(t, disk, withKeys(keysOf(t, 2, 1)))
		appendEach(t, store, 301, 301, 1000)
		require.True(t, opensEntry(t, oldRing, keysOf(t, 1), store, 300))
		require.False(t, opensEntry(t, oldRing, keysOf(t, 1), store, 301))
		stats := store.Stats()
		require.Equal(t, []any{true, true, 2, uint64(300)}, []any{stats.Encrypted, stats.Rekeying, stats.DataKeys, stats.OlderKeyEntries})
		require.NoError(t, store.Close())

		store = running(t, disk, keysOf(t, 2), nil)
		idleFor(time.Second)
		stats = store.Stats()
		require.Equal(t, []any{false, 1, uint64(0)}, []any{stats.Rekeying, stats.DataKeys, stats.OlderKeyEntries})
		require.False(t, diskHas(t, disk, func(data []byte) bool { return bytes.Contains(data, oldRing[:12]) }))
		requireEntries(t, store.Store, 1, 301, 1000)
		requireValue(t, store.Store, "a", "<old>")
	})
}

func TestCopiesOfAStoreShareNoDataKeyForWhatTheyWrite(t *testing.T) {
	original, keys := storedForm(t, sealedStore(t)), keysOf(t, 1)
	var copies []*storetest.Store
	for range 2 {
		store := openIn(t, original.rebuild(t), withKeys(keys), storetest.Env{Manual: true})
		appendEach(t, store, 6, 6, 100)
		require.False(t, opensEntry(t, original.KeyRing, keys, store, 6))
		require.True(t, store.Stats().Rekeying)
		copies = append(copies, store)
	}
	require.True(t, opensEntry(t, ringOf(copies[0]), keys, copies[0], 6))
	require.False(t, opensEntry(t, ringOf(copies[0]), keys, copies[1], 6))
}

func TestARestartWithTheSameStaticKeyKeepsTheDataKey(t *testing.T) {
	disk, ring := diskWith(t, keysOf(t, 1), 3)
	store := openSim(t, disk, withKeys(keysOf(t, 1, 2)))
	require.Equal(t, ring[:12], markerOf(store))
	require.False(t, store.Stats().Rekeying)
}

func TestAServicesOlderDataKeyGoesWithItsLastEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys := opaque(keysOf(t, 1))
		disk, oldRing := diskWith(t, keys, 100)
		store := running(t, disk, keys, nil)
		appendEach(t, store, 101, 110, 1000)
		require.False(t, opensEntry(t, oldRing, keys, store, 101))
		require.NoError(t, store.DeleteRange(1, 99))
		idleFor(time.Minute)
		require.Equal(t, 2, store.Stats().DataKeys)
		require.True(t, opensEntry(t, oldRing, keys, store, 100), "a restart alone rewrites no entry")

		require.NoError(t, store.DeleteRange(100, 100))
		idleFor(time.Minute)
		require.Equal(t, 1, store.Stats().DataKeys)
		requireEntries(t, store.Store, 101, 110, 1000)
		requireValue(t, store.Store, "a", "<old>")
	})
}

func TestTheBackgroundFinishesAPurgeThatFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys := opaque(keysOf(t, 1))
		disk, _ := diskWith(t, keys, 300)
		store := running(t, disk, keys, nil)
		idleFor(time.Hour)
		disk.SetCapacity(disk.Used())
		require.ErrorIs(t, store.Purge(t.Context()), lowtide.ErrNoSpace)
		disk.SetCapacity(1 << 30)
		idleFor(time.Hour)
		require.Equal(t, []any{1, false}, []any{store.Stats().DataKeys, store.Stats().Rekeying})
	})
}

func TestDataKeysStayFewOverManyRestartsWithNoTimeToWork(t *testing.T) {
	restarts, keys := uint64(2000), opaque(keysOf(t, 1))
	if testing.Short() {
		restarts = 100
	}
	disk, ring := diskWith(t, keys, 0)
	for index := uint64(1); index <= restarts; index++ {
		store, err := storetest.Open(simPath, withKeys(keys), storetest.Env{FS: disk, Manual: true})
		require.NoError(t, err)
		appendEach(t, store, index, index, 20)
		require.False(t, opensEntry(t, ring, keys, store, index))
		require.LessOrEqual(t, store.Stats().DataKeys, 17)
		require.Len(t, ringOf(store), len(ring), "a new data key needs no space")
		ring = ringOf(store)
		require.NoError(t, store.Close())
	}
	store := openSim(t, disk, withKeys(keys))
	requireEntries(t, store.Store, 1, restarts, 20)
	requireValue(t, store.Store, "a", "<old>")
}

func TestAFullDiskStopsNeitherOpenNorTheNewDataKey(t *testing.T) {
	keys := opaque(keysOf(t, 1))
	disk, ring := diskWith(t, keys, 300)
	for range 20 {
		disk.SetCapacity(disk.Used())
		store := openSim(t, disk, withKeys(keys))
		require.NotEqual(t, ring[:12], markerOf(store))
		ring = ringOf(store)
		require.NoError(t, store.Close())
	}
	disk.SetCapacity(1 << 30)
	store := openSim(t, disk, withKeys(keys))
	require.Equal(t, 2, store.Stats().DataKeys)
	requireEntries(t, store.Store, 1, 300, 1000)
}

// The ring of this fixture has the first form, which is shorter than the one that Open stores.
func TestAFullDiskOpensAStoreWhoseKeysFileHasNoRoomForTheRing(t *testing.T) {
	disk, long := simdisk.New(), string(bytes.Repeat([]byte("v"), 3500))
	require.NoError(t, disk.Mkdir(simPath))
	for name, content := range readFiles(t, sealedFixture) {
		file, err := disk.Open(filepath.Join(simPath, name), vfs.Create)
		require.NoError(t, err)
		_, err = file.WriteAt(content, 0)
		require.NoError(t, errors.Join(err, file.Close()))
	}
	files, err := meta.Open(disk, simPath)
	require.NoError(t, err)
	old := files.KeyRing()
	require.NoError(t, errors.Join(files.Set("long", []byte(long)), files.Close()))

	var store *storetest.Store
	for i, keys := range []lowtide.KeyWrapper{keysOf(t, 1), keysOf(t, 2, 1), keysOf(t, 2)} {
		if store != nil {
			require.NoError(t, store.Close())
		}
		disk.SetCapacity(disk.Used())
		store = openSim(t, disk, withKeys(keys))
		require.NotEqual(t, old[:12], markerOf(store))
		require.NoError(t, errors.Join(
			store.SetUint64([]byte("CurrentTerm"), uint64(4+i)), store.SetUint64([]byte("LastVoteTerm"), uint64(4+i)),
			store.Set([]byte("LastVoteCand"), []byte("b")), store.DeleteRange(1, uint64(1+i)), store.Verify(t.Context()),
		))
		require.ErrorIs(t, store.Purge(t.Context()), lowtide.ErrNoSpace)
	}

	disk.SetCapacity(1 << 30)
	require.NoError(t, store.Purge(t.Context()))
	require.False(t, diskHas(t, disk, func(data []byte) bool { return bytes.Contains(data, old[:12]) }))
	requireValue(t, store.Store, "long", long)
	requireValue(t, store.Store, "after", "sealed")
}

func TestReaderBesideAWriterThatTakesANewDataKey(t *testing.T) {
	path, keys := plainStore(t), opaque(keysOf(t, 1))
	store := openStore(t, path, withKeys(keys))
	require.NoError(t, errors.Join(store.Purge(t.Context()), store.Close()))
	reader := openStore(t, path, lowtide.Options{ReadOnly: true, Keys: keys})
	store = openStore(t, path, withKeys(keys))
	require.NoError(t, store.Purge(t.Context()))

	requireValue(t, reader, "a", "<new>")
	requireEntries(t, reader, 201, 400, 1000)
	_, err := ondisk.Of(reader).Stored()
	require.ErrorIs(t, err, errs.ErrChanged, "a copy would lack the new data key")
}

func TestACopyFromAnotherProcessFollowsTheEntriesAsTheyAreEncrypted(t *testing.T) {
	replaced := entryAt(400, 1000)
	replaced.Term = 2
	for name, c := range map[string]struct {
		meanwhile func(*storetest.Store) error
		want      error
	}{
		"the log grows":            {func(s *storetest.Store) error { return s.StoreLog(entryAt(401, 1000)) }, nil},
		"its end is replaced":      {func(s *storetest.Store) error { return s.StoreLog(replaced) }, errs.ErrChanged},
		"unread entries are freed": {func(s *storetest.Store) error { return s.DeleteRange(201, 390) }, errs.ErrChanged},
	} {
		t.Run(name, func(t *testing.T) {
			path := plainStore(t)
			writer := openIn(t, path, withKeys(keysOf(t, 1)), storetest.Env{Manual: true})
			config := keyless(path)
			config.MaxMappedBytes = 1
			reader, err := ondisk.OpenReadOnly(config)
			require.NoError(t, err)
			defer reader.Close()
			stored, err := reader.Stored()
			require.NoError(t, err)
			sealer, err := seal.Unlock(stored.KeyRing, keysOf(t, 1))
			require.NoError(t, err)

			next := uint64(201)
			err = stored.Stream(0, func(entry *raft.Log, _ time.Time) error {
				if next == 201 {
					require.NoError(t, errors.Join(c.meanwhile(writer), writer.Purge(t.Context())))
				}
				require.NoError(t, sealer.OpenEntry(entry))
				require.Equal(t, entryAt(next, 1000), entry)
				next++
				return nil
			})
			require.ErrorIs(t, err, c.want)
			require.Equal(t, c.want == nil, next == 401)
		})
	}
}

func TestAnOldCopyOfMetaDoesNotLoseTheNewestDataKey(t *testing.T) {
	path, keys := storePath(t), opaque(keysOf(t, 1))
	require.NoError(t, openStore(t, path, withKeys(keys)).Close())
	old := readFiles(t, path)[format.MetaName]
	store := openIn(t, path, withKeys(keys), storetest.Env{Manual: true})
	require.NoError(t, errors.Join(store.Set([]byte("a"), []byte("kept")), store.Close()))
	require.NoError(t, os.WriteFile(filepath.Join(path, format.MetaName), old, 0o600))
	requireValue(t, openStore(t, path, withKeys(keys)), "a", "kept")
}

func TestAWrongKeyIsToldWhichKeyIsNeeded(t *testing.T) {
	path := sealedStore(t)
	store := openStore(t, path, lowtide.Options{ReadOnly: true, Keys: keysOf(t, 1)})
	needed := store.Stats().KeyFingerprint
	require.Len(t, needed, 16)
	for _, keys := range []lowtide.KeyWrapper{nil, keysOf(t, 2)} {
		_, err := lowtide.Open(path, withKeys(keys))
		require.ErrorContains(t, err, "needs the key with fingerprint "+needed)
	}
}

// This store has entries 1 to 3 and a value under each of three data keys. The last is wrapped by
// the key of 32 bytes of 3. Like the other fixtures, it is never written again.
var (
	dataKeysFixture      = filepath.Join("testdata", "format-1-data-keys")
	writeDataKeysFixture = flag.Bool("write-data-keys-fixture", false, "write the store with several data keys in testdata")
)

func TestDataKeysFixtureOpensWhole(t *testing.T) {
	path := storePath(t)
	require.NoError(t, os.CopyFS(path, os.DirFS(dataKeysFixture)))
	for i, readOnly := range []bool{true, false, true} {
		store := openIn(t, path, lowtide.Options{ReadOnly: readOnly, Keys: keysOf(t, 3)}, storetest.Env{Manual: true})
		requireEntries(t, store.Store, 1, 3, 20)
		for _, key := range []string{"1", "2", "3"} {
			requireValue(t, store.Store, key, "value "+key)
		}
		require.Equal(t, format.FlagSealed|format.FlagDataKeys, store.Flags())
		require.Equal(t, []int{3, 3, 1}[i], store.Stats().DataKeys)
		if !readOnly {
			require.NoError(t, store.Purge(t.Context()))
		}
		require.NoError(t, errors.Join(store.Verify(t.Context()), store.Close()))
	}
}

func TestWriteDataKeysFixture(t *testing.T) {
	if !*writeDataKeysFixture {
		t.Skip("it runs only with -write-data-keys-fixture")
	}
	require.NoError(t, os.Mkdir(dataKeysFixture, 0o755), "a fixture is never overwritten")
	for n := byte(1); n <= 3; n++ {
		store := openIn(t, dataKeysFixture, withKeys(keysOf(t, n, n-1)), storetest.Env{Manual: true})
		key := string('0' + n)
		require.NoError(t, errors.Join(store.StoreLog(entryAt(uint64(n), 20)), store.Set([]byte(key), []byte("value "+key)), store.Close()))
	}
}

// The time for each truncation must not grow with their number.
func BenchmarkEncryptingALogThatWasOftenTruncated(b *testing.B) {
	for _, truncations := range []uint64{5_000, 50_000} {
		b.Run(fmt.Sprint(truncations), func(b *testing.B) {
			for range b.N {
				b.StopTimer()
				path, opts := storePath(b), lowtide.Options{Sync: lowtide.SyncNever}
				store := openStore(b, path, opts)
				for index := uint64(1); index <= truncations; index++ {
					require.NoError(b, errors.Join(store.StoreLogs(entriesAt(index, index+1, 100)), store.DeleteRange(index+1, index+1)))
				}
				require.NoError(b, store.Close())
				opts.Keys = keysOf(b, 1)
				b.StartTimer()
				store = openStore(b, path, opts)
				require.NoError(b, errors.Join(store.Purge(b.Context()), store.Close()))
			}
		})
	}
}
