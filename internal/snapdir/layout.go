package snapdir

import (
	"fmt"
	"regexp"
	"strconv"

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

var namePattern = regexp.MustCompile(`^(\d+)-(\d+)-(\d+)$`)

// ParseName reports whether id has the form that raft gives it.
func ParseName(id string) (Name, bool) {
	match := namePattern.FindStringSubmatch(id)
	if match == nil {
		return Name{}, false
	}
	var numbers [3]uint64
	for i := range numbers {
		var err error
		numbers[i], err = strconv.ParseUint(match[i+1], 10, 64)
		if err != nil {
			return Name{}, false
		}
	}
	return Name{Term: numbers[0], Index: numbers[1], Millis: numbers[2]}, true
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
