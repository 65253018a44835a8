package offline

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/lowtide/lowtide/internal/storedir"
	"github.com/lowtide/lowtide/internal/vfs"
)

// A restore learns its layout from the backup. It notes any but the usual one in its marker, once
// it has found those names vacant and before it builds anything there. So the next restore knows
// what to take back after a crash, whichever backup it is given.

const (
	layoutNote = "layout"
	// flushLayout keeps the note, or its removal, before anything is built under the new layout.
	flushLayout vfs.Flush = "layout of a restore"
)

func (s *destination) use(l Layout) {
	files := l.Under(s.dir)
	s.layout, s.store, s.stable, s.snapshots = l, files.Path, files.Stable, files.Snapshots
}

// useNoted takes up the layout of a restore that was cut off. Nothing was built under a torn note.
func (s *destination) useNoted() error {
	file, err := vfs.OpenRegular(s.fs, filepath.Join(s.marker, layoutNote))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	note, err := io.ReadAll(io.NewSectionReader(file, 0, 32*maxLayoutName))
	var l Layout
	if err == nil && json.Unmarshal(note, &l) == nil && l.check() == nil {
		s.use(l)
	}
	return err
}

// changeTo goes over to the layout of a backup. If it is refused, the old one stays.
func (s *destination) changeTo(l Layout) error {
	old := s.layout
	if l == old {
		return nil
	}
	if err := s.clear(); err != nil {
		return err
	}
	s.use(l)
	err := s.checkVacant()
	if err == nil && s.stable != "" {
		err = s.checkStableVacant()
	}
	if err != nil {
		s.use(old)
		return err
	}
	path := filepath.Join(s.marker, layoutNote)
	note, err := json.Marshal(l)
	if err == nil {
		err = vfs.WriteFile(s.fs, path, note, flushLayout)
	}
	if err != nil {
		return err
	}
	return s.fs.SyncDir(s.marker, flushLayout)
}

func (s *destination) checkStableVacant() error {
	vacant, err := storedir.Vacant(s.fs, s.stable)
	if err == nil && (!vacant || storedir.PendingSwap(s.fs, s.stable) != nil) {
		return fmt.Errorf("%s %w, since it has %s: restore into an empty directory", s.dir, errComplete, s.layout.Stable)
	}
	return err
}

// makeParents makes the directories between the destination and each of the node's names.
func (s *destination) makeParents() error {
	names := []string{s.layout.Log, s.layout.Stable}
	if !s.layout.nested() {
		names = append(names, s.layout.Snapshots)
	}
	for _, name := range names {
		parts := strings.Split(name, "/")
		for n := 1; n < len(parts); n++ {
			if err := s.makeDir(filepath.Join(s.dir, filepath.Join(parts[:n]...))); err != nil {
				return err
			}
		}
	}
	return nil
}

// removeStable takes back a stable store that lies apart, and any copy that was to become it.
func (s *destination) removeStable() error {
	if s.stable == "" {
		return nil
	}
	swap, err := storedir.BeginSwap(s.fs, s.stable)
	if err != nil {
		return err
	}
	if err := errors.Join(swap.Abort(), vfs.RemoveAll(s.fs, swap.Path)); err != nil {
		return err
	}
	return s.fs.SyncDir(filepath.Dir(swap.Path), flushUndone)
}
