package storedir

import (
	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/vfs"
)

// IsBolt reports whether the file at path is a bolt database, though perhaps a damaged one.
func IsBolt(fsys vfs.FS, path string) bool { return boltfile.Is(fsys, path) }

// mayHaveOthersBuckets is false if the bolt file at path is known to have only those that raft-boltdb makes.
func mayHaveOthersBuckets(fsys vfs.FS, path string) bool {
	contents, err := boltfile.Peek(fsys, path)
	return err != nil || contents.Foreign
}
