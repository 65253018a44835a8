package meta

import (
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Image is the newest valid image of a file.
type Image struct {
	format.ImageHeader
	Payload []byte
	// Alone is true if the other image does not check out.
	Alone bool

	offset, fileSize int64
	twin             bool // the other image is the same
}

// ReadPair returns the newest valid image. A file that is missing or has none is
// an errs.CorruptError.
func ReadPair(spec PairSpec) (Image, error) {
	file, err := spec.FS.Open(spec.Path, vfs.Read)
	if errors.Is(err, fs.ErrNotExist) {
		return Image{}, errs.Corrupt(spec.Path, 0, "the file is missing")
	}
	if err != nil {
		return Image{}, err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return Image{}, err
	}

	first, firstErr := readImage(file, spec.Magic, 0, size)
	secondOffset := size / 2
	if firstErr == nil {
		secondOffset = first.Capacity
	}
	second, secondErr := readImage(file, spec.Magic, secondOffset, size)
	both := errors.Join(firstErr, secondErr)
	first.Alone, second.Alone = both != nil, both != nil
	switch {
	case errors.Is(both, errs.ErrNewerFormat):
		return Image{}, fmt.Errorf("%s was %w", spec.Path, errs.ErrNewerFormat)
	case both == nil && first.Store != second.Store:
		return Image{}, errs.Corrupt(spec.Path, secondOffset, "its images belong to different stores")
	case secondErr == nil && (firstErr != nil || second.Generation > first.Generation):
		return second, nil
	case firstErr == nil:
		first.twin = secondErr == nil && second.ImageHeader == first.ImageHeader
		return first, nil
	case errors.Is(firstErr, format.ErrInvalid) && errors.Is(secondErr, format.ErrInvalid):
		return Image{}, errs.Corrupt(spec.Path, 0, "neither image checks out")
	}
	return Image{}, fmt.Errorf("read %s: %w", spec.Path, both)
}

func readImage(file vfs.File, magic format.Magic, offset, size int64) (Image, error) {
	r := io.NewSectionReader(file, offset, max(0, size-offset))
	head := make([]byte, format.ImageHeaderSize)
	if r.Size() < int64(len(head)) {
		return Image{}, format.ErrInvalid
	}
	if _, err := io.ReadFull(r, head); err != nil {
		return Image{}, err
	}
	header, err := format.DecodeImageHeader(head, magic)
	if err != nil {
		return Image{}, err
	}
	if offset != 0 && offset != header.Capacity || header.Length > min(maxPayload, r.Size()-int64(len(head))) {
		return Image{}, format.ErrInvalid
	}
	payload := make([]byte, header.Length)
	if _, err := io.ReadFull(r, payload); err != nil {
		return Image{}, err
	}
	if format.Sum(0, payload) != header.Sum {
		return Image{}, format.ErrInvalid
	}
	return Image{ImageHeader: header, Payload: payload, offset: offset, fileSize: size}, nil
}
