package offline

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

const storePath = "/data/raft.db"

// world is a store on a simulated disk, and what it should hold. No two entries have
// the same data, and all have the same term, so only the frames tell them apart.
type world struct {
	t     *testing.T
	rng   *rand.Rand
	disk  *simdisk.Disk
	store *storetest.Store

	log            map[uint64]string
	last, snapshot uint64
	written        int

	// Once the store is reopened its log is raft's, which gives up what lies below a gap.
	closesGaps        bool
	hidden, truncated uint64
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{t: t, rng: rand.New(rand.NewPCG(seed, 0)), disk: simdisk.New(), log: map[uint64]string{}}
	require.NoError(t, w.disk.MkdirAll("/data"))
	require.NoError(t, w.open())
	require.NoError(t, w.store.SetUint64([]byte(format.TermKey), 7))
	require.NoError(t, w.store.Set([]byte("mine"), []byte("kept")))
	return w
}

func (w *world) open() (err error) {
	w.store, err = storetest.Open(storePath, lowtide.Options{SegmentSize: 64 << 10}, storetest.Env{FS: w.disk, Manual: true, Random: w.rng.Uint64})
	return err
}

func (w *world) append(first uint64, n, size int) {
	if _, continues := w.log[first-1]; w.closesGaps && !continues {
		clear(w.log)
	}
	var batch []*raft.Log
	for i := range uint64(n) {
		w.written++
		w.log[first+i] = fmt.Sprintf("<%d>%s", w.written, strings.Repeat("x", size))
		batch = append(batch, &raft.Log{Index: first + i, Term: 1, Data: []byte(w.log[first+i])})
	}
	require.NoError(w.t, w.store.StoreLogs(batch))
	w.last = max(w.last, first+uint64(n)-1)
}

func (w *world) delete(from, to uint64) {
	require.NoError(w.t, w.store.DeleteRange(from, to))
	before := len(w.log)
	maps.DeleteFunc(w.log, func(index uint64, _ string) bool { return from <= index && index <= to })
	if len(w.log) < before {
		maps.DeleteFunc(w.log, func(index uint64, _ string) bool { return index < w.hidden })
	}
	if to >= w.last {
		w.truncated = max(w.truncated, to)
		w.last = max(from, w.snapshot+1) - 1
	}
}

// live does what raft and the cleaner might.
func (w *world) live(steps int) {
	for range steps {
		switch n, ahead := w.rng.IntN(100), w.last-w.snapshot; {
		case n < 8 && ahead > 0:
			w.delete(w.last-w.rng.Uint64N(min(ahead, 20)), w.last)
		case n < 14 && ahead > 0:
			w.snapshot += 1 + w.rng.Uint64N(ahead)
			w.delete(0, w.snapshot-min(w.snapshot, w.rng.Uint64N(200)))
		case n < 15: // a snapshot from the leader
			w.snapshot = max(w.last, w.truncated) + 1 + w.rng.Uint64N(20)
			w.last = w.snapshot
		case n < 17:
			require.NoError(w.t, w.store.Purge(w.t.Context()))
		case n < 24:
			w.store.Chores()
		case n < 26:
			require.NoError(w.t, w.store.Close())
			require.NoError(w.t, w.open())
			w.closesGaps = true
			for index := range w.log {
				if _, follows := w.log[index-1]; !follows {
					w.hidden = max(w.hidden, index)
				}
			}
		default:
			w.append(w.last+1, 1+w.rng.IntN(8), w.rng.IntN(1500))
		}
	}
}

// stop closes the store or crashes. Before a crash the last flush is recorded, so that
// no damage can pass for a torn write.
func (w *world) stop(clean bool) {
	if clean {
		require.NoError(w.t, w.store.Close())
		return
	}
	require.NoError(w.t, w.store.Tick())
	w.disk = w.disk.Crash()
}

// find returns where text is in the segments. It must be there once.
func (w *world) find(text string) (file string, offset int64) {
	for _, name := range w.disk.Files(storePath) {
		data, err := w.disk.ReadFile(name)
		require.NoError(w.t, err)
		if i := strings.Index(string(data), text); i >= 0 && strings.HasSuffix(name, ".seg") {
			require.Empty(w.t, file)
			file, offset = name, int64(i)
		}
	}
	require.NotEmpty(w.t, file)
	return file, offset
}

func (w *world) survey() *Source { return must(w.surveyOn(w.disk, func(int64, int64) {})) }

func (w *world) surveyOn(disk vfs.FS, progress Progress) (*Source, error) {
	return Files{FS: disk, Path: storePath, Stage: func(string) Progress { return progress }}.OpenSurveyed(w.t.Context())
}

func (w *world) plan(s *Source) Repair {
	snapshot := Snapshot{SnapshotMeta: raft.SnapshotMeta{Index: w.snapshot, Term: 1}}
	return Repair{Cut: s.Cut(snapshot), From: s, Snapshot: snapshot}
}

func (w *world) apply(r Repair) error {
	_, err := r.Apply(w.t.Context())
	return err
}

// reopened returns the indexes in the store, having checked their entries.
func (w *world) reopened() (indexes []uint64) {
	require.NoError(w.t, w.open())
	defer w.store.Close()
	require.NoError(w.t, w.store.Verify(w.t.Context()))
	stats := w.store.Stats()
	for index := stats.FirstIndex; index <= stats.LastIndex; index++ {
		var entry raft.Log
		if err := w.store.Inside.Read(index, &entry); err != raft.ErrLogNotFound { //nolint:errorlint // never wrapped
			require.NoError(w.t, err)
			require.Equal(w.t, w.log[index], string(entry.Data), "entry %d", index)
			indexes = append(indexes, index)
		}
	}
	return indexes
}

func (w *world) indexes() []uint64 { return slices.Sorted(maps.Keys(w.log)) }
