//go:build amd64 || arm64

package volumes

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/mounts"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// These tests show the limits that docs/durability.md states.

// withSpareDescriptors runs do while the process can open only so many more files.
func withSpareDescriptors(t *testing.T, spare int, do func()) {
	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 128, Max: limit.Max}))
	var taken []*os.File
	defer func() {
		for _, file := range taken {
			_ = file.Close()
		}
		require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
	}()
	for file, err := os.Open(os.DevNull); err == nil; file, err = os.Open(os.DevNull) {
		taken = append(taken, file)
	}
	for _, file := range taken[:spare] {
		require.NoError(t, file.Close())
	}
	do()
}

func TestARollNeedsOneSpareDescriptor(t *testing.T) {
	s, err := storetest.Open(newPath(t), options(), storetest.Env{Manual: true})
	require.NoError(t, err)
	defer s.Close()
	appendRange(t, s, 1, 5)
	last := uint64(5)
	withSpareDescriptors(t, 0, func() {
		for err == nil && last < perSegment {
			if err = s.StoreLog(entry(last + 1)); err == nil {
				last++
			}
		}
		require.ErrorIs(t, err, syscall.EMFILE)
		require.NoError(t, s.SetUint64([]byte("CurrentTerm"), 2))
	})
	withSpareDescriptors(t, 1, func() {
		appendRange(t, s, last+1, 4*perSegment)
		requireRange(t, s, 1, 4*perSegment)
	})
}

// appendUntilRefused stores entries after last, and reads each back at once, as a follower does.
func appendUntilRefused(t *testing.T, s store, last uint64) uint64 {
	for ; ; last++ {
		if err := s.StoreLog(entry(last + 1)); err != nil {
			require.ErrorIs(t, err, syscall.EMFILE)
			return last
		}
		require.NoError(t, s.GetLog(last+1, new(raft.Log)))
	}
}

// Under a limit of zero, not even a descriptor that the store gives up can be had again.
func TestAnEntryJustStoredIsReadWithNoDescriptorAtAll(t *testing.T) {
	now := time.Now()
	s, err := storetest.Open(newPath(t), options(), storetest.Env{Manual: true, Now: func() time.Time { return now }})
	require.NoError(t, err)
	defer s.Close()
	last := uint64(0)
	for s.Stats().Segments < 2 || s.Stats().SpareBytes == 0 {
		require.Less(t, last, uint64(4*perSegment), "no spare is made")
		now = now.Add(time.Second) // a writer in a hurry gets none
		last++
		require.NoError(t, s.StoreLog(entry(last)))
		s.Chores() // saves the first segment's index, and opens a spare for the next roll
	}

	var limit syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	defer func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()
	segments := s.Stats().Segments
	last = appendUntilRefused(t, s, last)
	require.Greater(t, s.Stats().Segments, segments, "the log rolled")
	s.Chores()
	requireRange(t, s, 1, last)
}

func TestWhatRaftCannotDoWithoutWorksWithNoFreeDescriptor(t *testing.T) {
	for name, c := range map[string]struct {
		maxMapped   int64
		loseIndexes bool
	}{
		"files not yet mapped": {},
		"mappings evicted":     {maxMapped: 2 * segmentSize},
		"nothing mapped":       {maxMapped: 1},
		"index files lost":     {loseIndexes: true},
	} {
		t.Run(name, func(t *testing.T) {
			path, opts := newPath(t), options()
			asLowtide.fill(t, path, 1, 4*perSegment)
			if c.loseIndexes {
				indexes, err := filepath.Glob(filepath.Join(path, "*.idx"))
				require.NoError(t, err)
				for _, name := range indexes {
					require.NoError(t, os.Remove(name))
				}
			}
			opts.MaxMappedBytes = c.maxMapped
			s, err := storetest.Open(path, opts, storetest.Env{Manual: true})
			require.NoError(t, err)
			defer s.Close()

			last := uint64(4*perSegment + 1)
			require.NoError(t, s.StoreLog(entry(last))) // the first append opens the reserves
			withSpareDescriptors(t, 0, func() {
				last = appendUntilRefused(t, s, last)
				requireRange(t, s, 1, last)
				require.NoError(t, s.SetUint64([]byte("CurrentTerm"), 2))
				// Once the smallest entry no longer fits, a deletion has to start a segment.
				for s.StoreLog(&raft.Log{Index: last + 1, Term: 1}) == nil {
					last++
				}
				for range 10 {
					require.NoError(t, s.DeleteRange(last, last))
					last--
				}
				segments := s.Segments()
				require.True(t, segments[len(segments)-1].File.IsReserve())
			})
			require.NoError(t, s.Err())
			require.NoError(t, s.StoreLog(entry(last+1)))
		})
	}
}

func TestAFullDiskFailsAVoteWhereBlocksAreSharedAndLosesNothing(t *testing.T) {
	for _, kind := range []mounts.Kind{mounts.XFS, mounts.Btrfs} {
		t.Run(string(kind), func(t *testing.T) {
			disk := mounts.New(t, kind, 0)
			path, term := filepath.Join(disk.Dir, "raft.db"), []byte("CurrentTerm")
			s := open(t, path, options())
			appendRange(t, s, 1, 5)
			require.NoError(t, s.SetUint64(term, 1))
			if output, err := exec.Command("cp", "-a", "--reflink=always", path, path+".copy").CombinedOutput(); err != nil {
				t.Skipf("blocks cannot be shared here: %s", output)
			}
			fillUp(t, disk)

			err := s.SetUint64(term, 2)
			require.ErrorIs(t, err, lowtide.ErrFailed)
			require.ErrorIs(t, err, lowtide.ErrNoSpace)
			_ = s.Close()
			_, err = openLowtide(path)
			require.ErrorIs(t, err, lowtide.ErrNoSpace)

			require.NoError(t, errors.Join(os.Remove(filepath.Join(disk.Dir, "ballast")), os.Remove(filepath.Join(disk.Dir, "crumbs"))))
			disk.Remount()
			asLowtide.requireHolds(t, path, 1, 5)
		})
	}
}
