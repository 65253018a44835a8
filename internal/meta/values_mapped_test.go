package meta

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/vfs"
)

func TestTheMappingFollowsTheValuesFileWithinItsLimit(t *testing.T) {
	for _, limit := range []int64{1, 1 << 20, 1 << 30} {
		disk, f := create(t, id)
		disk.SetStrict(true)
		mappings := vfs.NewMapCache(disk, limit)
		f.MapWith(mappings)
		for n := 200; n < 2000; n += 300 {
			want := numbered(n, 1000+n, "")
			require.NoError(t, f.SetAll(want))
			for key, value := range want {
				require.Equal(t, value, get(t, f, key))
			}
			require.LessOrEqual(t, mappings.Bytes(), limit)
			require.True(t, limit < 1<<30 || mappings.Bytes() >= f.table.Length)
		}
		require.NoError(t, f.Close())
		require.Zero(t, mappings.Bytes())
		require.Zero(t, disk.Handles())
		_, err := f.Get("key 000007")
		require.ErrorIs(t, err, errs.ErrClosed)
	}
}

func TestAReadThroughTheMappingIsChecked(t *testing.T) {
	disk, f := create(t, id)
	f.MapWith(vfs.NewMapCache(disk, 1<<30))
	want := numbered(200, 10, "")
	require.NoError(t, f.SetAll(want))
	const key = "key 000007"
	at := f.table.places[key]
	for offset := at.offset; offset < at.offset+at.size; offset++ {
		sound, err := disk.ReadFile(oddValues)
		require.NoError(t, err)
		require.Equal(t, want[key], get(t, f, key))
		require.NoError(t, disk.Flip(oddValues, offset))
		_, err = f.Get(key)
		requireDamage(t, err, f.table.ValuesFile, at.offset)
		require.NoError(t, disk.Damage(oddValues, 0, sound))
	}
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		t.Errorf("a Get that is sound makes a call: %v", op)
		return simdisk.Fault{}
	})
	require.Equal(t, want[key], get(t, f, key))
}

func TestAReaderGetsAKeyOfTheKeysFileWithoutTheDisk(t *testing.T) {
	disk, f := create(t, id)
	require.NoError(t, f.SetAll(numbered(200, 10, "")))
	require.NoError(t, f.Set("recent", []byte("value")))
	reader, err := Read(disk, root)
	require.NoError(t, err)
	disk.SetHook(func(op simdisk.Op) simdisk.Fault {
		t.Errorf("Get makes a call: %v", op)
		return simdisk.Fault{}
	})
	require.Equal(t, []byte("value"), get(t, reader, "recent"))
}
