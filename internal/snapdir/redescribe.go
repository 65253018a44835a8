package snapdir

import (
	"errors"
	"path/filepath"

	"github.com/lowtide/lowtide/internal/vfs"
)

// flushRedescribed keeps a snapshot's new meta.json before the command that wrote it says so.
const flushRedescribed vfs.Flush = "name of a changed description"

// Redescribe gives the snapshot at path another meta.json, atomically and durably. With a nil
// about, it only flushes what an interrupted call has left. No Store may have the directory open.
func Redescribe(fsys vfs.FS, path string, about *Meta) error {
	if about != nil {
		current, next := filepath.Join(path, MetaFile), filepath.Join(path, newMetaFile)
		err := writeMeta(vfs.Like(fsys, current), next, *about)
		if err == nil {
			err = fsys.Rename(next, current)
		}
		if err != nil {
			return errors.Join(err, vfs.Discard(fsys, next))
		}
	}
	return fsys.SyncDir(path, flushRedescribed)
}
