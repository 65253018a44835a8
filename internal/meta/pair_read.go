package meta

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Image is the newest valid image of a file.
type Image struct {
	format.ImageHeader
	Payload []byte
	// Alone is true if another image does not check out.
	Alone bool

	side      int64 // 0 or 1: where it was found, or was written first
	uneven    bool  // not every image is the same
	wrongSize bool  // of the file
}

// next returns the image that follows im, which is first written to the other side.
func (im Image) next(flags format.Flags, payload []byte) Image {
	next := Image{ImageHeader: im.ImageHeader, Payload: payload, side: 1 - im.side}
	next.Flags = flags
	next.Generation++
	return next
}

// ReadPair returns the newest valid image. A file that is missing or has none is
// an errs.CorruptError.
func ReadPair(spec PairSpec) (Image, error) {
	file, size, err := openStored(spec.FS, spec.Path, vfs.Read)
	if err != nil {
		return Image{}, err
	}
	defer file.Close()

	var failures []error
	var undamaged []int64 // the offsets of the images that are whole, or may only be torn
	read := func(offset int64) (image Image, valid bool) {
		image, err := readImage(file, spec.Magic, offset, size)
		if err != nil {
			failures = append(failures, err)
		}
		if err == nil || errors.Is(err, errMayBeTorn) {
			undamaged = append(undamaged, offset)
		}
		return image, err == nil
	}

	newest, found := read(0)
	others := []int64{size / 4, size / 2, size / 4 * 3} // wherever one can be, if the first does not tell
	if found {
		others = []int64{newest.Capacity, 2 * newest.Capacity, 3 * newest.Capacity}[:newest.Images()-1]
	}
	same := 0 // as the newest
	for _, offset := range others {
		image, valid := read(offset)
		switch {
		case !valid:
		case found && image.Store != newest.Store:
			return Image{}, errs.Corrupt(spec.Path, offset, "its images belong to different stores")
		case !found || image.Generation > newest.Generation:
			newest, found = image, true
		case image.ImageHeader == newest.ImageHeader:
			same++
		}
	}
	failure := errors.Join(failures...)
	switch {
	case errors.Is(failure, errs.ErrNewerFormat):
		return Image{}, fmt.Errorf("%s was %w", spec.Path, errs.ErrNewerFormat)
	case found && !newest.mayBeStale(size, undamaged):
		newest.Alone, newest.uneven, newest.wrongSize = failure != nil, same < newest.Images()-1, size != newest.FileSize()
		return newest, nil
	case slices.ContainsFunc(failures, func(err error) bool { return !errors.Is(err, format.ErrInvalid) }):
		return Image{}, fmt.Errorf("read %s: %w", spec.Path, failure)
	case found:
		return Image{}, errs.Corrupt(spec.Path, (1-newest.side)*newest.Capacity, "both images that may have its last update are damaged")
	}
	return Image{}, errs.Corrupt(spec.Path, 0, "none of its images checks out")
}

// mayBeStale reports whether a later update than im may have been lost. In a doubled file only one
// side is sure to have the last update, so the other cannot stand in for it. A file that is too
// long was being grown in place, which flushes both.
func (im Image) mayBeStale(size int64, undamaged []int64) bool {
	onOtherSide := func(offset int64) bool { return offset/im.Capacity%2 != im.side }
	return im.Doubled && size <= im.FileSize() && !slices.ContainsFunc(undamaged, onOtherSide)
}

// sectorSize is the least that a disk writes, whole or not at all.
const sectorSize = 512

// errMayBeTorn is given for an image that a power cut can explain: its header is sound,
// and it has more than one sector.
var errMayBeTorn = fmt.Errorf("%w, or torn", format.ErrInvalid)

func readImage(file vfs.File, magic format.Magic, offset, size int64) (Image, error) {
	room := size - offset - format.ImageHeaderSize
	if room < 0 {
		return Image{}, format.ErrInvalid
	}
	r, head := io.NewSectionReader(file, offset, size-offset), make([]byte, format.ImageHeaderSize)
	if _, err := io.ReadFull(r, head); err != nil {
		return Image{}, err
	}
	header, err := format.DecodeImageHeader(head, magic)
	if err != nil {
		return Image{}, err
	}
	if offset%header.Capacity != 0 || offset >= header.FileSize() || header.Length > min(maxPayload, room) {
		return Image{}, format.ErrInvalid
	}
	payload := make([]byte, header.Length)
	if _, err := io.ReadFull(r, payload); err != nil {
		return Image{}, err
	}
	switch {
	case format.Sum(0, payload) == header.Sum:
		return Image{ImageHeader: header, Payload: payload, side: offset / header.Capacity % 2}, nil
	case format.ImageHeaderSize+header.Length > sectorSize:
		return Image{}, errMayBeTorn
	}
	return Image{}, format.ErrInvalid
}

// openStored opens a file that must exist, and returns its size too.
func openStored(fsys vfs.FS, path string, mode vfs.Mode) (vfs.File, int64, error) {
	file, err := fsys.Open(path, mode)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, 0, errs.Corrupt(path, 0, "the file is missing")
	}
	if err != nil {
		return nil, 0, err
	}
	size, err := file.Size()
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, size, nil
}
