package offline

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/lowtide/lowtide/internal/boltfile"
	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// CopySuffixes matches what a log's name gains in the copies that a migration, a repair or a recovery leaves.
var CopySuffixes = regexp.MustCompile(`\.(stale-|lowtide-|damaged|before-).*`)

// DescribeLog is empty for what is not raft's log or stable store. A program may keep its own
// state beside raft's in any database, so one counts only if its contents or its name say raft.
func DescribeLog(fsys vfs.FS, f storedir.Found) string {
	namedRaft := strings.Contains(strings.ToLower(filepath.Base(f.Path)), "raft")
	switch {
	case f.Kind == storedir.Bolt:
		return describeBolt(fsys, f)
	case f.Kind == storedir.Store, f.Kind == storedir.RaftWAL, namedRaft:
		return f.String()
	}
	return ""
}

func describeBolt(fsys vfs.FS, f storedir.Found) string {
	contents, err := boltfile.Peek(fsys, f.Path)
	switch {
	case err != nil:
		return fmt.Sprintf("%s that cannot be read (%v), and may be raft-boltdb's", f, err)
	case contents.Term || contents.Entries:
		return f.Path + " is a raft-boltdb file"
	}
	return ""
}
