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
