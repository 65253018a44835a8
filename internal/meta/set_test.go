package meta

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/heaptest"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

const oddValues, evenValues = root + format.OddValuesName, root + format.EvenValuesName

// numbered returns n keys, with values of size bytes that start with tag.
func numbered(n, size int, tag string) map[string][]byte {
	keys := map[string][]byte{}
	for i := range n {
		keys[fmt.Sprintf("key %06d", i)] = fmt.Appendf(nil, "%s%0*d", tag, size-len(tag), i)
	}
	return keys
}

// tally counts the bytes that are written and the flushes.
func tally(disk *simdisk.Disk) (written, flushes *int64) {
	written, flushes = new(int64), new(int64)
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Kind == simdisk.Write {
			*written += op.Length
		}
		if op.Kind == simdisk.Sync || op.Kind == simdisk.SyncDir {
			*flushes++
		}
		return simdisk.Fault{}
	})
	return written, flushes
}

func TestAFewSmallKeysNeedNoValuesFile(t *testing.T) {
	disk, f := create(t, id)
	for _, tag := range []string{"a", "b", "c"} {
		require.NoError(t, f.SetAll(numbered(maxRecentKeys, 100, tag)))
	}
	require.NoError(t, f.Scrub())
	require.Zero(t, f.Flags())
	require.Equal(t, []string{root + "keys", root + "meta"}, disk.Files(root))
}

func TestTheFlagIsDurableBeforeThereIsAValuesFile(t *testing.T) {
	disk, f := create(t, id)
	cutPowerThroughout(disk, func(after *simdisk.Disk) {
		if slices.Contains(after.Files(root), oddValues) {
			require.True(t, open(t, after).Flags().Has(format.FlagValues))
		}
	})
	require.NoError(t, f.SetAll(numbered(maxRecentKeys+1, 10, "")))
	require.Contains(t, disk.Files(root), oddValues)
}

func TestFlagsOutliveUpdatesAndNeedNoSpace(t *testing.T) {
	disk, f := create(t, id)
	disk.SetCapacity(0)
	require.NoError(t, f.RaiseFlags(format.FlagNewTimeFormat))
	require.NoError(t, open(t, disk).Set("CurrentTerm", []byte{1}))
	require.Equal(t, format.FlagNewTimeFormat, open(t, disk.PowerCut(0)).Flags())
}

func TestTheWorkOfASetDoesNotGrowWithTheKeys(t *testing.T) {
	const sets = 1000
	for _, n := range []int{100, 20_000} {
		disk, f := create(t, id)
		keys := numbered(n, 100, "")
		written, flushes := tally(disk)
		require.NoError(t, f.SetAll(keys))
		require.LessOrEqual(t, *flushes, int64(6), "to set all %d", n)

		*written, *flushes = 0, 0
		for i := range sets {
			require.NoError(t, f.Set(fmt.Sprintf("key %06d", i*7%n), fmt.Appendf(nil, "new%097d", i)))
		}
		require.Less(t, *written, int64(sets*4*maxRecentBytes))
		require.Less(t, *flushes, int64(sets*1.1))
	}
}

func TestValuesStayOnTheDisk(t *testing.T) {
	const n, size = 1000, 8 << 10
	dir, before := t.TempDir(), heaptest.Live()
	written, err := Create(vfs.OS{}, dir, id)
	require.NoError(t, err)
	require.NoError(t, written.SetAll(numbered(n, size, "")))
	require.NoError(t, written.Close())
	opened, err := Open(vfs.OS{}, dir)
	require.NoError(t, err)
	require.Less(t, heaptest.Live()-before, int64(2*n*200))
	runtime.KeepAlive(written)
	require.NoError(t, opened.Close())
}

func TestOverwrittenValuesAreReclaimed(t *testing.T) {
	disk, f := create(t, id)
	want, rng := map[string][]byte{}, rand.New(rand.NewPCG(1, 2))
	for i := range 1000 {
		key := fmt.Sprint(rng.IntN(40))
		want[key] = bytes.Repeat([]byte{byte(i)}, rng.IntN(1<<rng.IntN(18)))
		require.NoError(t, f.Set(key, want[key]))
		require.Equal(t, want[key], get(t, f, key))
		live := 0
		for _, value := range want {
			live += len(value)
		}
		// What is set with this value is at most the keys file.
		waste := min(wasteFor*(len(want[key])+maxRecentBytes+format.BlockSize), maxWaste)
		require.Less(t, disk.Used(), int64(2*live+waste+maxZeros+400<<10))
		if i%100 == 0 {
			require.NoError(t, f.Close())
			f = open(t, disk)
			require.Equal(t, want, all(t, f))
		}
	}
	require.Greater(t, f.table.Generation, uint64(5))
}

// The released version kept any number of keys in the keys file.
func TestAKeysFileWithManyKeysOpensAndShrinksAtTheFirstSet(t *testing.T) {
	disk, f := create(t, id)
	want := numbered(2000, 100, "")
	require.NoError(t, f.keys.update(0, func(k *format.Keys) { k.Keys = maps.Clone(want) }))
	f = open(t, disk)
	require.Equal(t, want, all(t, f))
	require.NoError(t, f.Set("CurrentTerm", []byte{1}))
	require.Zero(t, f.Flags())

	require.NoError(t, f.Set("one more", []byte{2}))
	want["CurrentTerm"], want["one more"] = []byte{1}, []byte{2}
	require.Equal(t, want, all(t, open(t, disk.PowerCut(0))))
	require.Less(t, f.keys.file.Size(), int64(128<<10))
}

func TestScrubLeavesNoByteOfAnOldValue(t *testing.T) {
	for _, n := range []int{3, 300} {
		disk, f := create(t, id)
		require.NoError(t, f.SetAll(numbered(n, 100, "secret")))
		require.NoError(t, f.Set("LastVoteCand", bytes.Repeat([]byte("secret"), 200)))
		require.NoError(t, f.Set("zzz", bytes.Repeat([]byte("secret"), 200)))
		want := numbered(n, 10, "new")
		want["LastVoteCand"], want["zzz"] = []byte("short"), []byte{}
		require.NoError(t, f.SetAll(want))
		require.NoError(t, f.Set("recent", []byte("kept")))
		want["recent"] = []byte("kept")

		cutPowerThroughout(disk, func(after *simdisk.Disk) { require.Equal(t, want, all(t, open(t, after))) })
		require.NoError(t, f.Scrub())
		after := disk.PowerCutKeeping(func(int) bool { return false })
		for _, name := range after.Files(root) {
			data, err := after.ReadFile(name)
			require.NoError(t, err)
			require.False(t, bytes.Contains(data, []byte("secret")), "%s, with %d keys", name, n)
		}
		require.Equal(t, want, all(t, f))
	}
}

func TestOpenRemovesAValuesFileThatACrashLeft(t *testing.T) {
	disk, f := create(t, id)
	require.NoError(t, f.SetAll(numbered(200, 10, "")))
	require.NoError(t, disk.WriteFile(evenValues, []byte("half made")))
	open(t, disk)
	require.Equal(t, []string{root + "keys", root + "meta", oddValues}, disk.Files(root))
}

// The keys file may name the bytes that the failed call wrote.
func TestNoValueIsWrittenAfterAFailedCommit(t *testing.T) {
	disk, f := create(t, id)
	require.NoError(t, f.SetAll(numbered(200, 10, "a")))
	disk.SetHook(func(op simdisk.Op) (fault simdisk.Fault) {
		if op.Why == format.FlushFirstImage {
			fault.Err = simdisk.ErrIO
		}
		return fault
	})
	require.ErrorIs(t, f.SetAll(numbered(200, 10, "b")), errs.ErrFailed)
	require.ErrorIs(t, f.SetAll(numbered(200, 10, "c")), errs.ErrFailed)
	require.Equal(t, numbered(200, 10, "a"), all(t, f))
	require.Equal(t, numbered(200, 10, "b"), all(t, open(t, disk.Crash())))
}

func TestAVoteAHoldAndAReadDoNotWaitForTheValuesFile(t *testing.T) {
	disk, f := create(t, id)
	require.NoError(t, f.SetAll(numbered(200, 10, "a")))
	tried := false
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		if op.Why == format.FlushValues {
			tried = true
			require.NoError(t, f.Set("CurrentTerm", []byte{1}))
			require.NoError(t, f.SetHolds([]format.Hold{{Name: "feed"}}))
			require.Equal(t, "a000000007", string(get(t, f, "key 000007")))
		}
		return simdisk.Fault{}
	})
	require.NoError(t, f.SetAll(numbered(200, 10, "b")))
	require.True(t, tried)
	require.Len(t, open(t, disk).Holds(), 1)
}

func TestAReaderFollowsAWriterThatReplacesTheValuesFile(t *testing.T) {
	for rewrites := range 4 {
		disk, f := create(t, id)
		require.NoError(t, f.SetAll(numbered(200, 10, "a")))
		reader, err := Read(disk, root)
		require.NoError(t, err)
		want := all(t, reader)
		require.NoError(t, f.SetAll(numbered(200, 10, "b")))
		for range rewrites {
			require.NoError(t, f.Scrub())
			want = numbered(200, 10, "b")
		}
		require.Equal(t, want["key 000007"], get(t, reader, "key 000007"))
		require.Equal(t, want, all(t, reader))
	}
}

func TestAReaderThatMovesToTheNewValuesFileHalfwayKeepsWhatItHasRead(t *testing.T) {
	disk, f := create(t, id)
	want := map[string][]byte{}
	for i := range 200 {
		want[fmt.Sprint("key ", 1000+i)] = fmt.Append(nil, "value ", 1000+i)
	}
	require.NoError(t, f.SetAll(want))
	reader, err := Read(disk, root)
	require.NoError(t, err)
	require.Equal(t, want, all(t, reader))
	old, err := disk.ReadFile(reader.table.Path())
	require.NoError(t, err)
	require.NoError(t, f.Scrub())
	old[reader.table.Length/2]++
	require.NoError(t, disk.WriteFile(reader.table.Path(), old))
	require.Equal(t, want, all(t, reader))
}

func TestReadsBesideWritesSeeNoDamageAndNeverGoBack(t *testing.T) {
	const rounds = 150
	disk, f := create(t, id)
	value := func(round int) []byte { return bytes.Repeat([]byte{byte(round)}, 100+round%3*60_000) }
	require.NoError(t, f.SetAll(map[string][]byte{"key": value(0), "other": value(1)}))
	reader, err := Read(disk, root)
	require.NoError(t, err)
	var readers sync.WaitGroup
	done := make(chan struct{})
	for _, r := range []*Files{f, f, reader} {
		readers.Go(func() {
			for last := byte(0); ; runtime.Gosched() {
				got, err := r.Get("key")
				if err == nil {
					err = r.VerifyEach(t.Context(), func(string, []byte) error { return nil })
				}
				if err != nil || got[0] < last || !bytes.Equal(got, value(int(got[0]))) {
					t.Errorf("after round %d, read %.4x and %v", last, got, err)
					return
				}
				select {
				case <-done:
					return
				default:
					last = got[0]
				}
			}
		})
	}
	for round := range rounds {
		require.NoError(t, f.Set("key", value(round)))
	}
	close(done)
	readers.Wait()
}

func TestSizeCountsOnlyTheZerosThatTheDiskHadRoomFor(t *testing.T) {
	disk, f := create(t, id)
	require.NoError(t, f.Set("first", make([]byte, 2*maxRecentBytes)))
	disk.SetCapacity(disk.Used() + 8*maxRecentBytes)
	require.NoError(t, f.Set("second", make([]byte, 2*maxRecentBytes)))
	var size int64
	for _, name := range disk.Files(root) {
		info, err := disk.Stat(name)
		require.NoError(t, err)
		size += info.Size
	}
	require.Equal(t, size, f.Size())
}
