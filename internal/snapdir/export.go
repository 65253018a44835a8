package snapdir

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"

	"github.com/lowtide/lowtide/internal/seal"
	"github.com/lowtide/lowtide/internal/vfs"
)

const newMetaFile = MetaFile + TempSuffix

// Export rewrites a container in raft's layout, under the same ID. No Store may have
// the directory open.
//
// The plain file is written beside the container and read back. Then one rename of
// meta.json changes which of the two counts, so the snapshot is whole throughout.
// For a snapshot in raft's layout, Export only finishes what an earlier call left.
func Export(ctx context.Context, fsys vfs.FS, s Snapshot, keys seal.Wrapper, progress Progress) error {
	if s.Problem != nil {
		return s.Problem
	}
	if s.Container == nil {
		return removeStrays(fsys, s)
	}
	fsys = vfs.Like(fsys, filepath.Join(s.Path, MetaFile))
	plain := s
	plain.planned = true
	var err error
	plain.Meta, err = writePlain(ctx, fsys, s, keys, progress)
	if err == nil {
		err = switchTo(ctx, fsys, plain, nil, func(_, _ int64) {})
	}
	return errors.Join(err, settle(fsys, s))
}

// settle ends a change of layout. A rename that fails can still have happened, so the disk says
// which layout stays.
func settle(fsys vfs.FS, s Snapshot) error {
	now, err := Read(fsys, filepath.Dir(s.Path), s.ID)
	if err != nil {
		return err
	}
	return errors.Join(now.Problem, removeStrays(fsys, now))
}

func writePlain(ctx context.Context, fsys vfs.FS, s Snapshot, keys seal.Wrapper, progress Progress) (Meta, error) {
	state, err := s.Open(keys)
	if err != nil {
		return Meta{}, err
	}
	defer state.Close()
	file, err := vfs.Recreate(fsys, filepath.Join(s.Path, PlainFile))
	if err != nil {
		return Meta{}, err
	}
	var layout Layout
	meta, err := rewrite(ctx, file, layout, layout.Describe(s.SnapshotMeta), state, progress)
	return meta, errors.Join(err, file.Close())
}

// rewrite fills file with state in another layout, and flushes it.
func rewrite(ctx context.Context, file vfs.File, layout Layout, about Meta, state *Reader, progress Progress) (Meta, error) {
	writer, err := layout.NewWriter(io.NewOffsetWriter(file, 0), about)
	for done := int64(0); err == nil && done < state.Size; {
		var n int64
		n, err = io.CopyN(writer, state, min(state.Size-done, maxBlock))
		if err == nil {
			done += n
			progress(done, state.Size)
			err = ctx.Err()
		}
	}
	if err != nil {
		return Meta{}, err
	}
	about, err = writer.Finish()
	if err != nil {
		return Meta{}, err
	}
	return about, file.Sync(flushState)
}

// switchTo reads the state of next back, and makes next the snapshot's description.
func switchTo(ctx context.Context, fsys vfs.FS, next Snapshot, keys seal.Wrapper, progress Progress) error {
	if err := next.Check(ctx, keys, progress); err != nil {
		return err
	}
	oldMeta, newMeta := filepath.Join(next.Path, MetaFile), filepath.Join(next.Path, newMetaFile)
	if err := writeMeta(fsys, newMeta, next.Meta); err != nil {
		return err
	}
	if err := fsys.SyncDir(next.Path, flushNextState); err != nil {
		return err
	}
	return fsys.Rename(newMeta, oldMeta)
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
