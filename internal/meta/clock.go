package meta

import (
	"errors"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// ReadCorrections returns those of the store in dir. Most stores have no clock file, and one that
// is damaged or another store's counts as none. A block that the disk cannot read is an error.
func ReadCorrections(fs vfs.FS, dir string, store uint64) (format.Corrections, error) {
	image, err := ReadPair(SpecOf(fs, dir, format.ClockName))
	if errors.Is(err, errs.ErrCorrupt) {
		return nil, nil
	}
	if err != nil || image.Store != store {
		return nil, err
	}
	corrections, _ := format.DecodeCorrections(image.Payload)
	return corrections, nil
}

// Corrections reads the store's clock file.
func (f *Files) Corrections() (format.Corrections, error) {
	return ReadCorrections(f.fs, f.dir, f.id)
}

// SetCorrections replaces the store's clock file.
func (f *Files) SetCorrections(corrections format.Corrections) error {
	return writeSmall(SpecOf(f.fs, f.dir, format.ClockName), f.id, corrections.Append(nil))
}
