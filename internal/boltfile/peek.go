package boltfile

import (
	"cmp"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Is reports whether the file at path is a bolt database, though perhaps a
// damaged one. A file whose start is lost is known by the pages that follow.
func Is(fsys vfs.FS, path string) bool {
	const smallestPage, largestPage, pagesTried = 1 << 10, 64 << 10, 64
	file, err := vfs.OpenRegular(fsys, path)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make(page, headerSize+4)
	for id := range int64(pagesTried) {
		for size := int64(smallestPage); size <= largestPage; size *= 2 {
			_, err := file.ReadAt(head, id*size)
			if err == nil && head.looksLike(uint64(id)) {
				return true
			}
		}
	}
	return false
}

// looksLike reports whether the page with that ID may start as p does. The first two are meta pages.
func (p page) looksLike(id uint64) bool {
	if id < 2 {
		return native.Uint32(p[headerSize:]) == magic
	}
	return native.Uint64(p) == id && (p.kind() == branchPage || p.kind() == leafPage || p.kind() == freeListPage)
}

// Contents says what a bolt database has of raft's, and whether it has buckets that raft-boltdb did not make.
type Contents struct{ Term, Entries, Foreign bool }

// Peek looks into the bolt database at path. It reads only a few pages and takes no lock,
// since the database may be a large one that this very process has open.
func Peek(fsys vfs.FS, path string) (contents Contents, err error) {
	const tries = 5 // a writer's pages can change under a look
	for range tries {
		var mapping vfs.Mapping
		mapping, err = fsys.Map(path)
		if err != nil {
			break
		}
		fault := vfs.Guard(func() { contents, err = peek(mapping.Bytes()) })
		err = cmp.Or(fault, err, mapping.Close())
		if err == nil {
			return contents, nil
		}
	}
	return Contents{}, err
}

func peek(data []byte) (contents Contents, err error) {
	db, err := readDatabase(data)
	if err != nil {
		return contents, err
	}
	contents.Foreign = len(db.foreign()) > 0
	if !db.has(LogsBucket, ConfBucket) {
		return contents, nil
	}
	term, termErr := db.get(ConfBucket, []byte(format.TermKey))
	contents.Term = term != nil
	err = db.each(LogsBucket, nil, func(key, _ []byte) error {
		contents.Entries = len(key) == len(IndexKey(0))
		return errEnough
	})
	return contents, cmp.Or(err, termErr)
}
