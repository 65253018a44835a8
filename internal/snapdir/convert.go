package snapdir

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/vfs"
)

// A snapshot changes its layout where it lies, and keeps its ID:
//
//  1. The new state file, and any key file, are written beside the old, flushed and read back.
//     A new container is called nextFile.
//  2. One rename of meta.json makes them count.
//  3. The container takes its usual name, and the old files are removed.
//
// So the snapshot is whole throughout, and a sealed one's state is nextFile if that exists.
// removeStrays takes step 3, or undoes step 1.

const newMetaFile = MetaFile + TempSuffix

// Export rewrites a container in raft's layout. For a snapshot in that layout, it only finishes
// what an earlier call left. No Store may have the directory open.
func Export(ctx context.Context, fsys vfs.FS, s Snapshot, keys seal.Wrapper, progress Progress) error {
	err := errors.Join(s.Problem, removeStrays(fsys, s))
	if err != nil || s.Container == nil {
		return err
	}
	return convert(ctx, vfs.Like(fsys, filepath.Join(s.Path, MetaFile)), s, Options{}, keys, progress)
}

// convert gives a snapshot that has no strays the layout of opts. keys opens the old and the new.
func convert(ctx context.Context, fsys vfs.FS, old Snapshot, opts Options, keys seal.Wrapper, progress Progress) error {
	next, err := writeBeside(ctx, fsys, old, opts, keys, progress)
	if err == nil {
		err = next.readBack(ctx, keys, progress)
	}
	if err == nil {
		err = fsys.SyncDir(next.Path, flushNextState)
	}
	if err == nil {
		err = replaceMeta(fsys, next.Path, next.Meta)
	}
	// A rename that fails can still have happened, so the disk says which layout stays.
	now, gone := Read(fsys, filepath.Dir(old.Path), old.ID)
	if gone != nil {
		return errors.Join(err, gone)
	}
	return errors.Join(err, now.Problem, removeStrays(fsys, now))
}

// writeBeside is step 1, but for the reading back.
func writeBeside(ctx context.Context, fsys vfs.FS, old Snapshot, opts Options, keys seal.Wrapper,
	progress Progress,
) (next Snapshot, err error) {
	from, err := old.OpenFile()
	if err != nil {
		return next, err
	}
	defer from.Close()
	writer, err := NewWriter(old.SnapshotMeta, opts)
	if err != nil {
		return next, err
	}
	if err := createKey(fsys, old.Path, writer.Meta, writer.Envelope); err != nil {
		return next, err
	}
	next = Snapshot{Meta: writer.Meta, Path: old.Path, fs: fsys}
	file, err := vfs.CreateStream(fsys, next.copyPath())
	if err != nil {
		return next, err
	}
	defer file.Close()
	if err := writer.Encode(file, from.Watched(ctx, progress), keys); err != nil {
		return next, err
	}
	next.Meta = writer.Meta
	return next, file.Finish(flushState)
}

// copyPath is where step 1 writes the state.
func (s Snapshot) copyPath() string {
	if s.Sealed() {
		return filepath.Join(s.Path, nextFile)
	}
	return s.statePath()
}

// readBack checks what step 1 has written, with the key as the disk has it.
func (s Snapshot) readBack(ctx context.Context, keys seal.Wrapper, progress Progress) (err error) {
	if s.Sealed() {
		s.Key, err = s.readKey()
	}
	if err != nil {
		return err
	}
	file, err := s.openState(filepath.Base(s.copyPath()))
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Watched(ctx, progress).Check(keys)
}

func replaceMeta(fsys vfs.FS, path string, about Meta) error {
	next := filepath.Join(path, newMetaFile)
	if err := writeMeta(fsys, next, about); err != nil {
		return err
	}
	return fsys.Rename(next, filepath.Join(path, MetaFile))
}

// flushRedescribed keeps a snapshot's new meta.json before the command that wrote it says so.
const flushRedescribed vfs.Flush = "name of a changed description"

// Redescribe gives the snapshot at path another meta.json, atomically and durably. With a nil
// about, it only flushes what an interrupted call has left. No Store may have the directory open.
func Redescribe(fsys vfs.FS, path string, about *Meta) error {
	if about != nil {
		if err := replaceMeta(vfs.Like(fsys, filepath.Join(path, MetaFile)), path, *about); err != nil {
			return errors.Join(err, vfs.Discard(fsys, filepath.Join(path, newMetaFile)))
		}
	}
	return fsys.SyncDir(path, flushRedescribed)
}

// strays returns the names of the files that an unfinished change of layout has left.
func (s Snapshot) strays() (names []string, err error) {
	if s.Problem != nil {
		return nil, nil
	}
	entries, err := s.fs.List(s.Path)
	ours := []string{PlainFile, ContainerFile, nextFile, KeyFile, KeyFile + TempSuffix, newMetaFile}
	for _, entry := range entries {
		if slices.Contains(ours, entry.Name) && !slices.Contains(s.Files(), entry.Name) {
			names = append(names, entry.Name)
		}
	}
	return names, err
}

// removeStrays leaves only the files of the layout that s has.
func removeStrays(fsys vfs.FS, s Snapshot) error {
	strays, err := s.strays()
	if err != nil || len(strays) == 0 {
		return err
	}
	if err := fsys.SyncDir(s.Path, flushNextMeta); err != nil {
		return err
	}
	for _, name := range strays {
		path := filepath.Join(s.Path, name)
		if name == nextFile && s.Sealed() {
			err = errors.Join(err, fsys.Rename(path, filepath.Join(s.Path, ContainerFile)))
		} else {
			err = errors.Join(err, vfs.Discard(fsys, path))
		}
	}
	return err
}
