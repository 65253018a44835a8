package storedir

import (
	"errors"
	"path/filepath"

	"github.com/lowtide/lowtide/internal/format"
	"github.com/lowtide/lowtide/internal/meta"
	"github.com/lowtide/lowtide/internal/vfs"
)

// FlushAbandon keeps the removal of an abandoned store's other files before its
// meta file goes, since they would pass for a damaged store without it.
const FlushAbandon vfs.Flush = "files of an abandoned store"

// Abandon is Close for an Open that failed. If Claim found no store, it removes
// what has been made since, so that the path is as it was and raft-boltdb can
// still have it. The caller has closed the store's files.
//
// Where it fails or a crash interrupts it, the path holds an empty store.
func (h *Held) Abandon() error {
	var err error
	if h.isNew {
		err = h.removeStore()
	}
	if err := errors.Join(err, h.release()); err != nil {
		return err
	}
	return h.unmake()
}

// removeStore takes the steps that create a store in reverse.
func (h *Held) removeStore() error {
	files, err := List(h.FS, h.path)
	if err != nil {
		return err
	}
	if err := h.discard(files.Temporary...); err != nil || !files.Any {
		return err
	}
	if err := meta.MarkUnready(h.FS, h.path); err != nil {
		return err
	}
	if err := h.discard(format.HistoryName, format.KeysName); err != nil {
		return err
	}
	if err := h.FS.SyncDir(h.path, FlushAbandon); err != nil {
		return err
	}
	return h.discard(format.MetaName)
}

func (h *Held) discard(names ...string) error {
	for _, name := range names {
		if err := vfs.Unlink(h.FS, filepath.Join(h.path, name)); err != nil {
			return err
		}
	}
	return nil
}
