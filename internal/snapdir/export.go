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
	var err error
	plain.Meta, err = writePlain(ctx, fsys, s, keys, progress)
	if err == nil {
		err = switchTo(ctx, fsys, plain)
	}
	// A rename that fails can still have happened, so the disk says which layout stays.
	now, readErr := Read(fsys, filepath.Dir(s.Path), s.ID)
	if readErr != nil {
		return errors.Join(err, readErr)
	}
	return errors.Join(err, now.Problem, removeStrays(fsys, now))
}

func writePlain(ctx context.Context, fsys vfs.FS, s Snapshot, keys seal.Wrapper, progress Progress) (meta Meta, err error) {
	state, err := s.Open(keys)
	if err != nil {
		return meta, err
	}
	defer state.Close()
	file, err := vfs.Recreate(fsys, filepath.Join(s.Path, PlainFile))
	if err != nil {
		return meta, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()

	var layout Layout
	writer, err := layout.NewWriter(io.NewOffsetWriter(file, 0), layout.Describe(s.SnapshotMeta))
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
		return meta, err
	}
	meta, err = writer.Finish()
	if err != nil {
		return meta, err
	}
	return meta, file.Sync(flushState)
}

// switchTo makes plain the snapshot's description.
func switchTo(ctx context.Context, fsys vfs.FS, plain Snapshot) error {
	if err := plain.Check(ctx, nil, func(_, _ int64) {}); err != nil {
		return err
	}
	oldMeta, newMeta := filepath.Join(plain.Path, MetaFile), filepath.Join(plain.Path, newMetaFile)
	if err := writeMeta(fsys, newMeta, plain.Meta); err != nil {
		return err
	}
	if err := fsys.SyncDir(plain.Path, flushExportedState); err != nil {
		return err
	}
	return fsys.Rename(newMeta, oldMeta)
}

// removeStrays removes the files of the layout that s does not have.
func removeStrays(fsys vfs.FS, s Snapshot) error {
	if s.Problem != nil {
		return nil
	}
	entries, err := fsys.List(s.Path)
	ours := []string{PlainFile, ContainerFile, KeyFile, newMetaFile}
	strays := slices.DeleteFunc(entries, func(entry vfs.Info) bool {
		return !slices.Contains(ours, entry.Name) || slices.Contains(s.Files(), entry.Name)
	})
	if err == nil && s.Container == nil && len(strays) > 0 {
		err = fsys.SyncDir(s.Path, flushExportedMeta)
	}
	if err != nil {
		return err
	}
	for _, stray := range strays {
		err = errors.Join(err, vfs.Discard(fsys, filepath.Join(s.Path, stray.Name)))
	}
	return err
}
