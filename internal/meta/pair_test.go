package meta

import (
	"bytes"
	"encoding/binary"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

const path = string(filepath.Separator) + "meta"

func specOn(disk *simdisk.Disk) PairSpec {
	return PairSpec{FS: disk, Path: path, Magic: format.MetaMagic}
}

// version is a payload that spans two sectors, so that it can be torn.
func version(n byte) []byte { return bytes.Repeat([]byte{n}, 600) }

// inBothLayouts runs test for a file of two images and for one of four.
func inBothLayouts(t *testing.T, test func(t *testing.T, doubled bool)) {
	t.Run("two images", func(t *testing.T) { test(t, false) })
	t.Run("doubled", func(t *testing.T) { test(t, true) })
}

// updateSteps is how many writes and flushes an update makes.
var updateSteps = map[bool]int{false: 4, true: 5}

func newPair(t *testing.T, doubled bool) (*simdisk.Disk, *Pair) {
	disk := simdisk.New()
	disk.SetStrict(true)
	spec := specOn(disk)
	spec.Doubled = doubled
	f, err := CreatePair(spec, 1, format.BlockSize, version(1))
	require.NoError(t, err)
	return disk, f
}

func resume(t *testing.T, disk *simdisk.Disk) (*Pair, []byte) {
	found, err := ReadPair(specOn(disk))
	require.NoError(t, err)
	f, err := ResumePair(specOn(disk), found)
	require.NoError(t, err)
	return f, found.Payload
}

// requireOneOf checks what every power cut now would leave.
func requireOneOf(t *testing.T, disk *simdisk.Disk, payloads ...[]byte) {
	t.Helper()
	states := 1 << min(disk.Unflushed(), 6)
	for state := range states {
		after := disk.PowerCutKeeping(func(change int) bool { return state>>(change%6)&1 != 0 })
		found, err := ReadPair(specOn(after))
		require.NoError(t, err)
		require.Contains(t, payloads, found.Payload)
	}
}

// requireSafe checks that payload survives a power cut and then the loss
// of any one block.
func requireSafe(t *testing.T, disk *simdisk.Disk, payload []byte) {
	t.Helper()
	info, err := disk.Stat(path)
	require.NoError(t, err)
	for offset := int64(0); offset < info.Size; offset += format.BlockSize {
		for seed := range uint64(8) { // the first loses all that is not flushed, and the others tear it
			after := disk.PowerCutKeeping(func(change int) bool { return seed>>(change%3)&1 != 0 })
			require.NoError(t, after.Damage(path, offset, make([]byte, format.BlockSize)))
			requireOneOf(t, after, payload)
		}
	}
}

// beforeEachOp calls check between all the operations that do makes.
func beforeEachOp(disk *simdisk.Disk, check, do func()) {
	disk.SetHook(func(simdisk.Op) simdisk.Fault { check(); return simdisk.Fault{} })
	defer disk.SetHook(nil)
	do()
}

// failNth fails one operation, counting from zero, and reports whether it came.
func failNth(disk *simdisk.Disk, n int, fault simdisk.Fault) (came func() bool) {
	disk.SetHook(func(simdisk.Op) simdisk.Fault {
		if n--; n == -1 {
			return fault
		}
		return simdisk.Fault{}
	})
	return func() bool { return n < 0 }
}

func TestAPowerCutLeavesTheOldPayloadOrTheNew(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, doubled bool) {
		disk, f := newPair(t, doubled)
		old := version(1)
		requireSafe(t, disk, old)
		large := bytes.Repeat(version(3), 8)
		for _, next := range [][]byte{version(2), version(5), version(6), large, version(4), {}} {
			beforeEachOp(disk, func() { requireOneOf(t, disk, old, next) }, func() { require.NoError(t, f.Update(next)) })
			requireSafe(t, disk, next)
			old = next
		}
		require.Equal(t, disk.Used(), f.Size())
		require.Equal(t, []string{path}, disk.Files("/"))
	})
}

func TestAFileThatIsOpenElsewhereIsReplacedFromWithin(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, doubled bool) {
		disk, f := newPair(t, doubled)
		reader, err := disk.Open(path, vfs.Read)
		require.NoError(t, err)
		defer reader.Close()
		old := version(1)
		for _, next := range [][]byte{version(2), bytes.Repeat(version(3), 8), version(4)} {
			beforeEachOp(disk, func() { requireOneOf(t, disk, old, next) }, func() { require.NoError(t, f.replace(0, 0, next)) })
			requireSafe(t, disk, next)
			whole, err := disk.ReadFile(path)
			require.NoError(t, err)
			require.False(t, bytes.Contains(whole, old[:32]), "some of the old payload is left")
			old = next
		}
		require.Equal(t, disk.Used(), f.Size())
		require.Equal(t, []string{path}, disk.Files("/"))
	})
}

func TestWhatResumeFoundIsNeverRolledBack(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, doubled bool) {
		for _, fault := range []simdisk.Fault{{Crash: true}, {Crash: true, Partial: 1}, {Err: simdisk.ErrIO}, {Err: simdisk.ErrIO, Partial: 1}} {
			for step := range updateSteps[doubled] {
				disk, f := newPair(t, doubled)
				failNth(disk, step, fault)
				require.ErrorIs(t, f.Update(version(2)), errs.ErrFailed)

				disk = disk.Crash()
				var found []byte
				beforeEachOp(disk, func() { requireOneOf(t, disk, version(1), version(2)) }, func() { f, found = resume(t, disk) })
				requireOneOf(t, disk, found)
				beforeEachOp(disk, func() { requireOneOf(t, disk, found, version(3)) }, func() { require.NoError(t, f.Update(version(3))) })
			}
		}
	})
}

func TestLevelMakesBothImagesDurable(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, doubled bool) {
		for _, fault := range []simdisk.Fault{{Crash: true}, {Crash: true, Partial: 1}, {Err: simdisk.ErrIO}, {Err: simdisk.ErrIO, Partial: 1}} {
			for step := range updateSteps[doubled] {
				disk, f := newPair(t, doubled)
				failNth(disk, step, fault)
				require.ErrorIs(t, f.Update(version(2)), errs.ErrFailed)

				disk = disk.Crash()
				f, found := resume(t, disk)
				beforeEachOp(disk, func() { requireOneOf(t, disk, found) }, func() { require.NoError(t, f.Level()) })
				requireSafe(t, disk, found)
			}
		}
	})
}

func TestAFailedUpdateIsSticky(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, doubled bool) {
		disk, f := newPair(t, doubled)
		failNth(disk, 1, simdisk.Fault{Err: simdisk.ErrIO})
		require.ErrorIs(t, f.Update(version(2)), simdisk.ErrIO)
		require.ErrorIs(t, f.Update(version(3)), errs.ErrFailed)

		require.NoError(t, f.Close())
		require.NoError(t, f.Close())
		require.ErrorIs(t, f.Update(version(3)), errs.ErrClosed)
		require.Zero(t, disk.Handles())
	})
}

func TestAFailureToGrowLosesNothing(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, doubled bool) {
		large := bytes.Repeat(version(2), 8)
		for step := 0; ; step++ {
			disk, f := newPair(t, doubled)
			came := failNth(disk, step, simdisk.Fault{Err: simdisk.ErrIO})
			err := f.Update(large)
			if !came() {
				require.Greater(t, step, 5)
				return
			}
			require.ErrorIs(t, err, simdisk.ErrIO)
			requireOneOf(t, disk, version(1), large)
			if err := f.Update(version(3)); err != nil {
				require.ErrorIs(t, err, errs.ErrFailed)
			} else {
				requireSafe(t, disk, version(3))
			}
			require.NoError(t, f.Close())
			require.Zero(t, disk.Handles())
		}
	})
}

func TestAFullDiskRefusesOnlyGrowth(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, doubled bool) {
		disk, f := newPair(t, doubled)
		disk.SetCapacity(disk.Used())
		fits := make([]byte, format.BlockSize-format.ImageHeaderSize)
		require.ErrorIs(t, f.Update(append(fits, 0)), vfs.ErrNoSpace)
		require.Equal(t, []string{path}, disk.Files("/"))
		require.NoError(t, f.Update(fits))
		_, found := resume(t, disk.Crash())
		require.Equal(t, fits, found)
	})
}

func TestResumeMendsAFileThatHasOneGoodImage(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, doubled bool) {
		size := format.ImageHeader{Doubled: doubled, Capacity: format.BlockSize}.FileSize()
		for name, harm := range map[string]func(*simdisk.Disk) error{
			"first header":   func(disk *simdisk.Disk) error { return disk.Flip(path, 8) },
			"first payload":  func(disk *simdisk.Disk) error { return disk.Flip(path, 100) },
			"second header":  func(disk *simdisk.Disk) error { return disk.Flip(path, format.BlockSize+8) },
			"second payload": func(disk *simdisk.Disk) error { return disk.Flip(path, format.BlockSize+100) },
			"cut short":      func(disk *simdisk.Disk) error { return disk.Truncate(path, size/2) },
			"grown":          func(disk *simdisk.Disk) error { return disk.Truncate(path, size+format.BlockSize) },
			"unreadable first block": func(disk *simdisk.Disk) error {
				failNth(disk, 2, simdisk.Fault{Err: simdisk.ErrIO}) // after the open and the size
				return nil
			},
		} {
			t.Run(name, func(t *testing.T) {
				disk, f := newPair(t, doubled)
				require.NoError(t, f.Close())
				require.NoError(t, harm(disk))
				_, found := resume(t, disk)
				require.Equal(t, version(1), found)
				requireSafe(t, disk, found)
			})
		}
	})
}

func TestReadRefusesWhatItCannotTrust(t *testing.T) {
	image := func(magic format.Magic, store uint64) []byte {
		b := format.AppendImage(nil, magic, format.ImageHeader{Store: store, Capacity: format.BlockSize}, nil)
		return append(b, make([]byte, format.BlockSize-len(b))...)
	}
	good, newer := image(format.MetaMagic, 1), image(format.MetaMagic, 1)
	binary.LittleEndian.PutUint32(newer[8:], format.Version+1)
	reseal(newer)
	for name, c := range map[string]struct {
		images [][]byte
		want   error
	}{
		"missing":              {nil, errs.ErrCorrupt},
		"empty":                {[][]byte{{}}, errs.ErrCorrupt},
		"zeroed":               {[][]byte{make([]byte, 2*format.BlockSize)}, errs.ErrCorrupt},
		"another kind of file": {[][]byte{image(format.KeysMagic, 1), image(format.KeysMagic, 1)}, errs.ErrCorrupt},
		"images of two stores": {[][]byte{good, image(format.MetaMagic, 2)}, errs.ErrCorrupt},
		"a newer first image":  {[][]byte{newer, good}, errs.ErrNewerFormat},
		"a newer second image": {[][]byte{good, newer}, errs.ErrNewerFormat},
	} {
		t.Run(name, func(t *testing.T) {
			disk := simdisk.New()
			if c.images != nil {
				require.NoError(t, disk.WriteFile(path, bytes.Join(c.images, nil)))
			}
			_, err := ReadPair(specOn(disk))
			require.ErrorIs(t, err, c.want)
			require.ErrorContains(t, err, path)
		})
	}
}

func TestTheNewerImageWinsWhereverItLies(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, doubled bool) {
		for _, stale := range []int64{0, format.BlockSize} {
			disk, f := newPair(t, doubled)
			old, err := disk.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, f.Update(version(2)))
			require.NoError(t, disk.Damage(path, stale, old[:format.BlockSize])) // a write that the disk lost
			requireOneOf(t, disk, version(2))
		}
	})
}

func TestADoubledFileTakesOneFlushForAnUpdate(t *testing.T) {
	disk, f := newPair(t, true)
	_, flushes := tally(disk)
	for n := range byte(4) {
		require.NoError(t, f.Update(version(2+n)))
	}
	require.EqualValues(t, 4, *flushes)
}

// After a power cut, the side that was written second may still have the update before.
func TestDamageToNeighbouringImagesNeverRollsAnUpdateBack(t *testing.T) {
	for _, last := range []byte{2, 3} { // on either side
		disk, f := newPair(t, true)
		for n := byte(2); n <= last; n++ {
			require.NoError(t, f.Update(version(n)))
		}
		cut := func() *simdisk.Disk { return disk.PowerCutKeeping(func(int) bool { return false }) }
		for block := range int64(3) {
			after := cut()
			require.NoError(t, after.Damage(path, block*format.BlockSize, make([]byte, 2*format.BlockSize)))
			requireOneOf(t, after, version(last))
		}
		after := cut()
		require.NoError(t, after.Truncate(path, format.BlockSize))
		_, err := ReadPair(specOn(after))
		require.ErrorIs(t, err, errs.ErrCorrupt)
	}
}

func TestTheLossOfAWholeSideIsNeverTakenForATornUpdate(t *testing.T) {
	for name, c := range map[string]struct {
		payload, damage []byte
		at              int64
	}{
		"lost blocks":                  {version(3), make([]byte, format.BlockSize), 0},
		"a byte of a one-sector image": {[]byte("vote"), []byte{0xff}, format.ImageHeaderSize},
	} {
		disk, f := newPair(t, true)
		require.NoError(t, f.Update(c.payload)) // which flushes images 0 and 2
		for damaged := range 16 {
			after := disk.PowerCutKeeping(func(int) bool { return false })
			for image := range int64(4) {
				if damaged>>image&1 != 0 {
					require.NoError(t, after.Damage(path, image*format.BlockSize+c.at, c.damage))
				}
			}
			found, err := ReadPair(specOn(after))
			lostUpdate, lostOlder := damaged&0b0101 == 0b0101, damaged&0b1010 == 0b1010
			if lostUpdate || lostOlder && err != nil {
				require.ErrorIs(t, err, errs.ErrCorrupt, "%s in images %04b", name, damaged)
				continue
			}
			require.NoError(t, err, "%s in images %04b", name, damaged)
			require.Equal(t, c.payload, found.Payload)
		}
	}
}
