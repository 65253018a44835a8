package faults

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/emulator"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

var everyByte = flag.Bool("every-byte", false, "flip every byte of the zero padding too")

var (
	metaFile = filepath.Join(simPath, format.MetaName)
	keysFile = filepath.Join(simPath, format.KeysName)
	confFile = filepath.Join(simPath, format.HistoryName)
)

// contents is all that a store answers.
type contents struct {
	Log     []*raft.Log
	Keys    map[string][]byte
	Holds   []lowtide.Hold
	History []lowtide.Configuration
	Commit  uint64
}

func readContents(store *storetest.Store) (contents, error) {
	log, logErr := readLog(store)
	history, historyErr := store.ConfigurationHistory()
	commit := store.Inside.Log.CommitIndex()
	keys, keysErr := store.Keys()
	return contents{log, keys, store.Holds(), history, commit}, errors.Join(logErr, historyErr, keysErr)
}

// specimen is a small closed store with a file of every kind.
type specimen struct {
	disk  *simdisk.Disk
	want  contents
	older []*simdisk.Disk // the same store earlier, both closed and running
}

func newSpecimen(t *testing.T, term uint64) specimen {
	membership := func(index uint64) *raft.Log {
		servers := []raft.Server{{ID: raft.ServerID(fmt.Sprint(index)), Address: "a:1"}}
		return &raft.Log{Index: index, Term: term, Type: raft.LogConfiguration, Data: raft.EncodeConfiguration(raft.Configuration{Servers: servers})}
	}
	s := specimen{disk: simdisk.New()}
	for _, session := range []func(*storetest.Store) error{
		func(store *storetest.Store) error {
			// The deletions come first: once the store is reopened, they would take along all below a gap.
			return errors.Join(
				store.StoreLogs(span(1, 2, term, 9)), store.StoreLogs([]*raft.Log{membership(3), entry(6, term, 9)}),
				// The entry of zeros starts a segment that has few bytes in use.
				store.StoreLog(&raft.Log{Index: 7, Data: make([]byte, segmentSize)}), store.DeleteRange(7, 7), store.DeleteRange(1, 1),
				store.SetUint64(termKey, term), store.Set([]byte("key"), []byte("first")))
		},
		func(store *storetest.Store) error {
			return errors.Join(store.StoreLogs(span(7, 8, term, 9)), store.RestoreHolds([]format.Hold{{Name: "feed", Index: 12}}))
		},
		func(store *storetest.Store) error {
			return errors.Join(
				store.StageCommitIndex(8), store.StoreLogs([]*raft.Log{membership(9), entry(12, term, 9)}),
				store.SetUint64(termKey, term+1), store.Set([]byte("key"), fmt.Append(nil, term)))
		},
	} {
		store := open(t, s.disk, small)
		s.older = append(s.older, s.disk.Crash())
		require.NoError(t, session(store))
		var err error
		s.want, err = readContents(store)
		require.NoError(t, err)
		s.older = append(s.older, s.disk.Crash())
		require.NoError(t, store.Close())
	}
	require.Len(t, s.want.Log, 7)
	require.Len(t, s.disk.Files(simPath), 9, "three small files, two reserves, two segments and their indexes")
	return s
}

func (s specimen) eachFile(t *testing.T, test func(t *testing.T, file string, data []byte)) {
	for _, file := range s.disk.Files(simPath) {
		t.Run(filepath.Base(file), func(t *testing.T) { test(t, file, readFile(t, s.disk, file)) })
	}
}

func readFile(t *testing.T, disk *simdisk.Disk, file string) []byte {
	t.Helper()
	data, err := disk.ReadFile(file)
	require.NoError(t, err)
	return data
}

// judge lets harm loose on a copy of the store. A reader and then a writer must
// each find the right data or blame file. It reports whether all was right.
func (s specimen) judge(t *testing.T, file, what string, harm func(*simdisk.Disk) error) (unharmed bool) {
	t.Helper()
	disk := s.disk.Crash()
	require.NoError(t, harm(disk))
	unharmed = true
	for _, opts := range []lowtide.Options{readOnly, small} {
		if err := s.examine(t, disk, opts, what); err != nil {
			_ = requireBlames(t, err, file, "%s: %v", what, err)
			unharmed = false
		}
	}
	require.Zero(t, disk.Handles(), what)
	if strings.HasSuffix(file, ".idx") || file == confFile {
		require.True(t, unharmed, "%s: the file can be rebuilt", what)
		s.requireMended(t, disk, file, what)
	}
	return unharmed
}

func (s specimen) examine(t *testing.T, disk *simdisk.Disk, opts lowtide.Options, what string) error {
	t.Helper()
	store, err := storetest.Open(simPath, opts, simulated(disk))
	if err != nil {
		return err
	}
	defer func() { require.NoError(t, store.Close(), what) }()
	got, readErr := readContents(store)
	if readErr == nil && !reflect.DeepEqual(s.want, got) {
		require.Equal(t, s.want, got, "%s, with ReadOnly %v", what, opts.ReadOnly)
	}
	err = store.Verify(t.Context())
	require.False(t, readErr != nil && err == nil, "%s: Verify misses %v", what, readErr)
	return errors.Join(readErr, err)
}

func (s specimen) requireMended(t *testing.T, disk *simdisk.Disk, file, what string) {
	t.Helper()
	payload := func(image []byte) []byte {
		header, err := format.DecodeImageHeader(image, format.HistoryMagic)
		require.NoError(t, err, what)
		payload := image[format.ImageHeaderSize:][:header.Length]
		require.Equal(t, header.Sum, format.Sum(0, payload), what)
		return payload
	}
	want, got := readFile(t, s.disk, file), readFile(t, disk, file)
	if file == confFile {
		require.Len(t, got, len(want), what)
		require.Equal(t, payload(got), payload(got[len(got)/2:]), what)
		return
	}
	// What follows the slots only saves Open a replay.
	header, err := format.DecodeIndexHeader(got)
	require.NoError(t, err, what)
	end := format.HintOffset(header.Count, header.Count)
	require.Equal(t, want[format.IndexHeaderSize:end], got[format.IndexHeaderSize:end], what)
}

// worthFlipping picks every byte near one that is not zero, and a sample of the
// padding.
func worthFlipping(data []byte, at int) bool {
	const near = 24 // no header has twice this many zeros in a row
	inUse := slices.ContainsFunc(data[max(0, at-near):min(len(data), at+near+1)], func(b byte) bool { return b != 0 })
	return *everyByte || inUse && at%effort(1, 17) == 0 || at%effort(1021, 4093) == 0 || at == len(data)-1
}

func TestFlippedByteGivesTheRightDataOrNamesItsFile(t *testing.T) {
	s := newSpecimen(t, 1)
	s.eachFile(t, func(t *testing.T, file string, data []byte) {
		blamed := 0
		for at := range data {
			if worthFlipping(data, at) && !s.judge(t, file, fmt.Sprintf("byte %d", at), func(disk *simdisk.Disk) error { return disk.Flip(file, int64(at)) }) {
				blamed++
			}
		}
		number, isSegment := format.ParseSegmentName(filepath.Base(file))
		require.Equal(t, isSegment && !number.IsReserve(), blamed > 0, "only entries have no second copy")
	})
}

func TestZeroedBlockGivesTheRightDataOrNamesItsFile(t *testing.T) {
	s := newSpecimen(t, 1)
	s.eachFile(t, func(t *testing.T, file string, data []byte) {
		for _, size := range []int{simdisk.SectorSize, simdisk.BlockSize, len(data)} {
			for at := 0; at < len(data); at += size {
				block := data[at:min(at+size, len(data))]
				if slices.Max(block) == 0 {
					continue
				}
				unharmed := s.judge(t, file, fmt.Sprintf("%d bytes at %d", size, at), func(disk *simdisk.Disk) error {
					return disk.Damage(file, int64(at), make([]byte, len(block)))
				})
				if file == metaFile || file == keysFile {
					require.Equal(t, size < len(data), unharmed, "one image is enough")
				}
			}
		}
	})
}

func TestFileCutShortGivesTheRightDataOrIsNamed(t *testing.T) {
	s := newSpecimen(t, 1)
	s.eachFile(t, func(t *testing.T, file string, data []byte) {
		for size := range data {
			if size%simdisk.BlockSize == 0 || size == len(data)-1 || size%13 == 0 && worthFlipping(data, size) {
				s.judge(t, file, fmt.Sprintf("cut to %d", size), func(disk *simdisk.Disk) error { return disk.Truncate(file, int64(size)) })
			}
		}
	})
}

func TestRemovedFileGivesTheRightDataOrIsNamed(t *testing.T) {
	s := newSpecimen(t, 1)
	s.eachFile(t, func(t *testing.T, file string, _ []byte) {
		s.judge(t, file, "removed", func(disk *simdisk.Disk) error { return disk.Delete(file) })
	})
}

func TestAnyFileAloneIsDamageAndNeverANewStore(t *testing.T) {
	newSpecimen(t, 1).eachFile(t, func(t *testing.T, file string, data []byte) {
		disk := simdisk.New()
		require.NoError(t, disk.WriteFile(file, data))
		_, err := storetest.Open(simPath, small, simulated(disk))
		require.ErrorIs(t, err, lowtide.ErrCorrupt)
	})
}

func TestFileOfAnotherStoreGivesTheRightDataOrIsNamed(t *testing.T) {
	s, other := newSpecimen(t, 1), newSpecimen(t, 5)
	s.eachFile(t, func(t *testing.T, file string, _ []byte) {
		for owner, disk := range map[string]*simdisk.Disk{"this": s.disk, "another": other.disk} {
			for _, source := range disk.Files(simPath) {
				data := readFile(t, disk, source)
				s.judge(t, file, fmt.Sprintf("%s of %s store", source, owner), func(disk *simdisk.Disk) error { return disk.WriteFile(file, data) })
			}
		}
	})
}

// No other file records a stable key or a hold. So an older copy of the whole
// meta or keys file can bring back the ones in it, though never an older log.
func TestOlderCopyOfAFileGivesTheRightLogOrIsNamed(t *testing.T) {
	s := newSpecimen(t, 1)
	s.eachFile(t, func(t *testing.T, file string, _ []byte) {
		for age, older := range s.older {
			if !slices.Contains(older.Files(simPath), file) {
				continue
			}
			s, then := s, open(t, older, readOnly)
			thenKeys, err := then.Keys()
			require.NoError(t, err)
			s.want.Keys = maps.Clone(s.want.Keys)
			for key := range s.want.Keys {
				if isTerm := key == string(termKey); isTerm && file == metaFile || !isTerm && file == keysFile {
					if s.want.Keys[key] = thenKeys[key]; s.want.Keys[key] == nil {
						delete(s.want.Keys, key)
					}
				}
			}
			if file == keysFile {
				s.want.Holds = then.Holds()
			}
			s.judge(t, file, fmt.Sprintf("copy %d", age), func(disk *simdisk.Disk) error { return disk.WriteFile(file, readFile(t, older, file)) })
		}
	})
}

func TestMetaFileFromAnEarlierCloseIsNotAShorterLog(t *testing.T) {
	for name, size := range map[string]int{"in the same segment": 10, "in a later segment": segmentSize / 3} {
		t.Run(name, func(t *testing.T) {
			disk, store := withBaseLog(t, small)
			require.NoError(t, store.Close())
			older := readFile(t, disk, metaFile)
			store = open(t, disk, small)
			storeInBatches(t, store, 1, span(7, 12, 1, size))
			crashed := disk.Crash()
			require.NoError(t, store.Close())

			for _, disk := range []*simdisk.Disk{crashed, disk} {
				require.NoError(t, disk.WriteFile(metaFile, older))
				for _, opts := range []lowtide.Options{readOnly, small} {
					_, err := storetest.Open(simPath, opts, simulated(disk))
					require.Zero(t, requireBlames(t, err, metaFile).Offset)
				}
			}
		})
	}
}

// Rebuilding the history reads entries, which rebuilds their index while Open is
// still running.
func TestAllRebuildableFilesLostAtOnceAreMended(t *testing.T) {
	s := newSpecimen(t, 1)
	for range 20 {
		disk, lost := s.disk.Crash(), []string{confFile}
		lost = append(lost, slices.DeleteFunc(disk.Files(simPath), func(file string) bool { return !strings.HasSuffix(file, ".idx") })...)
		for _, file := range lost {
			require.NoError(t, disk.Delete(file))
		}
		store := openIn(t, simPath, small, storetest.Env{FS: disk})
		got, err := readContents(store)
		require.NoError(t, err)
		require.Equal(t, s.want, got)
		require.NoError(t, store.Close())
		for _, file := range lost {
			s.requireMended(t, disk, file, "removed")
		}
	}
}

func TestSegmentCutShortUnderItsMappingIsAnErrorNotASignal(t *testing.T) {
	emulator.SkipFaults(t)
	path := tempPath(t)
	store := openIn(t, path, small, storetest.Env{})
	requireLog(t, store, storeInBatches(t, store, 1, span(1, 10, 1, segmentSize/4)))
	require.Positive(t, store.Stats().MappedBytes)

	file := filepath.Join(path, store.Segments()[0].File.SegmentName())
	if err := os.Truncate(file, 0); err != nil {
		t.Skipf("this system does not cut a mapped file short: %v", err)
	}
	damage := requireBlames(t, store.GetLog(2, new(raft.Log)), file)
	require.EqualValues(t, 2, damage.FirstIndex)
	require.NoError(t, store.GetLog(10, new(raft.Log)))
}
