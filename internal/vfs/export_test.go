package vfs

// The tests of mapped files are in another package, because their disk imports this one.

const MaxMappedFiles = maxMappedFiles

func (f *MappedFile) IsMapped() bool { return f.mapping != nil }

// View calls read in the middle of a Read, with the bytes that it is about to copy.
func (f *MappedFile) View(offset int64, n int, read func([]byte)) error {
	source, pin, err := f.locate(offset, n)
	defer pin.RUnlock()
	if err == nil {
		read(source)
	}
	return err
}
