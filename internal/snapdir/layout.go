package snapdir

import (
	"fmt"

	"github.com/lowtide/lowtide/internal/errs"
	"github.com/lowtide/lowtide/internal/storedir"
)

// Dir is the directory of snapshots, inside the one that the user names.
const Dir = storedir.SnapshotsDir

// The files in a snapshot's own directory.
const (
	MetaFile      = storedir.SnapshotMeta
	PlainFile     = storedir.SnapshotPlain
	ContainerFile = storedir.SnapshotContainer
	KeyFile       = storedir.SnapshotKey
	nextFile      = storedir.SnapshotNext
)

// TempSuffix ends the name of a directory that is no snapshot, here and for raft.
const TempSuffix = ".tmp"

// Name is what a snapshot's ID says. The ID is also the name of its directory.
type Name struct{ Term, Index, Millis uint64 }

// ParseName reports whether id has the form that raft gives it.
func ParseName(id string) (n Name, ok bool) {
	_, err := fmt.Sscanf(id, "%d-%d-%d", &n.Term, &n.Index, &n.Millis)
	if err != nil || n.String() != id {
		return Name{}, false
	}
	return n, true
}

func (n Name) String() string { return fmt.Sprintf("%d-%d-%d", n.Term, n.Index, n.Millis) }

// corrupt returns the error for damage in a snapshot's file. offset is that of the block, or
// zero where one checksum covers the whole file.
func corrupt(file string, offset int64, why string) error {
	if offset == 0 {
		return errs.Corruptf(file, 0, "%s is damaged: %s", file, why)
	}
	return errs.Corruptf(file, offset, "%s is damaged at offset %d: %s", file, offset, why)
}
