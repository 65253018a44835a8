package storedir

import (
	"slices"
	"strings"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/vfs"
)

// Files are the files of a store's directory. Any others there
// are left alone.
type Files struct {
	// Segments and Indexes give each file's size.
	Segments, Indexes map[format.FileNumber]int64
	// Temporary names the small files that a crash left half made.
	Temporary []string
	// Removed names the files that Windows keeps for a reader, or kept at a power cut.
	Removed []string
	// Others names what lowtide did not make.
	Others []string
	// LastNumber is the highest number in use.
	LastNumber format.FileNumber
	// Any is true if a store was ever completed here.
	Any bool
	// Guarded is true if the file that GuardAgainstWAL writes is here.
	Guarded bool
}

// List sorts what is in dir by its name.
func List(fsys vfs.FS, dir string) (Files, error) {
	infos, err := fsys.List(dir)
	if err != nil {
		return Files{}, err
	}
	files := Files{Segments: map[format.FileNumber]int64{}, Indexes: map[format.FileNumber]int64{}}
	for _, info := range infos {
		switch info.Name {
		case format.MetaName, format.KeysName, format.HistoryName, format.OddValuesName, format.EvenValuesName:
			files.Any = files.Any || !info.Dir
		case format.MetaName + format.TempSuffix, format.KeysName + format.TempSuffix, format.HistoryName + format.TempSuffix,
			format.ClockName + format.TempSuffix:
			files.Temporary = append(files.Temporary, info.Name)
		case WALMetaName:
			files.Guarded = info.Size == int64(len(guard))
			if !files.Guarded {
				files.Others = append(files.Others, info.Name)
			}
		case vfs.LockName, format.ClockName:
		case "lost+found": // the file system's own, if the store is a mount point
		default:
			if n, ok := format.ParseSegmentName(info.Name); ok {
				files.add(files.Segments, n, info)
			} else if n, ok := format.ParseIndexName(info.Name); ok {
				files.add(files.Indexes, n, info)
			} else if strings.HasSuffix(info.Name, vfs.RemovedSuffix) {
				files.Removed = append(files.Removed, info.Name)
			} else {
				files.Others = append(files.Others, info.Name)
			}
		}
	}
	return files, nil
}

// RaftWAL reports whether raft-wal has opened the directory as one of its own.
func (f *Files) RaftWAL() bool { return slices.Contains(f.Others, WALMetaName) }

func (f *Files) add(sizes map[format.FileNumber]int64, n format.FileNumber, info vfs.Info) {
	f.LastNumber = max(f.LastNumber, n)
	if !info.Dir {
		sizes[n], f.Any = info.Size, true
	}
}
