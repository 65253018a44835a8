package offline

import (
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

var seeds = flag.Uint64("seeds", 150, "how many random stores to damage and repair")

// harm damages one file at random.
func (w *world) harm() {
	files := w.disk.Files(storePath)
	if w.rng.IntN(4) > 0 {
		files = slices.DeleteFunc(files, func(name string) bool { return !strings.HasSuffix(name, ".seg") })
	}
	if len(files) == 0 {
		return
	}
	file := files[w.rng.IntN(len(files))]
	data, err := w.disk.ReadFile(file)
	require.NoError(w.t, err)
	written := len(bytes.TrimRight(data, "\x00"))
	if written == 0 {
		return
	}
	at := w.rng.IntN(written)
	if frame := bytes.LastIndex(data[:at], []byte{0xa7, 0x10, 0x7e, 0xf1}); w.rng.IntN(2) == 0 {
		at = min(written-1, max(0, frame)+w.rng.IntN(100)) // a header, a deletion or a checkpoint
	}
	w.t.Logf("damage to %s at %d", file, at)
	switch block := at &^ (format.BlockSize - 1); w.rng.IntN(8) {
	case 0:
		err = w.disk.Delete(file)
	case 1:
		err = w.disk.Truncate(file, int64(at))
	case 2, 3:
		err = w.disk.Damage(file, int64(block), make([]byte, min(format.BlockSize, len(data)-block)))
	default:
		err = w.disk.Flip(file, int64(at))
	}
	require.NoError(w.t, err)
}

func TestRepairKeepsOnlyLiveEntriesAndOwnsUpToEveryLoss(t *testing.T) {
	free, lossy := 0, 0
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(t, seed)
			w.live(10 + w.rng.IntN(120))
			w.stop(w.rng.IntN(2) == 0)
			whole := w.survey()
			require.Empty(t, whole.Damage())
			require.EqualValues(t, len(w.log), whole.Entries)

			for range 1 + w.rng.IntN(3) {
				w.harm()
			}
			s := w.survey()
			if len(s.Damage()) == 0 {
				require.Equal(t, w.indexes(), w.reopened(), "the survey missed damage")
				return
			}
			if s.VoteLost() && len(s.Damage()) > 1 {
				return // with the meta file gone, other damage can pass for a torn write
			}
			r := w.plan(s)
			require.NoError(t, w.apply(r))
			kept := w.reopened()
			if len(kept) > 0 {
				require.LessOrEqual(t, kept[0], w.snapshot+1)
				require.EqualValues(t, len(kept)-1, kept[len(kept)-1]-kept[0], "a gap")
			}
			if r.Lost != nil {
				lossy++
				return
			}
			free++
			covered := func(index uint64) bool { return index <= w.snapshot }
			require.ElementsMatch(t, slices.DeleteFunc(w.indexes(), covered), slices.DeleteFunc(kept, covered), "a silent loss")
		})
	}
	assert.Positive(t, free)
	assert.Positive(t, lossy)
}

func TestWhatDamageCosts(t *testing.T) {
	const toFrame = format.RecordHeaderSize + format.FrameHeaderSize // from a batch's first data
	const toDeletion = toFrame + 8                                   // its end, from the next batch's
	// Entries 1-30 in three batches, a truncation from 26, and a new 26-35.
	build := func(t *testing.T, clean bool) *world {
		w := newWorld(t, 1)
		for first := uint64(1); first < 30; first += 10 {
			w.append(first, 10, 10)
		}
		w.delete(26, 30)
		w.append(26, 10, 10)
		w.stop(clean)
		return w
	}
	for name, c := range map[string]struct {
		clean                bool
		text                 string
		before               int64
		unreadable, doubtful []Range
	}{
		"one record":                     {text: "<15>", unreadable: []Range{{First: 15, Last: 15}}},
		"one record, after Close":        {clean: true, text: "<15>", unreadable: []Range{{First: 15, Last: 15}}},
		"a deleted record":               {text: "<28>"},
		"a record's index":               {text: "<11>", before: 34, unreadable: []Range{{First: 11, Last: 11}}},
		"a record's length":              {text: "<15>", before: 38, unreadable: []Range{{First: 11, Last: 20}}},
		"a record's length, after Close": {clean: true, text: "<15>", before: 38, unreadable: []Range{{First: 15, Last: 15}}},
		"a batch's header":               {text: "<11>", before: toFrame, unreadable: []Range{{First: 11, Last: 20}}, doubtful: []Range{{First: 1, Last: 10}}},
		"a batch's header, after Close":  {clean: true, text: "<11>", before: toFrame},
		"the last header":                {text: "<31>", before: toFrame, unreadable: []Range{{First: 26, Last: Unknown}}, doubtful: []Range{{First: 1, Last: 25}}},
		"the truncation":                 {text: "<31>", before: toDeletion, doubtful: []Range{{First: 1, Last: 25}}},
		"the truncation, after Close":    {clean: true, text: "<31>", before: toDeletion},
	} {
		t.Run(name, func(t *testing.T) {
			w := build(t, c.clean)
			file, offset := w.find(c.text)
			require.NoError(t, w.disk.Flip(file, offset-c.before))
			s := w.survey()
			require.Len(t, s.Damage(), 1)
			assert.Equal(t, filepath.Base(file), s.Damage()[0].File)
			assert.EqualValues(t, c.unreadable, s.Damage()[0].Unreadable)
			assert.EqualValues(t, c.doubtful, s.Damage()[0].Doubtful)
		})
	}
}

func TestNeighbouringDamageAfterAGapEachCostsItsOwnEntry(t *testing.T) {
	w := newWorld(t, 1)
	w.append(1, 10, 10)
	w.append(20, 10, 10)
	w.append(30, 10, 10)
	w.stop(true)
	for _, text := range []string{"<20>", "<21>"} { // entries 29 and 30
		require.NoError(t, w.disk.Flip(w.find(text)))
	}
	damage := w.survey().Damage()
	require.Len(t, damage, 2)
	assert.Equal(t, List[Range]{{First: 29, Last: 29}}, damage[0].Unreadable)
	assert.Equal(t, List[Range]{{First: 30, Last: 30}}, damage[1].Unreadable)
}

func TestAWalkMeetsNoDamageBeyondItsRange(t *testing.T) {
	w := newWorld(t, 1)
	w.append(1, 10, 10)
	w.append(11, 10, 10)
	w.stop(true)
	require.NoError(t, w.disk.Flip(w.find("<6>")))
	s := must(Files{FS: w.disk, Path: storePath}.Open(t.Context()))
	defer s.Close()
	var seen []uint64
	visit := func(entry Entry) error {
		seen = append(seen, entry.Index)
		return nil
	}
	require.NoError(t, s.Walk(t.Context(), Range{First: 4, Last: 5}, visit))
	assert.Empty(t, s.Damage())
	require.NoError(t, s.Walk(t.Context(), Range{First: 5, Last: 7}, visit))
	assert.Len(t, s.Damage(), 1)
	assert.Equal(t, []uint64{4, 5, 5, 7}, seen)
}

func TestAnOverwrittenEntryStaysGoneWhateverByteOfTheOverwriteIsLost(t *testing.T) {
	w := newWorld(t, 1)
	w.append(1, 10, 0)
	w.append(5, 2, 0)
	w.stop(false)
	file, offset := w.find("<11>")
	pristine := w.disk
	for at := offset - format.RecordHeaderSize - format.FrameHeaderSize; at < offset+format.RecordHeaderSize+8; at++ {
		w.disk = pristine.Crash()
		require.NoError(t, w.disk.Flip(file, at))
		r := w.plan(w.survey())
		require.True(t, r.LosesData, "byte %d", at)
		require.NoError(t, w.apply(r))
		w.reopened()
	}
}

func TestATornWriteIsNoDamage(t *testing.T) {
	w := newWorld(t, 1)
	w.append(1, 10, 10)
	w.append(11, 10, 10)
	w.disk = w.disk.Crash()
	file, offset := w.find("<15>")
	require.NoError(t, w.disk.Flip(file, offset))
	s := w.survey()
	assert.Empty(t, s.Damage())
	assert.Equal(t, []Run{{Range{First: 1, Last: 10}, true}}, s.Survey.Runs())
}

func TestAnOldCopyOfTheMetaFileLosesTheVoteAndNoEntry(t *testing.T) {
	for name, size := range map[string]int{"same segment": 10, "later segment": 20 << 10} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1)
			w.append(1, 5, 10)
			w.stop(true)
			old, err := w.disk.ReadFile(storePath + "/meta")
			require.NoError(t, err)
			require.NoError(t, w.open())
			for range 10 {
				w.append(w.last+1, 1, size)
			}
			w.stop(true)
			require.NoError(t, w.disk.Damage(storePath+"/meta", 0, old))

			r := w.plan(w.survey())
			assert.True(t, r.From.Survey.VoteLost)
			assert.True(t, r.LosesData)
			require.NoError(t, w.apply(r))
			assert.Equal(t, w.indexes(), w.reopened())
		})
	}
}

// badDisk fails to read one block of one file, or to open the file at all.
type badDisk struct {
	vfs.FS
	file    string
	block   int64
	openErr error
}

type badFile struct {
	vfs.File
	block int64
}

func (d badDisk) Open(name string, mode vfs.Mode) (vfs.File, error) {
	if name == d.file && d.openErr != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: d.openErr}
	}
	file, err := d.FS.Open(name, mode)
	if err == nil && name == d.file {
		file = badFile{file, d.block}
	}
	return file, err
}

func (f badFile) ReadAt(p []byte, offset int64) (int, error) {
	if offset < f.block+format.BlockSize && f.block < offset+int64(len(p)) {
		return 0, &fs.PathError{Op: "read", Err: syscall.EIO}
	}
	return f.File.ReadAt(p, offset)
}

func TestABadBlockIsDamageAndARefusalIsNot(t *testing.T) {
	w := newWorld(t, 1)
	for range 3 {
		w.append(w.last+1, 1, 16<<10)
	}
	w.disk = w.disk.Crash() // nothing records that the last entry was flushed
	file, offset := w.find("<3>")
	block := format.RoundUp(offset, format.BlockSize)

	s, err := w.surveyOn(badDisk{FS: w.disk, file: file, block: block}, func(int64, int64) {})
	require.NoError(t, err)
	assert.Equal(t, []Run{{Range{First: 1, Last: 2}, true}, {Range{First: 3, Last: 3}, false}}, s.Survey.Runs())
	require.Len(t, s.Damage(), 2)
	assert.Equal(t, block, s.Damage()[1].Offset)

	for _, name := range []string{file, filepath.Join(storePath, "meta")} {
		_, err = w.surveyOn(badDisk{FS: w.disk, file: name, openErr: fs.ErrPermission}, func(int64, int64) {})
		assert.ErrorIs(t, err, fs.ErrPermission)
	}
}

func TestAWriterThatRecyclesUnderTheSurveyRaisesNoAlarm(t *testing.T) {
	w := newWorld(t, 1)
	turnOver := func() {
		for range 20 {
			w.append(w.last+1, 1, 10<<10)
		}
		w.delete(0, w.last-15)
		require.NoError(t, w.store.Purge(t.Context()))
	}
	turnOver()
	s, err := w.surveyOn(w.disk, func(int64, int64) { turnOver() })
	require.NoError(t, err)
	assert.Empty(t, s.Damage())

	// Real damage is still found while the writer moves on.
	file, offset := w.find(w.log[w.last-10][:8])
	require.NoError(t, w.disk.Flip(file, offset))
	hit := w.last - 10
	s, err = w.surveyOn(w.disk, func(done, total int64) {
		if done < total/4 {
			w.append(w.last+1, 1, 0)
			require.NoError(t, w.store.Tick())
		}
	})
	require.NoError(t, err)
	require.Len(t, s.Damage(), 1)
	assert.EqualValues(t, []Range{{First: hit, Last: hit}}, s.Damage()[0].Unreadable)
}

func TestAPowerCutDuringARepairLeavesOneWholeStore(t *testing.T) {
	w := newWorld(t, 1)
	w.append(1, 10, 10)
	w.snapshot = 5
	w.stop(true)
	file, offset := w.find("<3>")
	require.NoError(t, w.disk.Flip(file, offset))
	damaged := w.disk

	for step, finished := 0, false; !finished; step++ {
		w.disk = damaged.Crash()
		r, changes := w.plan(w.survey()), 0
		w.disk.SetHook(func(op simdisk.Op) simdisk.Fault {
			if op.Kind.Changes() {
				changes++
			}
			return simdisk.Fault{Crash: changes > step}
		})
		finished = w.apply(r) == nil
		w.disk = w.disk.PowerCut(uint64(step))

		_, err := storedir.FinishSwap(w.disk, storePath)
		require.NoError(t, err)
		if s := w.survey(); len(s.Damage()) > 0 {
			require.False(t, finished, "a repair that returned did not last")
			require.NoError(t, w.apply(w.plan(s)))
		}
		require.Equal(t, []uint64{4, 5, 6, 7, 8, 9, 10}, w.reopened())
		require.NotEmpty(t, w.disk.Files(storePath+DamagedSuffix))
	}
}
