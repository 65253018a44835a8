package vfs

// The tests of mapped files are in another package, because their disk imports this one.

const MaxMappedFiles = maxMappedFiles

func (f *MappedFile) IsMapped() bool { return f.mapping != nil }
