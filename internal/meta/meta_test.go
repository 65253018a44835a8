package meta

import (
	"bytes"
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

const root = string(filepath.Separator)

const id = 7

func create(t *testing.T, id uint64) (*simdisk.Disk, *Files) {
	disk := simdisk.New()
	f, err := Create(disk, root, id)
	require.NoError(t, err)
	return disk, f
}

func open(t *testing.T, disk *simdisk.Disk) *Files {
	f, err := Open(disk, root)
	require.NoError(t, err)
	return f
}

// get returns nil for a key that is not set.
func get(t *testing.T, f *Files, key string) []byte {
	value, err := f.Get(key)
	if !errors.Is(err, errs.ErrKeyNotFound) {
		require.NoError(t, err)
	}
	return value
}

func all(t *testing.T, f *Files) map[string][]byte {
	keys := map[string][]byte{}
	err := f.EachKey(func(key string, value []byte) error {
		keys[key] = bytes.Clone(value)
		return nil
	})
	require.NoError(t, err)
	return keys
}

// cutPowerThroughout calls check with power cuts before every later change.
func cutPowerThroughout(disk *simdisk.Disk, check func(after *simdisk.Disk)) {
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		for seed := uint64(0); seed < 8 && op.Kind.Changes(); seed++ {
			check(disk.PowerCut(seed))
		}
		return simdisk.Fault{}
	})
}

func TestEverythingSurvivesAPowerCut(t *testing.T) {
	disk, f := create(t, id)
	keys := map[string][]byte{"CurrentTerm": {1}, "empty": {}, "large": make([]byte, 3*format.BlockSize)}
	holds := []format.Hold{{Name: "a", Index: 5}, {Name: "b", Lost: true}}
	end := format.LogEnd{File: 3, Salt: 4, Flushed: format.Position{Seq: 5, Offset: 6}, Clean: true}
	for key, value := range keys {
		require.NoError(t, f.Set(key, value))
	}
	require.NoError(t, f.SetHolds(holds))
	require.NoError(t, f.UpdateEnd(func(e *format.LogEnd) { *e = end }))

	after := disk.PowerCutKeeping(func(int) bool { return false })
	readOnly, err := Read(after, root)
	require.NoError(t, err)
	require.ErrorIs(t, readOnly.Set("key", nil), errs.ErrReadOnly)
	for _, f := range []*Files{f, readOnly, open(t, after)} {
		require.EqualValues(t, id, f.ID())
		require.Equal(t, keys, all(t, f))
		require.Equal(t, holds, f.Holds())
		require.Equal(t, end, f.End())
		require.Equal(t, disk.Used(), f.Size())
		require.NoError(t, f.Close())
	}
	require.Zero(t, disk.Handles()+after.Handles())
	require.ErrorIs(t, f.Set("key", nil), errs.ErrClosed)
}

func TestOpenFinishesAnInterruptedCreate(t *testing.T) {
	disk, finished := simdisk.New(), 0
	cutPowerThroughout(disk, func(after *simdisk.Disk) {
		if _, err := after.Stat(root + format.MetaName); err != nil {
			require.NotContains(t, after.Files(root), root+format.KeysName)
			return
		}
		require.NoError(t, open(t, after).Set("key", nil))
		require.Contains(t, all(t, open(t, after.Crash())), "key")
		finished++
	})
	_, err := Create(disk, root, id)
	require.NoError(t, err)
	require.NotZero(t, finished)
}

func TestRaftsKeyMovesBetweenTheFilesAtomically(t *testing.T) {
	const key = "LastVoteCand"
	disk, f := create(t, id)
	var old []byte
	for i, length := range []int{1, maxInline + 1, maxInline, maxInline + 1, 2 * format.BlockSize, 1, maxRecentBytes, 1, maxInline + 1} {
		next := bytes.Repeat([]byte{byte(i)}, length)
		cutPowerThroughout(disk, func(after *simdisk.Disk) {
			found := get(t, open(t, after), key)
			require.Contains(t, [][]byte{old, next}, found)
			visible := get(t, f, key)
			require.Equal(t, old, visible, "a value shows only once it is durable")
		})
		require.NoError(t, f.Set(key, next))
		found := get(t, open(t, disk.PowerCut(0)), key)
		require.Equal(t, next, found)
		require.Equal(t, next, all(t, f)[key])
		old = next
	}
}

func TestRaftsKeysAndTheEndFitOnAFullDisk(t *testing.T) {
	disk, _ := create(t, id)
	disk.SetCapacity(0)
	f := open(t, disk.Crash())
	require.ErrorIs(t, f.Set("large", make([]byte, format.BlockSize)), vfs.ErrNoSpace)
	require.ErrorIs(t, f.Set("LastVoteCand", make([]byte, format.BlockSize)), vfs.ErrNoSpace)
	require.Empty(t, all(t, f))
	for _, key := range []string{"CurrentTerm", "LastVoteTerm", "LastVoteCand"} {
		require.NoError(t, f.Set(key, make([]byte, maxInline)))
	}
	require.NoError(t, f.UpdateEnd(func(e *format.LogEnd) { e.Clean = true }))
}

func TestSetKeepsItsOwnCopy(t *testing.T) {
	_, f := create(t, id)
	value := []byte("value")
	require.NoError(t, f.Set("key", value))
	clear(value)
	require.Equal(t, []byte("value"), all(t, f)["key"])
}

func TestOnlyAChangeIsWritten(t *testing.T) {
	disk, f := create(t, id)
	require.NoError(t, f.Set("CurrentTerm", []byte{1}))
	disk.SetHook(func(simdisk.Op) simdisk.Fault { return simdisk.Fault{Err: simdisk.ErrIO} })
	require.NoError(t, f.Set("CurrentTerm", []byte{1}))
	require.NoError(t, f.UpdateEnd(func(*format.LogEnd) {}))

	require.ErrorIs(t, f.Set("CurrentTerm", []byte{2}), errs.ErrFailed)
	require.Equal(t, []byte{1}, all(t, f)["CurrentTerm"])
}

func TestDamageNamesTheFile(t *testing.T) {
	foreign, _ := create(t, id+1)
	for name, magic := range map[string]format.Magic{format.MetaName: format.MetaMagic, format.KeysName: format.KeysMagic} {
		path := root + name
		for harmName, harm := range map[string]func(*simdisk.Disk) error{
			"missing": func(disk *simdisk.Disk) error { return disk.Delete(path) },
			"another store's": func(disk *simdisk.Disk) error {
				b, err := foreign.ReadFile(path)
				require.NoError(t, err)
				return disk.WriteFile(path, b)
			},
			"not its payload": func(disk *simdisk.Disk) error {
				_, err := CreatePair(PairSpec{FS: disk, Path: path, Magic: magic}, id, format.BlockSize, []byte("garbage"))
				return err
			},
		} {
			t.Run(name+"/"+harmName, func(t *testing.T) {
				disk, _ := create(t, id)
				_, err := CreatePair(PairSpec{FS: disk, Path: root + format.HistoryName, Magic: format.HistoryMagic}, id, format.BlockSize, nil)
				require.NoError(t, err)
				require.NoError(t, harm(disk))
				_, err = Open(disk, root)
				var damage *errs.CorruptError
				require.ErrorAs(t, err, &damage)
				require.Equal(t, path, damage.File)
			})
		}
	}
}

// interruptedSet returns what is left of a store when its process ends at the given step of a Set.
func interruptedSet(t *testing.T, doubled bool, key string, step int) *simdisk.Disk {
	disk := simdisk.New()
	meta := format.Meta{Ready: true, End: format.LogEnd{Clean: true}}
	for name, payload := range map[string][]byte{format.MetaName: meta.Append(nil), format.KeysName: format.Keys{}.Append(nil)} {
		spec := SpecOf(disk, root, name)
		spec.Doubled = doubled
		require.NoError(t, writeSmall(spec, id, payload))
	}
	f := open(t, disk)
	require.NoError(t, f.SetAll(pairs{key: []byte("old"), "CurrentTerm": []byte("old")}))
	failNth(disk, step, simdisk.Fault{Crash: true})
	require.Error(t, f.Set(key, []byte("new")))
	return disk.Crash()
}

func requireSurvivesABadBlock(t *testing.T, disk *simdisk.Disk, name, key string, want []byte) {
	for offset := int64(0); offset < 2*format.BlockSize; offset += format.BlockSize {
		after := disk.PowerCutKeeping(func(int) bool { return false })
		require.NoError(t, after.Damage(root+name, offset, make([]byte, format.BlockSize)))
		require.Equal(t, want, get(t, open(t, after), key))
	}
}

func TestSetThatChangesNothingStillSurvivesABadBlock(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, doubled bool) {
		for key, name := range map[string]string{"CurrentTerm": format.MetaName, "other": format.KeysName} {
			for step := range updateSteps[doubled] {
				disk := interruptedSet(t, doubled, key, step)
				require.NoError(t, open(t, disk).Set(key, []byte("new")))
				requireSurvivesABadBlock(t, disk, name, key, []byte("new"))
			}
		}
	})
}

func TestAKeyThatOpenFoundSurvivesABadBlock(t *testing.T) {
	inBothLayouts(t, func(t *testing.T, doubled bool) {
		for step := range updateSteps[doubled] {
			disk := interruptedSet(t, doubled, "key", step)
			requireSurvivesABadBlock(t, disk, format.KeysName, "key", get(t, open(t, disk), "key"))
		}
	})
}

func TestNoImageKeepsAnEarlierKeyRing(t *testing.T) {
	disk, f := create(t, id)
	require.NoError(t, f.SetKeyRing(bytes.Repeat([]byte("earlier "), 100)))
	require.NoError(t, f.SetKeyRing([]byte("later")))
	after := disk.PowerCutKeeping(func(int) bool { return false })
	for _, name := range after.Files(root) {
		data, err := after.ReadFile(name)
		require.NoError(t, err)
		require.False(t, bytes.Contains(data, []byte("earlier")), name)
	}
}

func TestOpenAfterACleanCloseLeavesTheMetaFileAlone(t *testing.T) {
	disk, f := create(t, id)
	require.NoError(t, f.UpdateEnd(func(end *format.LogEnd) { end.Clean = true }))
	require.NoError(t, f.Close())
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		require.False(t, op.Kind.Changes() && op.Name == "/"+format.MetaName, "%v", op)
		return simdisk.Fault{}
	})
	open(t, disk)
}
