package crowd

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"

	"github.com/lowtide/lowtide"
	"github.com/lowtide/lowtide/internal/testkit/simdisk"
	"github.com/lowtide/lowtide/internal/testkit/storetest"
)

// state is what a recovered store holds.
type state struct {
	terms                       []uint64 // by index; zero where there is no entry
	first, requested, effective uint64
	keys                        [keyCount]uint64
	hold                        lowtide.Hold
}

// check recovers a store from an image, and holds it to the guarantees.
func (r *run) check(img image, result *Result) error {
	result.Images++
	kind := "a crash of the process"
	if img.powerCut {
		kind = "a power cut"
		result.PowerCuts++
	}
	if r.inFlight(img.time) > 1 {
		result.Crowded++
	}
	var damaged string
	if r.pick(5) == 0 {
		damaged = r.damage(img.disk)
		if damaged != "" {
			kind += " and damage to " + damaged
			result.Damaged++
		}
	}

	err := r.checkImage(img, damaged)
	if damage, ok := errors.AsType[*lowtide.CorruptError](err); err == nil || ok && damage.File == damaged {
		return nil
	}
	return fmt.Errorf("after %s at time %d: %w", kind, img.time, err)
}

// damage flips a byte that is not padding, and returns its file if it found one.
func (r *run) damage(disk *simdisk.Disk) string {
	files := disk.Files(path)
	if len(files) == 0 {
		return ""
	}
	file := files[r.pick(len(files))]
	data, err := disk.ReadFile(file)
	for tries := 0; tries < 100 && err == nil && len(data) > 0; tries++ {
		if offset := r.pick(len(data)); data[offset] != 0 && disk.Flip(file, int64(offset)) == nil {
			return file
		}
	}
	return ""
}

func (r *run) checkImage(img image, damaged string) error {
	store, found, err := r.recover(img.disk)
	if err != nil {
		return err
	}
	defer store.Close()

	// Calls on the log that had ended at this time must have survived.
	durable := img.time
	if img.powerCut && r.opts.Sync != lowtide.SyncAlways {
		durable = 0
		if syncs := r.syncs.endedBy(img.time); len(syncs) > 0 {
			durable = syncs[len(syncs)-1].start
		}
	}
	if damaged != "" && damaged == activeFile(store) {
		durable = 0 // it may pass for a torn write, as guarantee 4 says
	}
	if err := errors.Join(r.judgeLog(found, img.time, durable), r.judgeKeys(found, img.time)); err != nil || damaged != "" {
		return err
	}
	if err := store.Verify(context.Background()); err != nil {
		return err
	}
	if err := r.staysRecovered(img.disk, found); err != nil {
		return err
	}
	return r.worksWhenFull(store, img.disk, found)
}

func activeFile(store *storetest.Store) string {
	segments := store.Segments()
	if len(segments) == 0 {
		return ""
	}
	return filepath.Join(path, segments[len(segments)-1].File.SegmentName())
}

// recover opens the store on disk and reads all of it.
func (r *run) recover(disk *simdisk.Disk) (*storetest.Store, state, error) {
	opts := r.opts
	opts.Retention.Snapshots = nil // no snapshot stands behind the crowd's compactions
	store, err := storetest.Open(path, opts, storetest.Env{FS: disk, Manual: true})
	if err != nil {
		return nil, state{}, err
	}
	stats := store.Stats()
	found := state{terms: make([]uint64, r.end()), first: stats.FirstIndex, requested: stats.RequestedMark, effective: stats.EffectiveMark}
	if stats.LastIndex >= r.end() {
		err = fmt.Errorf("the log ends at %d, which was never stored", stats.LastIndex)
	}
	for index := stats.FirstIndex; index <= stats.LastIndex && err == nil; index++ {
		found.terms[index], err = termAt(store.Store, index)
	}
	for key := 0; key < keyCount && err == nil; key++ {
		if found.keys[key], err = store.GetUint64(r.keyName(key)); errors.Is(err, lowtide.ErrKeyNotFound) {
			err = nil
		}
	}
	if holds := store.Holds(); len(holds) > 0 {
		found.hold = holds[0]
	}
	if err != nil {
		return nil, found, errors.Join(err, store.Close())
	}
	return store, found, nil
}

// staysRecovered checks that a power cut takes back nothing that recovery showed.
func (r *run) staysRecovered(disk *simdisk.Disk, found state) error {
	store, again, err := r.recover(disk.PowerCutKeeping(func(int) bool { return false }))
	if err != nil {
		return fmt.Errorf("after another power cut: %w", err)
	}
	defer store.Close()
	if !reflect.DeepEqual(found, again) {
		return fmt.Errorf("recovery showed %v, and after another power cut %v", found, again)
	}
	return nil
}

// worksWhenFull checks guarantee 5: with no room the store votes and deletes, and
// with room again it appends.
func (r *run) worksWhenFull(store *storetest.Store, disk *simdisk.Disk, found state) error {
	disk.SetCapacity(disk.Used())
	err := errors.Join(store.SetUint64(r.keyName(0), never), store.DeleteRange(found.first+1, never))
	if err != nil {
		return fmt.Errorf("on a full disk: %w", err)
	}
	disk.SetCapacity(1 << 30)
	return store.StoreLog(entryAt(found.first+1, 1))
}
