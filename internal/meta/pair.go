package meta

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync/atomic"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// maxPayload keeps every length inside 32 bits and a 32-bit address space.
const maxPayload = 512 << 20

// PairSpec says which file is meant.
type PairSpec struct {
	FS    vfs.FS
	Path  string
	Magic format.Magic
	// HoldsKey says that the payload has a wrapped key. So does format.FlagSealed.
	HoldsKey bool
}

// SpecOf returns the PairSpec of a store's small file: format.MetaName, KeysName, HistoryName or ClockName.
func SpecOf(fs vfs.FS, dir, name string) PairSpec {
	return PairSpec{FS: fs, Path: filepath.Join(dir, name), Magic: magics[name]}
}

var magics = map[string]format.Magic{
	format.MetaName: format.MetaMagic, format.KeysName: format.KeysMagic, format.HistoryName: format.HistoryMagic,
	format.ClockName: format.ClockMagic,
}

// Pair is a small file of two whole images of one payload, open for updates. It is written
// out in advance, so an update that fits needs no space. Only Size may run beside another call.
type Pair struct {
	spec    PairSpec
	file    vfs.File
	header  format.ImageHeader
	size    atomic.Int64
	failure error
	// unleveled is the image that ResumePair found, until both are known to be durable.
	unleveled *Image
}

// CreatePair makes the file, or replaces it, atomically. Each image has room for
// at least capacity bytes, its header included.
func CreatePair(spec PairSpec, store uint64, capacity int64, payload []byte) (*Pair, error) {
	f := &Pair{spec: spec, header: format.ImageHeader{Store: store}}
	if err := f.replace(capacity, payload); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// ResumePair opens the file that found came from, and makes sure that found is durable.
//
// An image is only ever written once the other is durable. So if both are the same, one
// of them is safe already, and nothing need be flushed until Level or the next update.
func ResumePair(spec PairSpec, found Image) (*Pair, error) {
	file, err := spec.FS.Open(spec.Path, vfs.Write)
	if err != nil {
		return nil, err
	}
	f := &Pair{spec: spec, file: file, header: found.ImageHeader, unleveled: &found}
	f.size.Store(2 * found.Capacity)
	if found.fileSize != 2*found.Capacity {
		f.unleveled, err = nil, f.replace(found.Capacity, found.Payload)
	} else if !found.twin {
		err = f.Level()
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

// Level makes both images durable, as they are after an update. It writes what ResumePair
// found over itself first, since after a failed flush that may be only in the cache, and
// then over the other image.
func (f *Pair) Level() error {
	found := f.unleveled
	if found == nil || f.failure != nil {
		return f.failure
	}
	f.unleveled = nil
	image := f.image(found.ImageHeader, found.Payload)
	if found.twin { // one flush does for the two
		_, err := f.file.WriteAt(image, found.offset)
		f.failure = errs.Failed(err)
	} else {
		f.failure = f.write(image, found.offset, format.FlushNewestImage)
	}
	if f.failure != nil {
		return f.failure
	}
	return f.write(image, found.Capacity-found.offset, format.FlushOlderImage)
}

// SetFlags sets the flags that images have from the next update on.
func (f *Pair) SetFlags(flags format.Flags) { f.header.Flags = flags }

// Replace makes payload durable in a new file, which so has no byte of an earlier
// one. Each image has room for at least capacity bytes. It can fail with the old
// payload intact. Any other error is errs.ErrFailed, and is returned from then on.
func (f *Pair) Replace(capacity int64, payload []byte) error {
	if err := f.Level(); err != nil {
		return err
	}
	if len(payload) > maxPayload {
		return fmt.Errorf("%w: %s would hold %d bytes, and its limit is %d",
			errs.ErrTooLarge, f.spec.Path, len(payload), maxPayload)
	}
	return f.replace(max(capacity, int64(format.ImageHeaderSize+len(payload))), payload)
}

// Update makes payload durable, and needs no space if it fits. One that does not
// gets a larger file, as by Replace. Any other error is errs.ErrFailed, and is
// returned from then on.
func (f *Pair) Update(payload []byte) error {
	if err := f.Level(); err != nil {
		return err
	}
	if need := int64(format.ImageHeaderSize + len(payload)); need > f.header.Capacity || len(payload) > maxPayload {
		return f.Replace(need+need/2, payload)
	}
	f.header.Generation++
	image := f.image(f.header, payload)
	if err := f.write(image, 0, format.FlushFirstImage); err != nil {
		return err
	}
	return f.write(image, f.header.Capacity, format.FlushSecondImage)
}

// image returns what is written over an older image. A wrapped key lies in the first block,
// which is then written whole, so that a shorter key leaves nothing of the one that it replaces.
func (f *Pair) image(header format.ImageHeader, payload []byte) []byte {
	image := format.AppendImage(nil, f.spec.Magic, header, payload)
	if f.spec.HoldsKey || header.Flags.Has(format.FlagSealed) {
		image = append(image, make([]byte, max(0, format.BlockSize-len(image)))...)
	}
	return image
}

func (f *Pair) write(image []byte, offset int64, why vfs.Flush) error {
	_, err := f.file.WriteAt(image, offset)
	if err == nil {
		err = f.file.Sync(why)
	}
	f.failure = errs.Failed(err)
	return f.failure
}

func (f *Pair) replace(capacity int64, payload []byte) error {
	fsys := f.spec.FS
	target := vfs.Follow(fsys, f.spec.Path) // a link stays a link
	temp := target + format.TempSuffix
	header := f.header
	header.Generation++
	header.Capacity = format.RoundUp(capacity, format.BlockSize)
	if err := fill(fsys, temp, header.Capacity, format.AppendImage(nil, f.spec.Magic, header, payload)); err != nil {
		return errors.Join(err, vfs.Discard(fsys, temp))
	}

	// Windows does not replace a file that is open, here or in another process.
	wasOpen := f.file != nil
	err := f.closeFile()
	if err == nil {
		err = fsys.Rename(temp, target)
	}
	inUse := wasOpen && errors.Is(err, fs.ErrPermission)
	if inUse {
		err = nil
		_ = vfs.Discard(fsys, temp) // it only takes room, until the next Open
	} else if err == nil {
		err = vfs.AwaitDescriptor(func() error { return fsys.SyncDir(filepath.Dir(target), format.FlushPairName) })
	}
	if err == nil { // the descriptor that was just closed may have been taken, and an error here stops the store
		err = vfs.AwaitDescriptor(func() (err error) {
			f.file, err = fsys.Open(f.spec.Path, vfs.Write)
			return err
		})
	}
	if err == nil && inUse {
		header.Capacity, err = f.overwrite(header, payload)
	}
	f.header, f.failure = header, errs.Failed(err)
	f.size.Store(2 * header.Capacity)
	return f.failure
}

// overwrite does the work of replace within the old file, and returns the capacity
// that it then has.
//
// The second image goes first. If the file grows, that lies beyond both old images,
// where ReadPair looks for it only once the first image is no longer whole.
func (f *Pair) overwrite(header format.ImageHeader, payload []byte) (capacity int64, err error) {
	size, err := f.file.Size()
	if err != nil {
		return 0, err
	}
	if old := f.header.Capacity; header.Capacity <= old && size == 2*old {
		header.Capacity = old
	} else {
		header.Capacity = max(header.Capacity, format.RoundUp(size, format.BlockSize))
	}
	image := make([]byte, header.Capacity) // with zeros over what an earlier payload left
	copy(image, format.AppendImage(nil, f.spec.Magic, header, payload))
	if err := f.write(image, header.Capacity, format.FlushFirstImage); err != nil {
		return 0, err
	}
	return header.Capacity, f.write(image, 0, format.FlushSecondImage)
}

// fill makes a file of two images with every block written.
func fill(fsys vfs.FS, path string, capacity int64, image []byte) (err error) {
	file, err := vfs.Recreate(fsys, path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	for _, offset := range []int64{0, capacity} {
		if _, err := file.WriteAt(image, offset); err != nil {
			return err
		}
		if err := vfs.Zero(file, offset+int64(len(image)), offset+capacity); err != nil {
			return err
		}
	}
	return file.Sync(format.FlushNewPair)
}

// Size is the size of the file.
func (f *Pair) Size() int64 { return f.size.Load() }

// Close makes later updates fail with errs.ErrClosed.
func (f *Pair) Close() error {
	f.failure = errs.ErrClosed
	return f.closeFile()
}

func (f *Pair) closeFile() error {
	file := f.file
	f.file = nil
	if file == nil {
		return nil
	}
	return file.Close()
}
