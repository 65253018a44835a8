package storedir_test

import (
	"fmt"
	"testing"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
	"github.com/lowtide/lowtide/internal/vfs"
)

const path = "/raft.db"

func open(disk *simdisk.Disk, path string) (*storetest.Store, error) {
	return storetest.Open(path, lowtide.Options{}, storetest.Env{FS: disk, Manual: true})
}

// failEachStep fails a first Open at each file operation in turn. It calls during
// before every later change, and after once Open has returned its error.
func failEachStep(t *testing.T, newDisk func() *simdisk.Disk, during, after func(*simdisk.Disk)) {
	for failing := 1; ; failing++ {
		disk, steps := newDisk(), 0
		disk.SetHook(func(op simdisk.Op) (fault simdisk.Fault) {
			if steps++; steps == failing {
				fault.Err = simdisk.ErrIO
			} else if steps > failing && op.Kind.Changes() {
				during(disk)
			}
			return fault
		})
		store, err := open(disk, path)
		if disk.SetHook(nil); err != nil {
			after(disk)
			continue
		}
		if require.NoError(t, store.Close()); steps < failing {
			require.Greater(t, failing, 20)
			return
		}
	}
}

func TestAFailedFirstOpenLeavesThePathAsItWas(t *testing.T) {
	for name, prepare := range map[string]func(*simdisk.Disk) error{
		"nothing":            func(*simdisk.Disk) error { return nil },
		"an empty file":      func(d *simdisk.Disk) error { return d.WriteFile(path, nil) },
		"an empty directory": func(d *simdisk.Disk) error { return d.MkdirAll(path) },
		"another's files":    func(d *simdisk.Disk) error { return d.WriteFile(path+"/notes", []byte("mine")) },
	} {
		t.Run(name, func(t *testing.T) {
			newDisk := func() *simdisk.Disk {
				disk := simdisk.New()
				disk.SetStrict(true)
				require.NoError(t, prepare(disk))
				return disk
			}
			describe := func(disk *simdisk.Disk) string {
				top, err := disk.List("/")
				return fmt.Sprint(top, err, disk.Files("/"), disk.Handles())
			}
			failEachStep(t, newDisk, func(*simdisk.Disk) {}, func(disk *simdisk.Disk) {
				require.Equal(t, describe(newDisk()), describe(disk))
			})
		})
	}
}

func TestAPowerCutWhileAStoreIsAbandonedLeavesOneThatOpens(t *testing.T) {
	if testing.Short() {
		t.Skip("it opens thousands of stores")
	}
	refusals := func(skip vfs.Flush) (found []error) {
		newDisk := func() *simdisk.Disk {
			disk := simdisk.New()
			disk.SkipFlush(skip)
			return disk
		}
		cut := func(disk *simdisk.Disk) {
			for seed := range uint64(12) {
				if store, err := open(disk.PowerCut(seed), path); err != nil {
					found = append(found, err)
				} else {
					require.NoError(t, store.Close())
				}
			}
		}
		failEachStep(t, newDisk, cut, cut)
		return found
	}
	require.Empty(t, refusals(""))
	require.NotEmpty(t, refusals(storedir.FlushAbandon), "the flush is needed")
}

func TestAStoreThatExistsIsNeverAbandoned(t *testing.T) {
	disk := simdisk.New()
	store, err := open(disk, path)
	require.NoError(t, err)
	require.NoError(t, store.SetUint64([]byte("CurrentTerm"), 7))
	require.NoError(t, store.Close())

	failEachStep(t, disk.Crash, func(*simdisk.Disk) {}, func(disk *simdisk.Disk) {
		store, err := open(disk, path)
		require.NoError(t, err)
		defer store.Close()
		term, err := store.GetUint64([]byte("CurrentTerm"))
		require.NoError(t, err)
		require.EqualValues(t, 7, term)
	})
}

func TestWhatARenamedStoreAcknowledgesSurvivesAPowerCut(t *testing.T) {
	for _, lacking := range [][]simdisk.Kind{nil, {simdisk.SyncDir, simdisk.Free}} {
		disk := simdisk.New()
		disk.SetLacking(lacking...)
		old, err := open(disk, path)
		require.NoError(t, err)
		require.NoError(t, disk.Rename(path, "/old"))
		successor, err := open(disk, path)
		require.NoError(t, err)

		const entries = 10
		for index := uint64(1); index <= entries; index++ {
			require.NoError(t, old.StoreLog(&raft.Log{Index: index, Data: make([]byte, 40<<10)}))
		}
		for name, want := range map[string]uint64{"/old": entries, path: 0} {
			store, err := open(disk.PowerCutKeeping(func(int) bool { return false }), name)
			require.NoError(t, err)
			require.Equal(t, want, store.Stats().LastIndex)
			require.NoError(t, store.Close())
		}
		require.NoError(t, old.Close())
		require.NoError(t, successor.Close())
	}
}
