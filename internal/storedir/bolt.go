package storedir

import (
	"encoding/binary"

	"github.com/lowtide/lowtide/internal/vfs"
)

// A bolt page starts with its own number in 8 bytes, its type in 2, and 6 more.
// The first two pages are meta pages, and go on with a magic number.
const (
	boltMagic   = 0xed0cdaed
	boltMagicAt = 16

	boltBranch, boltLeaf, boltFreeList = 0x01, 0x02, 0x10
)

// IsBolt reports whether the file at path is a bolt database, though perhaps a
// damaged one. A file whose start is lost is known by the pages that follow.
func IsBolt(fsys vfs.FS, path string) bool {
	const smallestPage, largestPage, pagesTried = 1 << 10, 64 << 10, 64
	file, err := vfs.OpenRegular(fsys, path)
	if err != nil {
		return false
	}
	defer file.Close()
	for page := range int64(pagesTried) {
		for size := int64(smallestPage); size <= largestPage; size *= 2 {
			var head [boltMagicAt + 4]byte
			if _, err := file.ReadAt(head[:], page*size); err == nil && isBoltPage(head[:], page) {
				return true
			}
		}
	}
	return false
}

func isBoltPage(head []byte, page int64) bool {
	native := binary.NativeEndian
	if page < 2 {
		return native.Uint32(head[boltMagicAt:]) == boltMagic
	}
	kind := native.Uint16(head[8:])
	return native.Uint64(head) == uint64(page) && (kind == boltBranch || kind == boltLeaf || kind == boltFreeList)
}

// hasOnlyRaftsBuckets reports whether the bolt file at path is known to have no buckets but the
// two that raft-boltdb makes. Package boltfile could say so too, but links bolt.
func hasOnlyRaftsBuckets(fsys vfs.FS, path string) bool {
	const header, element, pageSizeAt, rootAt, transactionAt = 16, 16, 24, 32, 64
	file, err := vfs.OpenRegular(fsys, path)
	if err != nil {
		return false
	}
	defer file.Close()
	read := func(offset uint64, length int) []byte {
		b := make([]byte, length)
		_, _ = file.ReadAt(b, int64(offset)) // zeros pass for nothing below
		return b
	}
	native := binary.NativeEndian
	newest := read(0, transactionAt+8)
	pageSize := uint64(native.Uint32(newest[pageSizeAt:]))
	other := read(pageSize, len(newest))
	if !isBoltPage(newest, 0) || !isBoltPage(other, 1) {
		return false
	}
	if native.Uint64(other[transactionAt:]) > native.Uint64(newest[transactionAt:]) {
		newest = other
	}
	root := native.Uint64(newest[rootAt:]) * pageSize
	page := read(root, header)
	if native.Uint16(page[8:]) != boltLeaf {
		return false
	}
	for i := range uint64(native.Uint16(page[10:])) {
		at := root + header + i*element
		fields := read(at, element) // flags, position, key size, value size
		name := string(read(at+uint64(native.Uint32(fields[4:])), len("logs")))
		if native.Uint32(fields[8:]) != uint32(len(name)) || name != "logs" && name != "conf" {
			return false
		}
	}
	return true
}
