package meta

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/testkit/heaptest"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
)

type pairs = map[string][]byte

// The sample has the records a, b, c, a, d, of recordSize bytes each.
const recordSize = format.ValueHeaderSize + 1 + 3

var newest = pairs{"a": []byte("new"), "b": []byte("bbb"), "c": []byte("ccc"), "d": []byte("ddd")}

func sample(t testing.TB) (*simdisk.Disk, *table) {
	disk := simdisk.New()
	none := table{ValuesFile: ValuesFile{FS: disk, Dir: "/", Store: 7}}
	table, err := none.rewrite(pairs{"a": []byte("old"), "b": newest["b"], "c": newest["c"]}, nil)
	require.NoError(t, err)
	require.NoError(t, table.append(pairs{"a": newest["a"], "d": newest["d"]}))
	return disk, table
}

func readAll(f ValuesFile) (pairs, error) {
	found := pairs{}
	return found, (&table{ValuesFile: f}).opened(func(t *table) error {
		return t.eachRecord(nil, func(key string, value []byte) error {
			found[key] = bytes.Clone(value)
			return nil
		})
	})
}

func requireDamage(t *testing.T, err error, f ValuesFile, offset int64) {
	t.Helper()
	damage, ok := errors.AsType[*errs.CorruptError](err)
	require.True(t, ok, "%v", err)
	require.Equal(t, f.Path(), damage.File)
	require.Equal(t, offset, damage.Offset)
}

func TestAFlippedByteIsAnErrorAndNeverAnOlderValue(t *testing.T) {
	// What a salvage keeps after damage to each record's head, and to its value.
	afterHead, afterValue := []string{"abcd", "acd", "ad", "d", ""}, []string{"abcd", "acd", "abd", "bcd", "abc"}
	for at := range int64(5 * recordSize) {
		disk, table := sample(t)
		require.NoError(t, disk.Flip(table.Path(), at))
		record, inHead := at/recordSize, at%recordSize <= format.ValueHeaderSize
		harmless := record == 0 && !inHead // a dead value

		for key, want := range newest {
			if value, err := table.reader(0).get(key, nil); table.places[key].offset == record*recordSize {
				requireDamage(t, err, table.ValuesFile, record*recordSize)
			} else {
				require.Equal(t, want, value)
			}
		}
		if found, err := readAll(table.ValuesFile); harmless {
			require.NoError(t, err)
			require.Equal(t, newest, found)
		} else {
			requireDamage(t, err, table.ValuesFile, record*recordSize)
			_, err = table.rewrite(nil, nil)
			requireDamage(t, err, table.ValuesFile, record*recordSize)
			require.Len(t, disk.Files("/"), 1)
		}

		kept, damage, err := salvage(table.ValuesFile, nil)
		require.NoError(t, err)
		want := pairs{}
		for _, key := range map[bool][]string{true: afterHead, false: afterValue}[inHead][record] {
			want[string(key)] = newest[string(key)]
		}
		require.Equal(t, want, kept, "byte %d", at)
		require.Equal(t, harmless, len(damage) == 0)
		require.True(t, harmless || len(damage) == 1 && damage[0].Offset == record*recordSize, "%v", damage)
		require.NoError(t, table.close())
		require.Zero(t, disk.Handles())
	}
}

func TestAnotherFileInItsPlaceIsDamage(t *testing.T) {
	getB := func(t *table) error {
		_, err := t.reader(0).get("b", nil)
		return err
	}
	for name, harm := range map[string]func(*simdisk.Disk, *ValuesFile) error{
		"none":            func(disk *simdisk.Disk, f *ValuesFile) error { return disk.Delete(f.Path()) },
		"an empty one":    func(disk *simdisk.Disk, f *ValuesFile) error { return disk.Truncate(f.Path(), 0) },
		"an earlier copy": func(disk *simdisk.Disk, f *ValuesFile) error { return disk.Truncate(f.Path(), 3*recordSize) },
		"another store's": func(_ *simdisk.Disk, f *ValuesFile) error { f.Store++; return nil },
		"an earlier one":  func(_ *simdisk.Disk, f *ValuesFile) error { f.Generation += 2; return nil },
	} {
		disk, table := sample(t)
		require.NoError(t, table.close())
		require.NoError(t, harm(disk, &table.ValuesFile))
		_, err := readAll(table.ValuesFile)
		require.ErrorIs(t, err, errs.ErrCorrupt, name)
		err = table.opened(getB)
		require.ErrorIs(t, err, errs.ErrCorrupt, name)
		kept, damage, err := salvage(table.ValuesFile, nil)
		require.NoError(t, err)
		require.Empty(t, kept, name)
		require.Len(t, damage, 1, name)
	}
}

func TestWhatLiesBeyondTheLengthMeansNothing(t *testing.T) {
	_, table := sample(t)
	require.NoError(t, table.sequel().append(pairs{"a": []byte("never committed")}))
	found, err := readAll(table.ValuesFile)
	require.NoError(t, err)
	require.Equal(t, newest, found)
}

func TestADamagedValueThatIsReplacedCostsNothing(t *testing.T) {
	disk, table := sample(t)
	require.NoError(t, disk.Flip(table.Path(), table.Length-1))
	replaced := pairs{"d": []byte("mended")}
	kept, damage, err := salvage(table.ValuesFile, replaced)
	require.NoError(t, err)
	require.Empty(t, damage)
	require.Equal(t, []string{"a", "b", "c"}, slices.Sorted(maps.Keys(kept)))
	_, err = table.rewrite(replaced, replaced)
	require.NoError(t, err)
}

func FuzzFile(f *testing.F) {
	disk, table := sample(f)
	seed, err := disk.ReadFile(table.Path())
	require.NoError(f, err)
	seed = seed[:table.Length]
	f.Add(seed)
	f.Add(seed[:len(seed)-1])
	f.Add(format.ValueHead{Key: "claims much", Length: format.MaxStoredValue}.Append(nil, table.Seed(table.Store, 0)))
	f.Fuzz(func(t *testing.T, data []byte) {
		disk, file := simdisk.New(), table.ValuesFile
		file.FS, file.Length = disk, int64(len(data))
		require.NoError(t, disk.WriteFile(file.Path(), data))
		var found, kept pairs
		var damage []*errs.CorruptError
		var readErr, salvageErr error
		heaptest.Bounded(t, len(data), func() {
			found, readErr = readAll(file)
			kept, damage, salvageErr = salvage(file, nil)
		})
		require.NoError(t, salvageErr)
		if len(damage) > 0 {
			require.ErrorIs(t, readErr, errs.ErrCorrupt)
			return
		}
		require.NoError(t, readErr)
		require.Equal(t, found, kept)
	})
}

// salvage is SalvageValues with the values read.
func salvage(f ValuesFile, newer pairs) (pairs, []*errs.CorruptError, error) {
	salvaged, damage, err := SalvageValues(f, newer)
	kept := pairs{}
	return kept, damage, errors.Join(err, salvaged.EachKey(nil, func(key string, value []byte) error {
		kept[key] = value
		return nil
	}))
}
