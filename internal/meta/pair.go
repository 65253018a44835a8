package meta

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync/atomic"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// A Pair has two sides, and its images belong to them in turn. A side is one image, or in a
// doubled file two.
//
// Invariants:
//
//  1. A side is written only once the other is durable. So one is always whole, and if
//     the two are the same, one of them is safe, though nothing says which.
//  2. When an update returns, two images of it are durable, so one bad block cannot roll it back.
//     That takes a flush of each side, or in a doubled file of the first only. The second is
//     then written for the sake of 1, and is the first side of the next update.

// maxPayload keeps every length inside 32 bits and a 32-bit address space.
const maxPayload = 512 << 20

// noFlush stands for the purpose of a flush that is left out.
const noFlush vfs.Flush = ""

// PairSpec says which file is meant.
type PairSpec struct {
	FS    vfs.FS
	Path  string
	Magic format.Magic
	// HoldsKey says that the payload has a wrapped key. So does format.FlagSealed.
	HoldsKey bool
	// Doubled is for CreatePair. A file stays as it was made.
	Doubled bool
}

// SpecOf returns the PairSpec of a store's small file: format.MetaName, KeysName, HistoryName or ClockName.
func SpecOf(fs vfs.FS, dir, name string) PairSpec {
	doubled := name == format.MetaName || name == format.KeysName
	return PairSpec{FS: fs, Path: filepath.Join(dir, name), Magic: magics[name], Doubled: doubled}
}

var magics = map[string]format.Magic{
	format.MetaName: format.MetaMagic, format.KeysName: format.KeysMagic, format.HistoryName: format.HistoryMagic,
	format.ClockName: format.ClockMagic,
}

// Pair is a small file of whole images of one payload, open for updates. It is written
// out in advance, so an update that fits needs no space. Only Size may run beside another call.
type Pair struct {
	spec    PairSpec
	file    vfs.File
	now     Image
	leveled bool // the side that the next update writes last is known to be durable
	size    atomic.Int64
	failure error // what every update gives from now on
}

// readOnlyPair returns the Pair that found came from, with no file open.
func readOnlyPair(spec PairSpec, found Image) *Pair {
	f := &Pair{spec: spec, now: found, failure: errs.ErrReadOnly}
	f.size.Store(found.FileSize())
	return f
}

// CreatePair makes the file, or replaces it, atomically. Each image has room for
// at least capacity bytes, its header included.
func CreatePair(spec PairSpec, store uint64, capacity int64, payload []byte) (*Pair, error) {
	f := &Pair{spec: spec, now: Image{ImageHeader: format.ImageHeader{Store: store, Doubled: spec.Doubled}}}
	if err := f.replace(0, capacity, payload); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// ResumePair opens the file that found came from, and makes sure that found is durable.
// If the sides are the same, nothing need be flushed until Level or the next update.
func ResumePair(spec PairSpec, found Image) (*Pair, error) {
	f := readOnlyPair(spec, found)
	f.file, f.failure = spec.FS.Open(spec.Path, vfs.Write)
	err := f.failure
	if found.wrongSize {
		err = f.replace(found.Flags, found.Capacity, found.Payload)
	} else if found.uneven {
		err = f.rewrite()
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// UpdatePair makes payload durable in the file that found came from, and closes it.
func UpdatePair(spec PairSpec, found Image, payload []byte) error {
	f, err := ResumePair(spec, found)
	if err != nil {
		return err
	}
	return errors.Join(f.Update(payload), f.Close())
}

// Level makes the payload as safe as it is after an update, or returns the error that one would start with.
func (f *Pair) Level() error {
	if f.leveled || f.now.Doubled {
		return f.failure
	}
	return f.rewrite()
}

// rewrite makes every image durable. It writes the newest over itself first, since after a
// failed flush that may be only in the cache.
func (f *Pair) rewrite() error {
	if f.now.uneven {
		return f.write(f.now, format.FlushNewestImage, format.FlushOlderImage)
	}
	return f.write(f.now, noFlush, format.FlushOlderImage)
}

// Update makes payload durable, and needs no space if it fits. One that does not gets a
// larger file, which can fail with the old payload intact. Any other error is errs.ErrFailed,
// and is returned from then on.
func (f *Pair) Update(payload []byte) error { return f.update(f.now.Flags, payload) }

func (f *Pair) update(flags format.Flags, payload []byte) error {
	if flags == f.now.Flags && bytes.Equal(payload, f.now.Payload) {
		return f.Level() // the caller counts on it as if it had been written
	}
	need := int64(format.ImageHeaderSize + len(payload))
	if need > f.now.Capacity || len(payload) > maxPayload {
		return f.replace(flags, need+need/2, payload)
	}
	if !f.leveled {
		_ = f.rewrite() // the next write gives its error
	}
	next := f.now.next(flags, payload)
	if next.Doubled {
		return f.write(next, format.FlushFirstImage, noFlush)
	}
	return f.write(next, format.FlushFirstImage, format.FlushSecondImage)
}

// write makes image the file's, with a flush after each side.
func (f *Pair) write(image Image, first, second vfs.Flush) error {
	if f.failure != nil {
		return f.failure
	}
	// A wrapped key lies in the first block, which is then written whole, so that a shorter
	// key leaves nothing of the one that it replaces.
	var padTo int64
	if f.spec.HoldsKey || image.Flags.Has(format.FlagSealed) {
		padTo = format.BlockSize
	}
	f.failure = errs.Failed(f.writeSides(f.file, image, padTo, first, second))
	image.uneven = false
	f.now, f.leveled = image, true
	return f.failure
}

// writeSides writes image, with zeros up to padTo bytes, to its own side and then to the other.
// It flushes after each, for the purposes given.
func (f *Pair) writeSides(file vfs.File, image Image, padTo int64, flushes ...vfs.Flush) error {
	encoded := format.AppendImage(nil, f.spec.Magic, image.ImageHeader, image.Payload)
	encoded = append(encoded, make([]byte, max(0, padTo-int64(len(encoded))))...)
	for turn, why := range flushes {
		side := image.side ^ int64(turn)
		for offset := side * image.Capacity; offset < image.FileSize(); offset += 2 * image.Capacity {
			if _, err := file.WriteAt(encoded, offset); err != nil {
				return err
			}
		}
		if why == noFlush {
			continue
		}
		if err := file.Sync(why); err != nil {
			return err
		}
	}
	return nil
}

// replace makes payload durable in a new file, which so has no byte of an earlier one. Each
// image has room for at least capacity bytes. It fails as Update does.
func (f *Pair) replace(flags format.Flags, capacity int64, payload []byte) error {
	if f.failure != nil {
		return f.failure
	}
	if len(payload) > maxPayload {
		return fmt.Errorf("%w: %s would hold %d bytes, and its limit is %d",
			errs.ErrTooLarge, f.spec.Path, len(payload), maxPayload)
	}
	fsys := f.spec.FS
	target := vfs.Follow(fsys, f.spec.Path) // a link stays a link
	temp := target + format.TempSuffix
	next := f.now.next(flags, payload)
	next.Capacity = format.RoundUp(max(capacity, int64(format.ImageHeaderSize+len(payload))), format.BlockSize)
	file, err := vfs.Recreate(fsys, temp)
	if err == nil {
		err = errors.Join(f.writeSides(file, next, next.Capacity, noFlush, format.FlushNewPair), file.Close())
	}
	if err != nil {
		return errors.Join(err, vfs.Discard(fsys, temp))
	}

	// Windows does not replace a file that is open, here or in another process.
	wasOpen := f.file != nil
	err = f.Close()
	if err == nil {
		err = fsys.Rename(temp, target)
	}
	inUse := wasOpen && errors.Is(err, fs.ErrPermission)
	if inUse {
		_ = vfs.Discard(fsys, temp) // it only takes room, until the next Open
	}
	if err == nil || inUse {
		// The descriptor that was just closed may have been taken, and an error here stops the store.
		var wait vfs.Wait
		err = f.reopen(target, !inUse)
		for wait.Again(err) {
			err = f.reopen(target, !inUse)
		}
	}
	if err == nil && inUse {
		next, err = f.overwrite(next)
	}
	f.now, f.leveled, f.failure = next, true, errs.Failed(err)
	f.size.Store(next.FileSize())
	return f.failure
}

// reopen opens the file at target again, once its name is durable if that is new.
func (f *Pair) reopen(target string, renamed bool) (err error) {
	if renamed {
		err = f.spec.FS.SyncDir(filepath.Dir(target), format.FlushPairName)
	}
	if err == nil {
		f.file, err = f.spec.FS.Open(f.spec.Path, vfs.Write)
	}
	return err
}

// overwrite does the work of replace within the old file, and returns next as it was written.
//
// The second side goes first. If the file grows, that lies beyond all the old images, where
// ReadPair looks for it only once the first image is no longer whole. So that must be whole until then.
func (f *Pair) overwrite(next Image) (Image, error) {
	size, err := f.file.Size()
	if err != nil {
		return next, err
	}
	if next.Capacity <= f.now.Capacity && size == f.now.FileSize() {
		next.Capacity = f.now.Capacity
	} else {
		next.Capacity = max(next.Capacity, format.RoundUp(size, format.BlockSize))
	}
	if err := f.writeSides(f.file, f.now, 0, format.FlushNewestImage, format.FlushOlderImage); err != nil {
		return next, err
	}
	next.side = 1
	return next, f.writeSides(f.file, next, next.Capacity, format.FlushFirstImage, format.FlushSecondImage)
}

// Size is the size of the file.
func (f *Pair) Size() int64 { return f.size.Load() }

// Close makes later updates fail with errs.ErrClosed.
func (f *Pair) Close() error {
	file := f.file
	f.file, f.failure = nil, errs.ErrClosed
	if file == nil {
		return nil
	}
	return file.Close()
}
